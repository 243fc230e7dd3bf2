#include "service/volumes.h"

#include "control/admission.h"
#include "control/control.h"
#include "control/files.h"
#include "control/placement.h"
#include "control/rows.h"
#include "node/volumes.h"
#include "service/backend.h"
#include "service/sandboxes.h"

int backend_find_volume(Service *service, const char *tenant, const char *name, Volume *ret, Error *err) {
    json_auto_t *row = NULL;
    if (volume_name_check(str_from(name), NULL) < 0 ||
        !TRY(QUERY_ROW(service, &row, err, "SELECT * FROM volumes WHERE tenant = $1 AND name = $2", "[s, s]",
                       tenant, name)))
        return no_such_volume(name, err);
    *ret = volume_new(tenant, name, json_u64(row, "size"));
    STR_COPY(ret->id, str_from(json_text(row, "id")));
    STR_COPY(ret->created.text, str_from(json_text(row, "created")));
    STR_COPY(ret->secret.text, str_from(json_text(row, "secret")));
    return 0;
}

/* With no `name`, all that the caller sees. */
static int describe(const Caller *caller, const char *name, json_t **ret, Error *err) {
    json_auto_t *rows = NULL;
    TRY(caller_require(caller, MAY_READ, NULL, err));
    TRY(QUERY(caller->service, &rows, err,
              "SELECT json_build_object('name', name, 'tenant', tenant, 'size', size, 'created', created, "
              "'committed', committed, "
              "'writer', (SELECT sandbox FROM mounts WHERE volume = id AND writes), "
              "'readers', ARRAY(SELECT sandbox FROM mounts WHERE volume = id AND NOT writes ORDER BY "
              "sandbox)) AS volume "
              "FROM volumes WHERE tenant = $1 AND ($2::text IS NULL OR name = $2) ORDER BY name",
              "[s, s?]", caller->tenant, name));
    *ret = json_array();
    for (size_t i = 0; i < json_array_size(rows); i++) {
        json_t *volume = json_object_get(json_array_get(rows, i), "volume");
        if (caller_require_volume(caller, json_text(volume, "name"), false, NULL) == 0)
            json_array_append(*ret, volume);
    }
    return 0;
}

int service_get_volume(const Caller *caller, const char *name, json_t **description, Error *err) {
    json_auto_t *list = NULL;
    TRY(volume_name_check(str_from(name), NULL) == 0 ? describe(caller, name, &list, err) : 0);
    *description = json_incref(json_array_get(list, 0));
    return *description ? 0 : no_such_volume(name, err);
}

int service_list_volumes(const Caller *caller, json_t **descriptions, Error *err) {
    return describe(caller, NULL, descriptions, err);
}

/* With no `files`, it only checks. */
static int add_volume(Service *service, const Volume *volume, json_t *files, Str bytes, Error *err) {
    json_auto_t *row = NULL;
    TRY(QUERY_ROW(service, &row, err, "SELECT add_volume($1, $2, $3) AS refusal",
                  "[{ss, ss, ss, sI, ss, ss, so, si}, O?, o]", "id", volume->id, "tenant", volume->tenant,
                  "name", volume->name, "size", as_integer(volume->size), "created", volume->created.text,
                  "secret", volume->secret.text, "quota", quota_to_json(service, volume->tenant), "most",
                  MAX_VOLUMES, files, pg_bytes(bytes)));
    const json_t *refusal = json_object_get(row, "refusal"), *used = json_object_get(refusal, "used");
    return used ? quota_refuse(service, volume->tenant, used,
                               (ResourceLimits){{[RESOURCE_DISK] = volume->size}}, err)
                : volume_check_room(volume->name, json_flag(refusal, "is_taken"), json_u64(refusal, "count"),
                                    err);
}

static int commit_volume(NodeCall *call, PeerMessage *made, Error *err) {
    json_t *files = json_object_get(made->body, "files");
    TRY(files_check(files, buf_str(&made->bytes), NULL, err));
    return add_volume(call->caller->service, call->context, files, buf_str(&made->bytes), err);
}

int backend_create_volume(const Caller *caller, json_t *settings, json_t **description, Error *err) {
    _fleet_node_ FleetNode *node = NULL;
    Volume volume;
    TRY(volume_from_request(caller, settings, &volume, err));
    TRY(add_volume(caller->service, &volume, NULL, STR(""), err));
    TRY(placement_choose(caller->service, &(Demand){}, &node, err));
    _node_call_ NodeCall call = {
        caller, "format_volume",
        json_pack("{ss, ss, sI}", "id", volume.id, "name", volume.name, "size", as_integer(volume.size)),
        .commit = commit_volume, .context = &volume};
    return node_call(node, &call, err) ?: service_get_volume(caller, volume.name, description, err);
}

int backend_remove_volume(const Caller *caller, const char *name, Error *err) {
    json_auto_t *row = NULL;
    TRY(caller_require(caller, MAY_MANAGE, NULL, err));
    if (volume_name_check(str_from(name), NULL) == 0)
        TRY(QUERY_ROW(caller->service, &row, err, "SELECT remove_volume($1, $2) AS holder", "[s, s]",
                      caller->tenant, name));
    if (!json_object_get(row, "holder"))
        return no_such_volume(name, err);
    return *json_text(row, "holder") ? volume_is_in_use(name, json_text(row, "holder"), err) : 0;
}

struct VolumeAccess {
    Caller caller;
    GuestHandle *guest;
    char *root;
    Lease *helper; /* NULL if it goes through the volume's writer */
    bool writes;
};

/* One that is out of memory has committed all that it will, so it need not be woken just for a read. */
static int open_writer(VolumeAccess *access, const Volume *volume, Error *err) {
    json_auto_t *row = NULL;
    TRY(QUERY_ROW(access->caller.service, &row, err,
                  "SELECT " ROW_COLUMNS
                  " FROM located WHERE id = (SELECT sandbox FROM mounts WHERE volume = $1 AND writes)",
                  "[s]", volume->id));
    bool is_live = streq(row_state(row), "running") || streq(row_state(row), "paused");
    if (!row || !caller_sees(&access->caller, volume->tenant, json_text(row, "key")) ||
        json_flag(row_view(row, "info"), "helper") || json_flag(row, "is_removing") ||
        !(access->writes || is_live))
        return 0;
    const json_t *mounts = json_object_get(row_view(row, "description"), "volumes");
    for (size_t i = 0; i < json_array_size(mounts) && !access->root; i++)
        if (streq(json_text(json_array_get(mounts, i), "name"), volume->name))
            access->root = xstrdup(json_text(json_array_get(mounts, i), "path"));
    return access->root
               ? service_open_guest(&access->caller, row_id(row), GUEST_WAKE, &access->guest, err) ?: 1
               : 0;
}

static int open_helper(VolumeAccess *access, const Volume *volume, Error *err) {
    json_auto_t *settings = volume_helper_settings(volume->name, access->writes);
    Creation *creation;
    access->root = xstrdup(VOLUME_HELPER_PATH);
    TRY(service_create_sandbox(&access->caller, &(CreateRequest){settings, .is_helper = true}, &creation,
                               err));
    return creation_finish(creation, creation_take_lease(creation, &access->helper, err) ?: creation_wait(creation, err)
                                         ?: service_open_guest(&access->caller, creation_id(creation), GUEST_WAKE, &access->guest, err));
}

DEFINE_CLEANUP(VolumeAccess *, volume_access_close)

int service_open_volume(const Caller *caller, const char *name, bool writes, VolumeAccess **ret, Error *err) {
    _cleanup_(volume_access_closep) VolumeAccess *access = NEW(VolumeAccess);
    Volume volume;
    *access = (VolumeAccess){caller_copy(caller), .writes = writes};
    TRY(lookup_volume(caller, MAY_USE, name, &volume, err));
    TRY(caller_require_volume(caller, name, writes, err));
    TRY(open_writer(access, &volume, err) ?: open_helper(access, &volume, err));
    *ret = TAKE(access);
    return 0;
}

Channel *volume_access_channel(const VolumeAccess *access) {
    return guest_channel(access->guest);
}

const char *volume_access_root(const VolumeAccess *access) {
    return access->root;
}

int volume_access_finish(VolumeAccess *access, Error *err) {
    return access->helper && access->writes
               ? service_remove_sandbox(&access->caller, guest_sandbox_id(access->guest), err)
               : 0;
}

void volume_access_close(VolumeAccess *access) {
    if (!access)
        return;
    guest_close(access->guest);
    lease_release(access->helper);
    caller_free(&access->caller);
    free(access->root);
    free(access);
}
