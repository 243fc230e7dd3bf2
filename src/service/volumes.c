#include "service/volumes.h"

#include "base/alloc.h"
#include "crypto/token.h"
#include "node/volumes.h"
#include "sandbox/lifecycle.h"
#include "service/lookup.h"
#include "store/api_keys.h"

#define HELPER_TEMPLATE "base"
#define HELPER_PATH "/volume"

static bool sees_volume(const Caller *caller, const char *name) {
    return caller_require_volume(caller, name, false, NULL) == 0;
}

static int lookup_volume(const Caller *caller, Role roles, const char *name, Volume *ret, Error *err) {
    TRY(caller_require(caller, roles, NULL, err));
    TRY(sees_volume(caller, name) ? 0 : no_such_volume(name, err));
    return volume_find(caller->tenant, name, ret, err);
}

static json_t *describe(const Node *node, const Volume *volume) {
    const Sandbox *writer = node_find_writer(node, volume->tenant, volume->name);
    _save_ Save save = SAVE_CLOSED;
    bool is_damaged = volume_open_save(volume, &save, NULL) < 0;
    return json_pack("{ss, ss, sI, ss, sO*, ss?, so, so*}", "name", volume->name, "tenant", volume->tenant,
                     "size", (json_int_t)volume->size, "created", volume->created.text, "committed",
                     json_object_get(save.manifest, "created"), "writer", writer ? sandbox_id(writer) : NULL,
                     "readers", node_list_readers(node, volume->tenant, volume->name), "damaged",
                     is_damaged ? json_true() : NULL);
}

int service_get_volume(const Caller *caller, const char *name, json_t **description, Error *err) {
    Volume volume;
    TRY(lookup_volume(caller, MAY_READ, name, &volume, err));
    *description = describe(caller_node(caller), &volume);
    return 0;
}

int service_create_volume(const Caller *caller, json_t *settings, json_t **description, Error *err) {
    const char *name;
    uint64_t size = DEFAULT_VOLUME_SIZE;
    TRY(caller_require(caller, MAY_MANAGE, NULL, err));
    TRY(json_extract(settings, err, "{ss, s?o !}", "name", &name, "size", &(json_t *){NULL}));
    TRY(bytes_from_request(settings, "size", &size, err));
    TRY(node_create_volume(caller_node(caller), caller->tenant, name, size, err));
    return service_get_volume(caller, name, description, err);
}

int service_list_volumes(const Caller *caller, json_t **descriptions, Error *err) {
    json_auto_t *list = json_array();
    _strv_ Strv names = {};
    TRY(caller_require(caller, MAY_READ, NULL, err));
    volumes_list_names(caller->tenant, &names);
    FOR_EACH_OF(name, names.items, names.count) {
        json_t *description;
        TRY(fiber_maybe_yield());
        int r = service_get_volume(caller, *name, &description, NULL);
        if (r != -ENOENT)
            json_array_append_new(list, r == 0 ? description
                                               : json_pack("{ss, sb}", "name", *name, "damaged", true));
    }
    *descriptions = TAKE(list);
    return 0;
}

int service_remove_volume(const Caller *caller, const char *name, Error *err) {
    TRY(caller_require(caller, MAY_MANAGE, NULL, err));
    return node_remove_volume(caller_node(caller), caller->tenant, name, err);
}

/* TENANT.KEY.SIGNATURE, where KEY is the id of an API key, and is empty for a caller on the socket. */
static void make_token(const Volume *volume, const char *key_id, Buf *out) {
    buf_printf(out, "%s.%s.%s", volume->tenant, key_id,
               token_sign(volume->secret.text, str_from(key_id)).hex);
}

int service_issue_volume_token(const Caller *caller, const char *name, Buf *token, Error *err) {
    Volume volume;
    TRY(lookup_volume(caller, MAY_USE, name, &volume, err));
    make_token(&volume, caller_key_id(caller), token);
    return 0;
}

int service_authenticate_volume_token(Service *service, const char *name, Str token, Caller *ret,
                                      Error *err) {
    _caller_ Caller caller = {.service = service, .role = ROLE_ADMIN};
    _buf_ Buf expected = {};
    char key_id[KEY_ID_SIZE];
    Volume volume;
    Str tenant, key, rest;
    bool is_valid = str_cut(token, '.', &tenant, &rest) && str_cut(rest, '.', &key, &rest) &&
                    tenant_name_check(tenant, NULL) == 0 && STR_COPY(caller.tenant, tenant) &&
                    STR_COPY(key_id, key) && volume_find(caller.tenant, name, &volume, NULL) == 0;
    if (is_valid)
        make_token(&volume, key_id, &expected);
    if (!is_valid || !constant_time_equal(token, buf_str(&expected)) ||
        (*key_id && store_get_key(service->node.database, key_id, &caller.key) < 0))
        return fail(err, ERR_UNAUTHENTICATED,
                    "that token is not valid, or its volume or its key is gone; connect to the volume again");
    TRY(caller.key ? role_parse(json_text(caller.key, "role"), &caller.role, err) : 0);
    *ret = caller_copy(&caller);
    return 0;
}

struct VolumeAccess {
    Sandbox *sandbox;
    const VolumeMount *mount;
    bool is_helper;
};

/* One that is out of memory has committed all that it will, so it need not be woken just for a read. */
static Sandbox *find_usable_writer(const Caller *caller, const char *name, bool writes) {
    Sandbox *writer = node_find_writer(caller_node(caller), caller->tenant, name);
    bool is_usable = writer && caller_sees_sandbox(caller, writer) && !writer->spec.is_helper &&
                     !writer->remove_requested && (writes || sandbox_is_live(writer));
    return is_usable ? sandbox_ref(writer) : NULL;
}

/* It has the template's size, so that it needs no snapshot of its own and can come from the pool. Its lease
 * ends it if the server dies. */
static int start_helper(const Caller *caller, const char *name, bool writes, Sandbox **ret, Error *err) {
    Node *node = caller_node(caller);
    json_auto_t *settings =
        json_pack("{sb, s{ss}, s[{ss, ss, sb}]}", "leased", true, "labels", "airlock/volume", name, "volumes",
                  "name", name, "path", HELPER_PATH, "read_only", !writes);
    _template_ Template template = TEMPLATE_CLOSED;
    _spec_ SandboxSpec spec = {};
    TRY(template_open(caller->tenant, HELPER_TEMPLATE, &template, err));
    TRY(spec_from_request(settings, &template, caller->tenant, node->driver, &spec, err));
    spec_set_text(&spec.key, caller_key_id(caller));
    spec.is_helper = true;
    TRY(node_create(node, &spec, ret, err));
    sandbox_lease(*ret);
    return 0;
}

DEFINE_CLEANUP(VolumeAccess *, volume_access_close)

int service_open_volume(const Caller *caller, const char *name, bool writes, VolumeAccess **ret, Error *err) {
    _cleanup_(volume_access_closep) VolumeAccess *access = NEW(VolumeAccess);
    TRY(lookup_volume(caller, MAY_USE, name, &(Volume){}, err));
    TRY(caller_require_volume(caller, name, writes, err));
    access->sandbox = find_usable_writer(caller, name, writes);
    if (!access->sandbox) {
        TRY(start_helper(caller, name, writes, &access->sandbox, err));
        access->is_helper = true;
    }
    access->mount = volume_mounts_find(&access->sandbox->spec.volumes, name);
    TRY(sandbox_wake(access->sandbox, err));
    *ret = TAKE(access);
    return 0;
}

Channel *volume_access_channel(const VolumeAccess *access) {
    return &access->sandbox->machine.channel;
}

const char *volume_access_root(const VolumeAccess *access) {
    return access->mount->path;
}

int volume_access_finish(VolumeAccess *access, Error *err) {
    return access->is_helper && !access->mount->read_only ? sandbox_remove(access->sandbox, err) : 0;
}

void volume_access_close(VolumeAccess *access) {
    if (!access)
        return;
    if (access->is_helper)
        sandbox_end_lease(access->sandbox);
    sandbox_unref(access->sandbox);
    free(access);
}
