#include "service/volumes.h"

#include "base/alloc.h"
#include "node/volumes.h"
#include "sandbox/lifecycle.h"
#include "service/local/lookup.h"

#define HELPER_TEMPLATE "base"

int backend_find_volume(Service *service, const char *tenant, const char *name, Volume *ret, Error *err) {
    return volume_find(tenant, name, ret, err);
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

int backend_create_volume(const Caller *caller, json_t *settings, json_t **description, Error *err) {
    Volume volume;
    TRY(volume_from_request(caller, settings, &volume, err));
    TRY(node_create_volume(caller_node(caller), &volume, err));
    return service_get_volume(caller, volume.name, description, err);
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

int backend_remove_volume(const Caller *caller, const char *name, Error *err) {
    TRY(caller_require(caller, MAY_MANAGE, NULL, err));
    return node_remove_volume(caller_node(caller), caller->tenant, name, err);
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
    json_auto_t *settings = volume_helper_settings(name, writes);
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
