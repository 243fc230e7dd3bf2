/* The calls of service/backend.h that find whom a sandbox's token is for. */
#include "control/control.h"
#include "control/rows.h"
#include "service/backend.h"

#define SEARCH_WAIT (10 * SEC)

enum {
    /* A signed URL that does not name its sandbox has to be tried against each, so only the newest are. */
    MAX_SUBJECTS_TRIED = 1000
};

static TokenSubject subject_of(const json_t *row) {
    TokenSubject subject = {row_info(row)};
    STR_COPY(subject.secret, json_str(row_view(row, "port_secret")));
    return subject;
}

int backend_find_subject(Service *service, Str id, TokenSubject *ret, Error *err) {
    json_auto_t *row = NULL;
    if (!TRY(row_get(service, id, &row, err)))
        return 0;
    *ret = subject_of(row);
    return 1;
}

bool backend_visit_subjects(Service *service, bool (*visit)(void *context, const TokenSubject *subject),
                            void *context) {
    static Lock searching; /* as anyone can ask for this */
    json_auto_t *rows = NULL;
    bool is_found = false;
    if (lock_acquire(&searching, after(SEARCH_WAIT)) < 0)
        return false;
    _locked_ Lock *held = &searching;
    QUERY(service, &rows, NULL,
          "SELECT id, tenant, state, json_build_object('port_secret', view->'port_secret', 'info', json_build_object("
          "'annotations', json_build_object('holders', view->'info'->'annotations'->'holders'))) AS view "
          "FROM sandboxes WHERE has_guest_tokens ORDER BY created DESC LIMIT $1",
          "[i]", MAX_SUBJECTS_TRIED);
    for (size_t i = 0; i < json_array_size(rows) && !is_found; i++) {
        TokenSubject subject = subject_of(json_array_get(rows, i));
        is_found = visit(context, &subject);
        sandbox_info_free(&subject.info);
    }
    return is_found;
}
