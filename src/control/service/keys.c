/* The calls of service/backend.h about API keys. */
#include "control/control.h"
#include "control/events.h"
#include "control/replicas.h"
#include "service/backend.h"

#define NOT_EXPIRED "(expires IS NULL OR expires > now_text())"

int backend_add_key(Service *service, const KeyRequest *request, Buf *secret, json_t **row, Error *err) {
    json_auto_t *made = NULL;
    TRY(key_make(request, secret, &made, err));
    TRY(QUERY(service, NULL, err,
              "DELETE FROM keys WHERE tenant = $1 AND name = $2 AND NOT " NOT_EXPIRED
              " RETURNING announce_key_end(id)",
              "[s, s]", request->tenant, request->name));
    bool is_renewed =
        request->id &&
        TRY(QUERY_ROW(service, NULL, err,
                      "UPDATE keys SET hash = $1, expires = $2::json->>'expires', content = $2 WHERE id = $3 "
                      "AND tenant = $4 AND content->>'person' IS NOT NULL RETURNING id",
                      "[s, O, s, s]", sha256(buf_str(secret)).hex, made, request->id, request->tenant));
    if (!is_renewed &&
        !TRY(QUERY_ROW(service, NULL, err,
                       "INSERT INTO keys SELECT $1, k->>'id', k->>'tenant', k->>'name', k->>'expires', k "
                       "FROM (SELECT $2::json AS k) made "
                       "WHERE (SELECT count(*) FROM keys WHERE tenant = k->>'tenant') < $3 ON CONFLICT DO "
                       "NOTHING RETURNING id",
                       "[s, O, i]", sha256(buf_str(secret)).hex, made, MAX_KEYS_PER_TENANT)))
        return key_cannot_be_added(request->name, err);
    if (is_renewed)
        replicas_end_key(service, request->id, NULL); /* what the old secret opened */
    *row = TAKE(made);
    return 0;
}

static int take_content(int found, json_t *const *selected, json_t **row) {
    TRY(found ?: -ENOENT);
    *row = json_incref(json_object_get(*selected, "content"));
    return 0;
}

int backend_find_key(Service *service, Str secret, json_t **row, Error *err) {
    json_auto_t *selected = NULL;
    return take_content(QUERY_ROW(service, &selected, err,
                                  "SELECT content FROM keys WHERE hash = $1 AND " NOT_EXPIRED, "[s]",
                                  sha256(secret).hex),
                        &selected, row);
}

int backend_get_key(Service *service, const char *id, json_t **row, Error *err) {
    json_auto_t *selected = NULL;
    return take_content(QUERY_ROW(service, &selected, err,
                                  "SELECT content FROM keys WHERE id = $1 AND " NOT_EXPIRED, "[s]", id),
                        &selected, row);
}

int backend_note_key_use(Service *service, const char *id, const char *time, Error *err) {
    return QUERY(service, NULL, err,
                 "UPDATE keys SET content = (content::jsonb || jsonb_build_object('last_used', "
                 "$2::text))::json WHERE id = $1",
                 "[s, s]", id, time);
}

int backend_list_keys(Service *service, const char *tenant, json_t **rows, Error *err) {
    json_auto_t *selected = NULL;
    TRY(QUERY(service, &selected, err,
              "SELECT content FROM keys WHERE ($1::text IS NULL OR tenant = $1) AND " NOT_EXPIRED
              " ORDER BY tenant COLLATE \"C\", name COLLATE \"C\"",
              "[s?]", tenant));
    *rows = json_array();
    for (size_t i = 0; i < json_array_size(selected); i++)
        json_array_append(*rows, json_object_get(json_array_get(selected, i), "content"));
    return 0;
}

/* The event reaches a replica that the call does not, once that one is in touch with the database. */
int backend_remove_key(Service *service, const char *tenant, const char *name, json_t **row, Error *err) {
    TRY(QUERY_ROW(service, row, err,
                  "DELETE FROM keys WHERE hash = (SELECT hash FROM keys WHERE tenant = $1 AND $2 IN (name, "
                  "id) ORDER BY name = $2 DESC LIMIT 1) "
                  "RETURNING id, name, content->>'role' AS role, announce_key_end(id)",
                  "[s, s]", tenant, name)
            ?: -ENOENT);
    events_publish_soon(service);
    return replicas_end_key(service, json_text(*row, "id"), err);
}
