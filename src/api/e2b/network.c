#include "api/e2b/network.h"

#include "api/e2b/conventions.h"
#include "api/e2b/header_rules.h"
#include "base/alloc.h"
#include "policy/policy.h"
#include "service/secrets.h"

#define EVERYWHERE "0.0.0.0/0"

enum {
    MAX_ENTRIES = 1000,
    MAX_SETTINGS = 256 * KIB,
};

typedef struct {
    AddressRange items[MAX_ENTRIES];
    size_t count;
    size_t next; /* those before it lie below every range that is still to be denied */
} Ranges;

static bool covers(const AddressRange *outer, const AddressRange *inner) {
    return outer->bits <= inner->bits && range_contains(outer, &inner->base);
}

static int compare_ranges(const void *left, const void *right) {
    const AddressRange *a = left, *b = right;
    return memcmp(&a->base, &b->base, sizeof(Address)) ?: (int)a->bits - (int)b->bits;
}

/* Sorts them, and drops those that lie within another. */
static void keep_outermost(Ranges *ranges) {
    size_t kept = 0;
    qsort(ranges->items, ranges->count, sizeof(AddressRange), compare_ranges);
    for (size_t i = 0; i < ranges->count; i++)
        if (kept == 0 || !covers(&ranges->items[kept - 1], &ranges->items[i]))
            ranges->items[kept++] = ranges->items[i];
    ranges->count = kept;
}

/* Adds rules that deny `range` except for the allowed parts. It halves the range until each half is either
 * wholly allowed or wholly denied. Successive calls must come in ascending order. */
static void deny_all_but(json_t *rules, AddressRange range, Ranges *allowed) {
    for (; allowed->next < allowed->count; allowed->next++) {
        if (covers(&allowed->items[allowed->next], &range))
            return;
        if (compare_ranges(&allowed->items[allowed->next], &range) > 0)
            break;
    }
    bool has_hole = allowed->next < allowed->count && covers(&range, &allowed->items[allowed->next]);
    if (!has_hole || json_array_size(rules) > POLICY_MAX_RULES) {
        json_array_append_new(
            rules, json_string(pattern_format(&(HostPattern){PATTERN_RANGE, .range = range}).text));
        return;
    }
    AddressRange lower = range_around(&range.base, range.bits), upper = lower;
    upper.base.bytes[range.bits / 8] |= 0x80 >> range.bits % 8;
    lower.bits = upper.bits = range.bits + 1;
    deny_all_but(rules, lower, allowed);
    deny_all_but(rules, upper, allowed);
}

/* An address is open on every port, and a name on 80 and 443 unless it has a port. */
static void add_allow_rules(const Strv *entries, Ranges *ranges, json_t *rules) {
    for (size_t i = 0; i < entries->count; i++) {
        AddressRange *range = &ranges->items[ranges->count];
        if (range_parse(str_from(entries->items[i]), range) < 0) {
            json_array_append_new(rules, json_string(entries->items[i]));
            continue;
        }
        ranges->count++;
        if (address_is_ipv4(&range->base))
            json_array_append_new(rules, json_sprintf("%s:*", entries->items[i]));
    }
}

static json_t *open_policy(const json_t *rest) {
    json_t *policy = rest ? json_deep_copy(rest) : json_pack("{s[s]}", "allow", "*:*");
    json_object_del(policy, "secrets");
    return policy;
}

int network_to_policy(json_t *network, bool has_internet, const json_t *rest, json_t **ret, Error *err) {
    _strv_ Strv allowed = {}, denied = {};
    _free_ Ranges *ranges = NEW(Ranges), *closed = NEW(Ranges);
    json_auto_t *allow = json_array(), *deny = json_array();
    TRY(json_to_strv(json_object_get(network, "allowOut"), "allowOut", MAX_ENTRIES, &allowed, err));
    TRY(json_to_strv(json_object_get(network, "denyOut"), "denyOut", MAX_ENTRIES, &denied, err));
    add_allow_rules(&allowed, ranges, allow);
    for (size_t i = 0; i < denied.count; i++)
        if (range_parse(str_from(denied.items[i]), &closed->items[closed->count++]) < 0)
            return fail(err, -EINVAL, "denyOut cannot hold \"%.100s\"; give addresses and ranges",
                        denied.items[i]);
    bool has_names = ranges->count < allowed.count;
    keep_outermost(ranges);
    keep_outermost(closed);
    for (size_t i = 0; i < closed->count; i++)
        deny_all_but(deny, closed->items[i], ranges);

    bool is_closed = !has_internet || strv_contains(&denied, EVERYWHERE);
    if (!is_closed && json_array_size(deny) > POLICY_MAX_RULES)
        return fail(err, -E2BIG, "allowOut makes too many holes in denyOut; give fewer, wider ranges");
    if (!is_closed && has_names)
        return fail(err, -EINVAL,
                    "names in allowOut mean nothing while the rest is open; put " EVERYWHERE " in denyOut");
    if (is_closed && !strv_contains(&allowed, EVERYWHERE)) {
        *ret = json_pack("{sO}", "allow", allow);
        return 0;
    }
    *ret = open_policy(rest);
    if (json_array_size(deny) > 0) {
        json_array_extend(deny, json_object_get(*ret, "deny"));
        json_object_set(*ret, "deny", deny);
    }
    return 0;
}

void network_free(Network *network) {
    if (network->policy)
        service_release_temporary_secrets(network->caller, network->policy);
    json_decref(network->policy);
    json_decref(network->settings);
}

/* Chooses what to allow where E2B would allow the whole internet: the key's policy, or nothing if it has
 * none. An admin is not limited to that, and also gets the addresses in allowOut. NULL means the whole
 * internet. */
static int choose_rest(const Caller *caller, const json_t *settings, json_t **ret, Error *err) {
    _strv_ Strv allowed = {};
    _free_ Ranges *ranges = NEW(Ranges);
    if (caller->role != ROLE_AGENT)
        TRY(json_to_strv(json_object_get(settings, "allowOut"), "allowOut", MAX_ENTRIES, &allowed, err));
    json_auto_t *rest = json_deep_copy(json_object_get(caller->key, "policy")) ?: json_object();
    if (allowed.count > 0) {
        json_object_update_missing_new(rest, json_pack("{s[]}", "allow"));
        add_allow_rules(&allowed, ranges, json_object_get(rest, "allow"));
    }
    *ret = strv_contains(&allowed, EVERYWHERE) ? NULL : TAKE(rest);
    return 0;
}

static int translate(const Request *request, const json_t *settings, Network *network, Error *err) {
    json_auto_t *rest = NULL;
    int has_internet = true;
    if (settings && (!json_is_object(settings) || json_dumpb(settings, NULL, 0, JSON_COMPACT) > MAX_SETTINGS))
        return fail(err, -EINVAL, "the network settings are malformed; give an object of up to 256 KiB");
    TRY(json_extract(request->json, err, "{s?b}", "allow_internet_access", &has_internet));
    *network = (Network){&request->caller, json_deep_copy(settings)};
    TRY(choose_rest(&request->caller, settings, &rest, err));
    TRY(network_to_policy(network->settings, has_internet, rest, &network->policy, err));
    return header_rules_apply(&request->caller, json_object_get(network->settings, "rules"), network->policy,
                              err);
}

static int check_inbound(const Request *request, json_t *network, Error *err) {
    const char *mask = "";
    int is_public = false;
    TRY(json_extract(network, err, "{s?b, s?s}", "allowPublicTraffic", &is_public, "maskRequestHost", &mask));
    if (*mask && (!str_is_word(str_from(mask), "-_.:[]${}") || strlen(mask) > HOST_MAX))
        return fail(err, -EINVAL, "maskRequestHost is not a host; write it like localhost:${PORT}");
    if (is_public && !service_config(request->service)->public_ports)
        return fail(err, -EACCES,
                    "no port is public on this server; send the traffic token, or ask the operator for "
                    "`public_ports: true`");
    return 0;
}

int network_for_create(const Request *request, Network *ret, Error *err) {
    json_t *network = json_object_get(request->json, "network");
    /* "exposeLocalhostPorts" needs no work, because a port is always reached on the guest's loopback. */
    TRY(e2b_check_fields(network,
                         E2B_FIELDS("allowOut", "denyOut", "rules", "allowPublicTraffic", "maskRequestHost",
                                    "exposeLocalhostPorts"),
                         err));
    TRY(network ? check_inbound(request, network, err) : 0);
    return translate(request, network, ret, err);
}

int network_for_update(const Request *request, Network *ret, Error *err) {
    return translate(request, request->json, ret, err);
}
