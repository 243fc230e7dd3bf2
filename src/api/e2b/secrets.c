#include "api/e2b/secrets.h"

#include "api/e2b/conventions.h"
#include "base/alloc.h"
#include "secret/secret.h"
#include "service/secrets.h"

#define ID_PREFIX "sec_"

enum {
    MAX_METADATA = 10 * KIB
};

static char *lower_case(Str text) {
    char *copy = str_dup(text);
    for (char *c = copy; *c; c++)
        *c = to_lower(*c);
    return copy;
}

static int our_name(Str theirs, Buf *ret, Error *err) {
    str_strip_prefix(&theirs, STR(ID_PREFIX));
    if (!str_is_word(theirs, "-_") || theirs.len + is_digit(theirs.ptr[0]) > SECRET_MAX_NAME)
        return fail(err, -EINVAL,
                    "that cannot name a secret; use up to %d letters, digits, hyphens and underscores",
                    SECRET_MAX_NAME);
    buf_append(ret, is_digit(theirs.ptr[0]) ? STR("_") : STR(""));
    for (size_t i = 0; i < theirs.len; i++)
        buf_append_upper(ret, theirs.ptr[i] == '-' ? STR("_") : (Str){theirs.ptr + i, 1});
    return 0;
}

static json_t *annotations_of(const json_t *secret) {
    return json_object_get(secret, "e2b");
}

static json_t *describe(const json_t *secret) {
    const json_t *annotations = annotations_of(secret);
    _free_ char *name = lower_case(str_from(json_text(annotations ?: secret, "name")));
    const char *updated = json_text(secret, "updated");
    return json_pack("{ss+, ss, sI, so, ss, ss, sb, ss++}", "secretID", ID_PREFIX, name, "name", name,
                     "currentVersion", json_integer_value(json_object_get(annotations, "version")) ?: 1,
                     "metadata", json_incref(json_object_get(annotations, "metadata")) ?: json_object(),
                     "createdAt", annotations ? json_text(annotations, "created") : updated, "updatedAt",
                     updated, "randomizedPlaceholder", false, "placeholder", "${e2b.secrets.", name, "}");
}

int e2b_find_secret(const Caller *caller, Str theirs, json_t **ret, Error *err) {
    _buf_ Buf name = {};
    TRY(our_name(theirs, &name, err));
    if (!caller_may_use_secret(caller, buf_cstr(&name)))
        return fail(err, -EACCES,
                    "this key's policy does not name the secret %s; get a key that does with "
                    "`airlock e2b env --secret %s`",
                    buf_cstr(&name), buf_cstr(&name));
    return service_get_secret(caller, buf_cstr(&name), ret, err);
}

static int find_in_path(const Request *request, json_t **ret, Error *err) {
    return e2b_find_secret(&request->caller, str_from(request_id(request)), ret, err);
}

/* The destinations that `metadata` lists. If it lists none, an existing secret keeps its own. */
static json_t *choose_destinations(const json_t *metadata, const json_t *former) {
    json_auto_t *listed = json_array();
    for (Str rest = str_from(json_text(metadata, DESTINATIONS_KEY)), word; str_next(&rest, ' ', &word);)
        if (word.len > 0)
            json_array_append_new(listed, json_stringn(word.ptr, word.len));
    return json_incref(former && json_array_size(listed) == 0 ? json_object_get(former, "to") : listed);
}

/* Updates `annotations`, and stores them with the value. `former` is NULL for a new secret. */
static int store(Request *request, const char *name, json_t *annotations, const json_t *former, Error *err) {
    json_auto_t *stored = NULL;
    json_t *metadata = NULL;
    const char *value;
    TRY(json_extract(request->json, err, "{ss, s?o}", "value", &value, "metadata", &metadata));
    TRY(e2b_check_metadata(metadata, MAX_METADATA, err));
    json_object_update_new(
        annotations, json_pack("{sO*, ss, sI}", "metadata", metadata, "key", caller_key_id(&request->caller),
                               "version", json_integer_value(json_object_get(annotations, "version")) + 1));
    json_auto_t *secret = json_pack("{ss, so}", "value", value, "to", choose_destinations(metadata, former));
    TRY(service_set_secret(&request->caller, name, secret, annotations, &stored, err));
    return respond(request, former ? 200 : 201, describe(stored));
}

int e2b_create_secret(Request *request, Error *err) {
    json_auto_t *former = NULL;
    _buf_ Buf name = {};
    TRY(e2b_check_fields(request->json, E2B_FIELDS("name", "value", "metadata"), err));
    _free_ char *theirs = lower_case(str_from(json_text(request->json, "name")));
    if (strncmp(theirs, ID_PREFIX, strlen(ID_PREFIX)) == 0)
        return fail(err, -EINVAL, "\"" ID_PREFIX "\" begins a secret's id; choose another name");
    TRY(our_name(str_from(theirs), &name, err));
    int r = e2b_find_secret(&request->caller, str_from(theirs), &former, err);
    if (r != -ENOENT)
        return r < 0 ? r : fail(err, -EEXIST, "the secret %s exists already; update it", buf_cstr(&name));
    json_auto_t *annotations = json_pack("{ss, ss}", "name", theirs, "created", timestamp_now().text);
    return store(request, buf_cstr(&name), annotations, NULL, err);
}

int e2b_update_secret(Request *request, Error *err) {
    json_auto_t *former = NULL;
    TRY(e2b_check_fields(request->json, E2B_FIELDS("value", "metadata"), err));
    TRY(find_in_path(request, &former, err));
    const char *name = json_text(former, "name");
    if (!annotations_of(former))
        return fail(err, -EEXIST, "%s was not stored through this API; change it with `airlock secret set`",
                    name);
    return store(request, name, annotations_of(former), former, err);
}

int e2b_get_secret(Request *request, Error *err) {
    json_auto_t *secret = NULL;
    TRY(find_in_path(request, &secret, err));
    return respond(request, 200, describe(secret));
}

/* A secret with lower-case letters in its name is left out, because no E2B name maps to it. */
int e2b_list_secrets(Request *request, Error *err) {
    json_auto_t *usable = NULL;
    TRY(service_list_secrets(&request->caller, &usable, err));
    json_t *list = json_array();
    for (size_t i = 0; i < json_array_size(usable); i++) {
        const char *name = json_text(json_array_get(usable, i), "name");
        if (!strpbrk(name, "abcdefghijklmnopqrstuvwxyz") && !secret_is_temporary(name))
            json_array_append_new(list, describe(json_array_get(usable, i)));
    }
    return e2b_respond_page(request, list, "name", "", false, err);
}

int e2b_remove_secret(Request *request, Error *err) {
    _buf_ Buf name = {};
    TRY(our_name(str_from(request_id(request)), &name, err));
    return service_remove_secret(&request->caller, buf_cstr(&name), err);
}
