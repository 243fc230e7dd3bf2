#include "node/volumes.h"

#include "image/ext4.h"
#include "node/admission.h"
#include "sandbox/save_keys.h"
#include "sandbox/volume_commit.h"
#include "store/sandboxes.h"

static void recount(Node *node, const char *tenant) {
    Account *account = account_of(&node->accounts, tenant);
    _strv_ Strv names = {};
    account->volumes = account->largest_volume = 0;
    volumes_list_names(tenant, &names);
    FOR_EACH_OF(name, names.items, names.count) {
        Volume volume = {};
        volume_find(tenant, *name, &volume, NULL);
        account->volumes += volume.size;
        account->largest_volume = MAX(account->largest_volume, volume.size);
    }
    cond_broadcast(&node->changed); /* the pool's spares may be too small now */
}

void node_count_volumes(Node *node) {
    _strv_ Strv tenants = {};
    volumes_list_tenants(&tenants);
    FOR_EACH_OF(tenant, tenants.items, tenants.count)
        recount(node, *tenant);
}

int volume_check_room(const char *name, bool is_taken, size_t count, Error *err) {
    if (is_taken)
        return fail(err, -EEXIST, "there is a volume \"%s\" already; choose another name, or remove it",
                    name);
    if (count >= MAX_VOLUMES)
        return fail(err, ERR_LIMIT_REACHED, "the tenant has %d volumes already; remove one", MAX_VOLUMES);
    return 0;
}

int volume_has_writer(const char *name, const char *writer, Error *err) {
    return fail(err, -EEXIST,
                "the volume %s has a writer already, the sandbox %s; remove that first, or mount the volume "
                "read-only "
                "with :ro",
                name, writer);
}

int volume_is_in_use(const char *name, const char *user, Error *err) {
    return fail(err, -EEXIST, "the sandbox %s uses the volume %s; remove that first", user, name);
}

static int admit_new(Node *node, const Volume *volume, Error *err) {
    _strv_ Strv names = {};
    int r = admission_for_volume(node, volume->tenant, volume->size, err);
    volumes_list_names(volume->tenant, &names);
    return volume_check_room(volume->name, strv_contains(&names, volume->name), names.count, err) ?: r;
}

/* The checks are made again under a lock, which is not held while the store is waited for. */
static int add_if_admitted(Node *node, const Volume *volume, const Folder *draft, Error *err) {
    static Lock adding;
    _locked_ Lock *held = lock_hold(&adding);
    TRY(admit_new(node, volume, err));
    account_of(&node->accounts, volume->tenant)->volumes += volume->size;
    int r = volume_add(volume, draft, err);
    recount(node, volume->tenant);
    return r;
}

int volume_define(const char *tenant, const char *name, uint64_t size, Volume *ret, Error *err) {
    TRY(volume_name_check(str_from(name), err));
    if (size < VM_MIN_DISK || size > VM_MAX_DISK)
        return fail(err, -EINVAL, "that volume size is out of range; give 64M to 4T");
    *ret = volume_new(tenant, name, (size + MIB - 1) / MIB * MIB);
    return 0;
}

int volume_format(const Config *config, const Volume *volume, Folder *snapshot, Folder *draft, Save *save,
                  Error *err) {
    TRY(work_draft_new(snapshot, err));
    TRY(draft_new(draft, err));
    TRY(ext4_make_volume(part_path(snapshot, PART_DISK).path, volume->size, GUEST_NO_OWNER, err));
    TRY(snapshot_track(NULL, snapshot, err));
    return volume_save(config, volume, snapshot, draft, save, err);
}

int node_create_volume(Node *node, const Volume *volume, Error *err) {
    _draft_ Folder snapshot = {}, draft = {};
    _save_ Save save = SAVE_CLOSED;
    TRY(admit_new(node, volume, err));
    TRY(volume_format(node->config, volume, &snapshot, &draft, &save, err));
    TRY(add_if_admitted(node, volume, &draft, err));
    volume_cache_put(volume, &snapshot, snapshot_cache_limit(node->config));
    return 0;
}

static const VolumeMount *mount_of(const Sandbox *sandbox, const char *tenant, const char *name) {
    const VolumeMount *mount = volume_mounts_find(&sandbox->spec.volumes, name);
    return mount && streq(sandbox->spec.tenant, tenant) && sandbox->state != SANDBOX_REMOVED ? mount : NULL;
}

/* One whose volume has been removed under it has no claim on the next of that name. */
Sandbox *node_find_writer(const Node *node, const char *tenant, const char *name) {
    Sandbox *sandbox;
    Volume volume;
    TAILQ_FOREACH(sandbox, &node->sandboxes, link) {
        const VolumeMount *mount = mount_of(sandbox, tenant, name);
        if (mount && !mount->read_only &&
            (volume_find(tenant, name, &volume, NULL) < 0 || streq(volume.id, mount->id)))
            return sandbox;
    }
    return NULL;
}

json_t *node_list_readers(const Node *node, const char *tenant, const char *name) {
    json_t *ids = json_array();
    const Sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &node->sandboxes, link) {
        const VolumeMount *mount = mount_of(sandbox, tenant, name);
        if (mount && mount->read_only && !sandbox->remove_requested)
            json_array_append_new(ids, json_string(sandbox_id(sandbox)));
    }
    return ids;
}

static int check_record(const char *id, const char *tenant, const char *name, Error *err) {
    const Folder folder = sandbox_folder(id);
    json_auto_t *record = store_read_record(&folder);
    _spec_ SandboxSpec spec = {};
    if (!record || spec_from_json(record, &spec, NULL) < 0 || !streq(spec.tenant, tenant))
        return 0;
    const VolumeMount *mount = volume_mounts_find(&spec.volumes, name);
    return mount && !mount->read_only ? fail(err, -EEXIST,
                                             "the sandbox %s writes to the volume %s, but the database has "
                                             "lost track of it; run `sudo airlock recover`",
                                             id, name)
                                      : 0;
}

/* A sandbox whose row is lost keeps running, and may come back. */
static int check_lost_writers(const Node *node, const char *tenant, const char *name, Error *err) {
    const Sandbox *sandbox;
    FOR_EACH_OF(id, node->unknown.items, node->unknown.count)
        TRY(check_record(*id, tenant, name, err));
    TAILQ_FOREACH(sandbox, &node->sandboxes, link)
        TRY(sandbox->is_unreadable ? check_record(sandbox_id(sandbox), tenant, name, err) : 0);
    return 0;
}

/* A writer that is being removed is no obstacle. That is the way out if its commit can never succeed. */
int node_remove_volume(Node *node, const char *tenant, const char *name, Error *err) {
    json_auto_t *readers = node_list_readers(node, tenant, name);
    Sandbox *writer = node_find_writer(node, tenant, name);
    const char *user = writer && !writer->remove_requested ? sandbox_id(writer)
                                                           : json_string_value(json_array_get(readers, 0));
    if (user)
        return volume_is_in_use(name, user, err);
    TRY(check_lost_writers(node, tenant, name, err));
    if (writer)
        cond_broadcast(&writer->changed);
    TRY(volume_remove(tenant, name, err));
    recount(node, tenant);
    return 0;
}

bool node_volume_is_changing_hands(const Node *node, const SandboxSpec *spec) {
    FOR_EACH_OF(mount, spec->volumes.items, spec->volumes.count) {
        const Sandbox *writer = mount->read_only ? NULL : node_find_writer(node, spec->tenant, mount->name);
        if (writer && (writer->remove_requested || writer->spec.is_helper) && !writer->failed_removals)
            return true;
    }
    return false;
}

static int check_no_writer(const Node *node, const char *tenant, const char *name, Error *err) {
    const Sandbox *writer = node_find_writer(node, tenant, name);
    if (writer && writer->failed_removals)
        return fail(err, -EEXIST,
                    "the volume %s still belongs to the sandbox %s, which cannot be removed yet: %.400s",
                    name, sandbox_id(writer), writer->removal_error.message);
    if (writer)
        return volume_has_writer(name, sandbox_id(writer), err);
    return check_lost_writers(node, tenant, name, err);
}

int node_admit_volumes(const Node *node, SandboxSpec *spec, Error *err) {
    FOR_EACH_OF(mount, spec->volumes.items, spec->volumes.count) {
        Volume volume;
        TRY(volume_find(spec->tenant, mount->name, &volume, err));
        TRY(mount->read_only ? 0 : check_no_writer(node, spec->tenant, mount->name, err));
        STR_COPY(mount->id, str_from(volume.id));
        mount->size = volume.size;
    }
    return 0;
}
