#include "control/templates.h"

#include "control/control.h"
#include "control/files.h"
#include "image/stock.h"
#include "store/mover_calls.h"
#include "template/catalogue.h"

#define OFFER_TIMEOUT (10 * MINUTE)
#define OFFER_POLL (250 * MSEC)

int templates_list_names(Service *service, const char *tenant, Strv *names, Error *err) {
    json_auto_t *rows = NULL;
    TRY(QUERY(service, &rows, err,
              "SELECT CASE WHEN owner = $1 THEN name || ':' || tag ELSE name END AS name FROM templates "
              "WHERE owner IN ($1, '" INSTALLATION_KEY "') ORDER BY owner = $1, name, tag",
              "[s]", tenant));
    for (size_t i = 0; i < json_array_size(rows); i++)
        strv_add(names, str_from(json_text(json_array_get(rows, i), "name")));
    return 0;
}

static bool is_about_to_be_offered(const Service *service, const char *name) {
    ARRAY_FOR_EACH(node, &service->nodes.list) {
        const json_t *stock = json_object_get((*node)->report, "own_stock");
        for (size_t i = 0; !(*node)->is_lost && i < json_array_size(stock); i++)
            if (str_equal(json_str(json_array_get(stock, i)), str_from(name)))
                return true;
    }
    return false;
}

/* No offer can come while the store is out of order. */
static int check_store(const Service *service, Error *err) {
    int r = mover_find(&service->config->store, random_hex(16).text, err);
    return r == -ENODATA ? 0 : r;
}

/* `digest` is empty unless it takes the place of the tag. */
static int find_once(Service *service, const char *tenant, const TemplateName *label, const char *digest,
                     json_t **row, Error *err) {
    return QUERY_ROW(
        service, row, err,
        "SELECT owner, name, tag, digest, settings FROM templates WHERE owner IN ($1, '" INSTALLATION_KEY
        "') "
        "AND name = $2 AND CASE WHEN $4 = '' THEN tag = $3 ELSE digest = $4 END ORDER BY owner = $1 LIMIT 1",
        "[s, s, s, s]", tenant, label->name, label->tag, digest);
}

int templates_find(Service *service, const char *tenant, const char *reference, json_t **row, Error *err) {
    _strv_ Strv names = {};
    TemplateName label;
    Str before, digest = STR("");
    bool has_digest = str_cut(str_from(reference), '@', &before, &digest);
    _free_ char *name = str_dup(before);
    bool is_valid = template_name_parse(name, &label, NULL) == 0 && (!has_digest || str_is_word(digest, ":"));
    bool has_checked = false;
    for (usec_t deadline = after(OFFER_TIMEOUT); is_valid;) {
        if (TRY(find_once(service, tenant, &label, has_digest ? digest.ptr : "", row, err)))
            return 0;
        if (has_digest || !stock_find(label.name) || !streq(label.tag, DEFAULT_TAG))
            break;
        TRY(nodes_refresh(service, err));
        if (!is_about_to_be_offered(service, label.name))
            break;
        TRY(has_checked ? 0 : check_store(service, err));
        has_checked = true;
        if (clock_now() >= deadline)
            return fail(err, ERR_UNAVAILABLE,
                        "no node has put the template \"%s\" in the store yet; see their logs", label.name);
        TRY(fiber_sleep(OFFER_POLL));
    }
    if (has_digest)
        return no_such_digest(reference, err);
    if (is_valid && stock_find(reference))
        return fail(
            err, -ENOENT,
            "no node of the fleet has the template \"%s\"; run `sudo airlock setup --template %s` on one",
            reference, reference);
    TRY(templates_list_names(service, tenant, &names, err));
    return no_such_template(reference, &names, err);
}

Template template_of_row(const json_t *row) {
    Template template = {.is_common = streq(json_text(row, "owner"), INSTALLATION_KEY),
                         .image = -1,
                         .image_save = -1,
                         .settings = json_object_get(row, "settings")};
    STR_COPY(template.label.name, str_from(json_text(row, "name")));
    STR_COPY(template.label.tag, str_from(json_text(row, "tag")));
    return template;
}

void node_call_add_template(NodeCall *call, const json_t *row) {
    json_t *which = json_deep_copy(row);
    json_object_del(which, "settings");
    if (!json_object_get(call->arguments, "templates"))
        node_call_set(call, "templates", json_array());
    json_array_append_new(json_object_get(call->arguments, "templates"), which);
}

int templates_read(Service *service, const json_t *which, PeerMessage *ret, Error *err) {
    json_auto_t *rows = NULL;
    TRY(QUERY(service, &rows, err,
              "SELECT t.settings, f.name, f.content FROM templates t JOIN files f ON f.folder = "
              "template_folder(t.owner, t.name, t.tag) "
              "WHERE t.owner = $1 AND t.name = $2 AND t.tag = $3",
              "[s, s, s]", json_text(which, "owner"), json_text(which, "name"), json_text(which, "tag")));
    if (json_array_size(rows) == 0)
        return fail(err, -ENOENT, "the template \"%.100s\" has just been removed", json_text(which, "name"));
    files_put_rows(rows, ret);
    return json_object_set(ret->body, "settings", json_object_get(json_array_get(rows, 0), "settings"));
}

int templates_put(Service *service, const char *owner, const TemplateName *name, PeerMessage *made,
                  Error *err) {
    json_t *files = json_object_get(made->body, "files"), *settings = json_object_get(made->body, "settings");
    json_auto_t *outcome = NULL;
    uint64_t size;
    TRY(json_is_object(settings) ? files_check(files, buf_str(&made->bytes), &size, err) : -EBADMSG);
    TRY(QUERY_ROW(service, &outcome, err, "SELECT put_template($1, $2, $3, $4, $5, $6, $7, $8) AS fits",
                  "[s, s, s, O, I, O, o, i]", owner, name->name, name->tag, settings, as_integer(size), files,
                  pg_bytes(buf_str(&made->bytes)), MAX_TEMPLATES));
    return json_flag(outcome, "fits") ? 0 : catalogue_is_full(err);
}

int templates_commit(NodeCall *call, PeerMessage *made, Error *err) {
    TemplateName name;
    TRY(catalogue_parse_name(json_text(call->arguments, "name"), &name, err));
    return templates_put(call->caller->service, call->caller->tenant, &name, made, err);
}
