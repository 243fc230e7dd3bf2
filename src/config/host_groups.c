#include "config/host_groups.h"

#include "base/fs.h"
#include "base/home.h"

/* Each registry, its token service, and the hosts to which it redirects downloads. Google's registries are
 * missing on purpose: anyone can have a project there and read its log of requests, which is a way out. */
static const char *const registries[] = {
    /* Docker Hub */
    "docker.io",
    "index.docker.io",
    "registry-1.docker.io",
    "auth.docker.io",
    "production.cloudflare.docker.com",
    "production.cloudfront.docker.com",
    "docker-images-prod.6aa30f8b08e16409b46e0173d6de2f56.r2.cloudflarestorage.com",
    /* GitHub */
    "ghcr.io",
    "pkg-containers.githubusercontent.com",
    /* Quay */
    "quay.io",
    "*.quay.io",
    /* Microsoft */
    "mcr.microsoft.com",
    "*.data.mcr.microsoft.com",
    /* Amazon's public registry */
    "public.ecr.aws",
    "d2glxqk2uabbnd.cloudfront.net",
    "d5l0dvt14r5h8.cloudfront.net",
};

/* From the name of each of setup's groups to its {"hosts", "env"}. */
static json_t *load_recorded(const Config *config) {
    _buf_ Buf text = {};
    json_auto_t *record = NULL;
    if (read_file(AT_FDCWD, HOME_PACKAGES, MIB, &text) < 0 ||
        json_parse_object(buf_str(&text), &record, NULL) < 0 ||
        json_integer_value(json_object_get(record, "version")) != PACKAGES_VERSION)
        return json_object();

    json_t *recorded =
        json_pack("{sO, sO*}", PACKAGES_GROUP, record, GO_GROUP, json_object_get(record, GO_GROUP));
    const char *name;
    const json_t *hosts;
    json_object_foreach(config->egress.groups, name, hosts)
        json_object_del(recorded, name);
    return recorded;
}

json_t *groups_load(const Config *config) {
    json_auto_t *recorded = load_recorded(config);
    json_t *groups = json_pack("{s[]}", REGISTRIES_GROUP);
    FOR_EACH(host, registries)
        json_array_append_new(json_object_get(groups, REGISTRIES_GROUP), json_string(*host));

    const char *name;
    const json_t *group;
    json_object_foreach(recorded, name, group)
        json_object_set(groups, name, json_object_get(group, "hosts"));
    json_object_update(groups, config->egress.groups);
    return groups;
}

json_t *groups_env(const Config *config, const json_t *groups) {
    json_auto_t *recorded = json_object_size(groups) ? load_recorded(config) : NULL;
    json_t *env = json_object();
    const char *name;
    const json_t *group;
    json_object_foreach(recorded, name, group)
        if (json_object_get(groups, name))
            json_object_update(env, json_object_get(group, "env"));
    return env;
}
