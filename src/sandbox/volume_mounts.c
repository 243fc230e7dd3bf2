#include "sandbox/volume_mounts.h"

#include "base/alloc.h"
#include "base/fs.h"

static bool is_within(const char *path, const char *folder) {
    Str rest = str_from(path);
    return str_strip_prefix(&rest, str_from(folder)) && (rest.len == 0 || rest.ptr[0] == '/');
}

static int take_path(const char *given, VolumeMount *mount, Error *err) {
    static const char *const reserved[] = {"/dev", "/proc", "/sys"};
    _free_ char *clean = path_clean(str_from(given)), *path = xasprintf("/%s", clean);
    bool is_usable = given[0] == '/' && *clean && !str_has_control(str_from(path)) &&
                     STR_COPY(mount->path, str_from(path));
    FOR_EACH(folder, reserved)
        is_usable &= !is_within(path, *folder);
    return is_usable
               ? 0
               : fail(err, -EINVAL,
                      "a volume cannot be mounted at \"%.100s\"; give an absolute path of up to %d bytes, "
                      "such as /data, outside /dev, /proc and /sys",
                      given, MAX_MOUNT_PATH);
}

static int parse_one(json_t *item, bool is_stored, VolumeMount *mount, Error *err) {
    const char *name, *path;
    int read_only = false;
    if (json_extract(item, err, is_stored ? "{ss, ss, s?b}" : "{ss, ss, s?b !}", "name", &name, "path", &path,
                     "read_only", &read_only) < 0)
        return fail_context(err, -EINVAL, "in \"volumes\"");
    TRY(volume_name_check(str_from(name), err));
    STR_COPY(mount->name, str_from(name));
    STR_COPY(mount->id, str_from(json_text(item, "id")));
    mount->size = (uint64_t)json_integer_value(json_object_get(item, "size"));
    mount->read_only = read_only;
    return take_path(path, mount, err);
}

static int check_pair(const VolumeMount *one, const VolumeMount *other, Error *err) {
    if (streq(one->name, other->name))
        return fail(err, -EINVAL, "the volume %s is given twice; mount it once", one->name);
    if (is_within(one->path, other->path) || is_within(other->path, one->path))
        return fail(err, -EINVAL, "the paths %s and %s overlap; give each volume a folder of its own",
                    one->path, other->path);
    return 0;
}

int volume_mounts_parse(json_t *list, bool is_stored, VolumeMounts *ret, Error *err) {
    if (list && (!json_is_array(list) || json_array_size(list) > MAX_MOUNTS))
        return fail(err, -EINVAL, "a sandbox takes a list of at most %d volumes; give fewer", MAX_MOUNTS);
    for (size_t i = 0; i < json_array_size(list); i++) {
        VolumeMount *mount = APPEND(ret->items, ret->count);
        TRY(parse_one(json_array_get(list, i), is_stored, mount, err));
        FOR_EACH_OF(earlier, ret->items, i)
            TRY(check_pair(earlier, mount, err));
    }
    return 0;
}

json_t *volume_mounts_to_json(const VolumeMounts *mounts, bool is_stored) {
    json_t *list = json_array();
    FOR_EACH_OF(mount, mounts->items, mounts->count)
        json_array_append_new(list,
                              json_pack("{ss, ss, sb, ss*, so*}", "name", mount->name, "path", mount->path,
                                        "read_only", mount->read_only, "id", is_stored ? mount->id : NULL,
                                        "size", is_stored ? json_integer((json_int_t)mount->size) : NULL));
    return list;
}

VolumeMounts volume_mounts_for_fork(const VolumeMounts *mounts) {
    VolumeMounts copy = {};
    FOR_EACH_OF(mount, mounts->items, mounts->count) {
        VolumeMount *added = APPEND(copy.items, copy.count);
        *added = *mount;
        added->read_only = true;
    }
    return copy;
}

const VolumeMount *volume_mounts_find(const VolumeMounts *mounts, const char *name) {
    FOR_EACH_OF(mount, mounts->items, mounts->count)
        if (streq(mount->name, name))
            return mount;
    return NULL;
}

uint64_t volume_mounts_largest(const VolumeMounts *mounts) {
    uint64_t largest = 0;
    FOR_EACH_OF(mount, mounts->items, mounts->count)
        largest = MAX(largest, mount->size);
    return largest;
}
