/* A sandbox's stored spec. Whatever is accepted must be written in a form that reads back the same. */
#include "fuzz.h"

#include "sandbox/spec.h"

static void fuzz(Str input) {
    json_auto_t *json = NULL;
    _spec_ SandboxSpec spec = {}, again = {};
    if (json_parse_stored(input, &json, NULL) < 0 || spec_from_json(json, &spec, NULL) < 0)
        return;
    json_auto_t *written = spec_to_json(&spec);
    int r = spec_from_json(written, &again, NULL);
    assert(r == 0);
    assert(streq(spec.tenant, again.tenant) && spec.expires == again.expires && spec.expiry == again.expiry);
    assert(json_equal(spec.policy->document, again.policy->document));
    assert(json_equal(spec.extensions, again.extensions));

    _spec_ SandboxSpec child = spec_for_fork(&spec, "0123456789ab");
    assert(child.policy == spec.policy && !child.name);
    assert(again.volumes.count == spec.volumes.count && child.volumes.count == spec.volumes.count);
    FOR_EACH_OF(mount, child.volumes.items, child.volumes.count)
        assert(mount->read_only && mount->path[0] == '/' && !strchr(mount->name, '/'));
}
