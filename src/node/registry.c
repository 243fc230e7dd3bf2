#include "node/registry.h"

#include <search.h>

Sandbox *node_new_sandbox(Node *node, const char *id, SandboxSpec *spec, SandboxState state) {
    Sandbox *sandbox = sandbox_new(&node->host, id, spec, state);
    sandbox->node = node;
    return sandbox;
}

static int compare_ids(const void *a, const void *b) {
    return strcmp(sandbox_id(a), sandbox_id(b));
}

static int compare_names(const void *a, const void *b) {
    const SandboxSpec *one = &((const Sandbox *)a)->spec, *other = &((const Sandbox *)b)->spec;
    return strcmp(one->tenant, other->tenant) ?: strcmp(one->name, other->name);
}

/* Each API key has idempotency keys of its own. */
static int compare_idempotency_keys(const void *a, const void *b) {
    const SandboxSpec *one = &((const Sandbox *)a)->spec, *other = &((const Sandbox *)b)->spec;
    return strcmp(one->idempotency_key, other->idempotency_key) ?: strcmp(one->tenant, other->tenant) ?: strcmp(one->key, other->key);
}

static int compare_positions(const void *a, const void *b) {
    const SandboxSpec *one = &((const Sandbox *)a)->spec, *other = &((const Sandbox *)b)->spec;
    return strcmp(one->tenant, other->tenant) ?: strcmp(one->created, other->created) ?: compare_ids(a, b);
}

typedef struct {
    Sandbox position;
    Sandbox **next;
} NextSearch;

/* tfind() finds only what is equal. So this matches nothing, and notes each later sandbox on the way down the
 * tree. The last of those is the nearest. */
static int note_if_later(const void *search, const void *sandbox) {
    if (compare_positions(search, sandbox) >= 0)
        return 1;
    *((const NextSearch *)search)->next = (Sandbox *)sandbox;
    return -1;
}

Sandbox *node_next_after(const Node *node, const char *tenant, const char *created, Str id) {
    Sandbox *next = NULL;
    NextSearch search = {{.spec = {.tenant = (char *)tenant, .created = (char *)created}}, &next};
    STR_COPY(search.position.machine.id, str_head(id, MACHINE_ID_LENGTH));
    tfind(&search, &node->by_position, note_if_later);
    return next;
}

static Sandbox *with_id(const Node *node, Str id) {
    Sandbox wanted = {};
    Sandbox **found = STR_COPY(wanted.machine.id, id) ? tfind(&wanted, &node->by_id, compare_ids) : NULL;
    return found ? *found : NULL;
}

static Sandbox *with_name(const Node *node, const char *tenant, const char *name) {
    Sandbox **found = tfind(&(Sandbox){.spec = {.tenant = (char *)tenant, .name = (char *)name}},
                            &node->by_name, compare_names);
    return found ? *found : NULL;
}

Sandbox *node_lookup_repeat(const Node *node, const SandboxSpec *spec) {
    Sandbox **found = tfind(&(Sandbox){.spec = *spec}, &node->by_idempotency_key, compare_idempotency_keys);
    return found ? *found : NULL;
}

/* A sandbox that is being removed gives up its key to the new one. */
static void note_idempotency_key(Node *node, Sandbox *sandbox) {
    Sandbox **slot = tsearch(sandbox, &node->by_idempotency_key, compare_idempotency_keys);
    if (!slot)
        abort();
    if ((*slot)->remove_requested)
        *slot = sandbox;
}

void node_add(Node *node, Sandbox *sandbox) {
    Sandbox *next =
        node_next_after(node, sandbox->spec.tenant, sandbox->spec.created, str_from(sandbox_id(sandbox)));
    if (next)
        TAILQ_INSERT_BEFORE(next, sandbox, link);
    else
        TAILQ_INSERT_TAIL(&node->sandboxes, sandbox, link);
    if (!tsearch(sandbox, &node->by_position, compare_positions) ||
        !tsearch(sandbox, &node->by_id, compare_ids) ||
        (sandbox->spec.name && !tsearch(sandbox, &node->by_name, compare_names)))
        abort();
    if (*sandbox->spec.idempotency_key)
        note_idempotency_key(node, sandbox);

    accounts_update(&node->accounts, sandbox_ref(sandbox));
    sandbox->last_active = clock_wall();
    sandbox->next_checkpoint = after(sandbox->spec.checkpoint_every);
}

void node_drop(Node *node, Sandbox *sandbox) {
    TAILQ_REMOVE(&node->sandboxes, sandbox, link);
    accounts_forget(&node->accounts, sandbox);
    tdelete(sandbox, &node->by_position, compare_positions);
    tdelete(sandbox, &node->by_id, compare_ids);
    if (sandbox->spec.name && with_name(node, sandbox->spec.tenant, sandbox->spec.name) == sandbox)
        tdelete(sandbox, &node->by_name, compare_names);
    if (node_lookup_repeat(node, &sandbox->spec) == sandbox)
        tdelete(sandbox, &node->by_idempotency_key, compare_idempotency_keys);
    cond_broadcast(&node->changed);
    sandbox_unref(sandbox);
}

Sandbox *node_lookup(const Node *node, const char *tenant, const char *id_or_name) {
    Sandbox *sandbox = with_id(node, str_from(id_or_name));
    return sandbox && streq(sandbox->spec.tenant, tenant) ? sandbox : with_name(node, tenant, id_or_name);
}

int node_no_such_sandbox(const char *id_or_name, Error *err) {
    return fail(err, -ENOENT, "there is no sandbox \"%.100s\"; `airlock ls` lists them", id_or_name);
}

int node_find(Node *node, const char *tenant, const char *id_or_name, Sandbox **ret, Error *err) {
    Sandbox *sandbox = node_lookup(node, tenant, id_or_name);
    if (!sandbox)
        return node_no_such_sandbox(id_or_name, err);
    *ret = sandbox_ref(sandbox);
    return 0;
}

Sandbox *node_find_by_id(Node *node, Str id) {
    Sandbox *sandbox = with_id(node, id);
    return sandbox ? sandbox_ref(sandbox) : NULL;
}
