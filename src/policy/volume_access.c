#include "policy/volume_access.h"

#define READ_ONLY STR(":ro")

int volume_name_check(Str name, Error *err) {
    if (!str_is_word(name, "-_.") || !is_alnum(name.ptr[0]) || name.len > VOLUME_MAX_NAME)
        return fail(err, -EINVAL,
                    "\"%.*s\" cannot name a volume; begin with a letter or digit, and use up to %d of those, "
                    "dots, hyphens and underscores",
                    STR_ARG(name), VOLUME_MAX_NAME);
    return 0;
}

int volume_entry_check(Str entry, Error *err) {
    str_strip_suffix(&entry, READ_ONLY);
    return volume_name_check(entry, err);
}

int volume_list_check(const json_t *list, Error *err) {
    if (list && (!json_is_array(list) || json_array_size(list) > MAX_VOLUMES))
        return fail(err, -EINVAL, "\"volumes\" must be a list of at most %d names", MAX_VOLUMES);
    for (size_t i = 0; i < json_array_size(list); i++)
        TRY(volume_entry_check(json_str(json_array_get(list, i)), err));
    return 0;
}

VolumeRights volume_rights(const json_t *key_policy, const char *name) {
    const json_t *list = json_object_get(key_policy, "volumes");
    VolumeRights rights = VOLUME_HIDDEN;
    for (size_t i = 0; i < json_array_size(list) && rights != VOLUME_WRITABLE; i++) {
        Str entry = json_str(json_array_get(list, i));
        bool is_read_only = str_strip_suffix(&entry, READ_ONLY);
        if (str_equal(entry, str_from(name)))
            rights = is_read_only ? VOLUME_READABLE : VOLUME_WRITABLE;
    }
    return rights;
}
