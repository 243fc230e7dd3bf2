/* Rules and destinations from a user, against host names and paths from a guest: one to a line. */
#include "fuzz.h"

#include "base/units.h"
#include "config/policy_file.h"
#include "policy/verdict.h"
#include "secret/secret.h"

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
    _free_ char *text = str_dup(rule);
    json_auto_t *item = NULL;
    if (policy_file_parse_rule(text, &item, &(Error){}) == 0 && !str_has_control(path) &&
        policy_add_rule(&policy, path.len % ACTION_COUNT, item, NULL, &(Error){}) == 0) {
        const PolicyQuery attempt = {&host, port, &(HttpHead){.method = STR("GET"), .target = path}};
        Verdict verdict = policy_judge(&policy, &attempt);
        if (verdict.action == ACTION_DENY)
            verdict_explain(&verdict, &attempt, NULL, &(Error){});
    }

    Destination destination;
    if (destination_parse(rule, &destination, &(Error){}) == 0 &&
        destination_covers_host(&destination, &host, port) && destination.path[0] && !str_has_control(path)) {
        _buf_ Buf above = {};
        buf_printf(&above, "%s/../elsewhere", destination.path);
        destination_covers_path(&destination, path);
        assert(strstr(destination.path, "elsewhere") ||
               !destination_covers_path(&destination, buf_str(&above)));
    }
}
