#include "config/groups.h"

#include "base/fs.h"
#include "base/home.h"

/* NULL if config.yaml has a group of that name, or setup has not run. */
static json_t *load_found(const Config *config, const char *key) {
    _buf_ Buf text = {};
    json_auto_t *found = NULL;
    if (json_object_get(config->egress.groups, PACKAGES_GROUP) ||
        read_file(AT_FDCWD, HOME_PACKAGES, MIB, &text) < 0 ||
        json_parse_object(buf_str(&text), &found, NULL) < 0 ||
        json_integer_value(json_object_get(found, "version")) != PACKAGES_VERSION)
        return NULL;
    return json_incref(json_object_get(found, key));
}

json_t *groups_load(const Config *config) {
    json_t *groups = json_pack("{so*}", PACKAGES_GROUP, load_found(config, "hosts"));
    json_object_update(groups, config->egress.groups);
    return groups;
}

json_t *groups_packages_env(const Config *config) {
    return load_found(config, "env");
}
