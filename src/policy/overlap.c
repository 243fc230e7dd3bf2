#include "policy/overlap.h"

#include "base/alloc.h"

typedef struct {
    const Rule *rule;
    unsigned side; /* 0 or 1: which of the two kinds it is */
} Entry;

typedef struct {
    Entry *items;
    size_t count;
} Entries;

static void entries_free(Entries *entries) {
    free(entries->items);
}

/* Returns whether any rule was added. */
static bool add_entries(Entries *entries, RuleList rules, bool (*is_wanted)(const Rule *), unsigned side) {
    size_t before = entries->count;
    entries->items = xrealloc(entries->items, before + rules.count + 1, sizeof(Entry));
    FOR_EACH_OF(rule, rules.items, rules.count)
        if (is_wanted(*rule))
            entries->items[entries->count++] = (Entry){*rule, side};
    return entries->count > before;
}

static int compare_entries(const void *left, const void *right) {
    const Entry *a = left, *b = right;
    return pattern_compare(&a->rule->pattern, &b->rule->pattern)
               ?: (int)a->side - (int)b->side ?: (int)a->rule->position - (int)b->rule->position;
}

enum {
    EVERY_PORT = 0, /* for a rule with :* */
    SOME_PORT = UINT16_MAX + 1,
};

/* The widest rule of one kind that the pass has seen, for each port. */
typedef struct {
    const Rule *widest[SOME_PORT + 1];
    bool same_hosts;
} SeenRules;

static const Rule *recall(const SeenRules *seen, size_t slot, const Rule *rule) {
    const Rule *wider = seen->widest[slot];
    return wider && pattern_covers(&wider->pattern, &rule->pattern) &&
                   (!seen->same_hosts || pattern_covers(&rule->pattern, &wider->pattern))
               ? wider
               : NULL;
}

static size_t list_slots(const Rule *rule, size_t ret[2]) {
    ret[0] = rule->ports == PORTS_WEB ? 80 : rule->ports == PORTS_ONE ? rule->port : EVERY_PORT;
    ret[1] = 443;
    return rule->ports == PORTS_WEB ? 2 : 1;
}

static void remember(SeenRules *seen, const Rule *rule) {
    size_t slots[3] = {SOME_PORT};
    for (size_t i = 0, count = 1 + list_slots(rule, &slots[1]); i < count; i++)
        seen->widest[slots[i]] = recall(seen, slots[i], rule) ?: rule;
}

static const Rule *recall_with_port(const SeenRules *seen, size_t port, const Rule *rule) {
    return recall(seen, port, rule) ?: recall(seen, EVERY_PORT, rule);
}

static const Rule *recall_sharing_a_port(const SeenRules *seen, const Rule *rule) {
    size_t ports[2];
    const Rule *found = rule->ports == PORTS_ANY ? recall(seen, SOME_PORT, rule) : NULL;
    for (size_t i = 0, count = list_slots(rule, ports); i < count; i++)
        found = found ?: recall_with_port(seen, ports[i], rule);
    return found;
}

bool overlap_find(RuleList rules, const OverlapQuery *query, const Rule **first, const Rule **second) {
    _cleanup_(entries_free) Entries entries = {};
    if (!add_entries(&entries, rules, query->is_first, 0) ||
        !add_entries(&entries, rules, query->is_second, 1))
        return false;
    qsort(entries.items, entries.count, sizeof(Entry), compare_entries);

    _free_ SeenRules *seen = xcalloc(2, sizeof(SeenRules));
    seen[0].same_hosts = seen[1].same_hosts = query->same_hosts;
    FOR_EACH_OF(entry, entries.items, entries.count) {
        const Rule *other = recall_sharing_a_port(&seen[!entry->side], entry->rule);
        if (other) {
            *first = entry->side ? other : entry->rule;
            *second = entry->side ? entry->rule : other;
            return true;
        }
        remember(&seen[entry->side], entry->rule);
    }
    return false;
}

static bool permits_traffic(const Rule *rule) {
    return rule->action != ACTION_DENY && rule->ports != PORTS_NONE;
}

const Rule *overlap_find_uncovered(RuleList rules, RuleList limit) {
    _cleanup_(entries_free) Entries entries = {};
    if (!add_entries(&entries, rules, permits_traffic, 1))
        return NULL;
    add_entries(&entries, limit, permits_traffic, 0);
    qsort(entries.items, entries.count, sizeof(Entry), compare_entries);

    _free_ SeenRules *seen = NEW(SeenRules);
    const Rule *earliest = NULL;
    FOR_EACH_OF(entry, entries.items, entries.count) {
        const Rule *rule = entry->rule;
        if (entry->side == 0) {
            remember(seen, rule);
            continue;
        }
        size_t ports[2];
        for (size_t i = 0, count = list_slots(rule, ports); i < count; i++)
            if (!recall_with_port(seen, ports[i], rule) && (!earliest || rule->position < earliest->position))
                earliest = rule;
    }
    return earliest;
}
