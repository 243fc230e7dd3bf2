/* Rules and destinations from a user, against host names and paths from a guest: one to a line. */
#include "fuzz.h"

#include "base/units.h"
#include "policy/policy.h"
#include "policy/secret.h"

static void fuzz(Str input) {
    Str rule, authority, path;
    str_cut(input, '\n', &rule, &input);
    str_cut(input, '\n', &authority, &path);
    parse_size(rule, &(uint64_t){0}, NULL);

    Host host, again;
    uint16_t port;
    if (authority_parse(authority, 443, &host, &port, NULL) < 0)
        return;
    int r = host_parse(str_from(host.name), &again, NULL);
    assert(r == 0 && streq(host.name, again.name));

    _policy_ Policy policy = {};
    json_auto_t *document = json_pack("{s[o]}", "allow", json_sanitized(rule));
    if (policy_from_json(document, &policy, &(Error){}) == 0)
        policy_judge(&policy, &host, port);

    Destination destination;
    if (destination_parse(rule, &destination, &(Error){}) == 0 &&
        destination_covers_host(&destination, &host, port) && destination.path[0] &&
        destination_covers_path(&destination, path))
        assert(!memmem(path.ptr, path.len, "/../", 4));
}
