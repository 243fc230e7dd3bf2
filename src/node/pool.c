#include "node/pool.h"

#include "base/alloc.h"
#include "base/log.h"
#include "node/admission.h"
#include "node/node.h"
#include "sandbox/start.h"
#include "sandbox/vm_control.h"

/* So that a refill does not compete with the first command of the sandbox that caused it. */
#define SETTLE_TIME (150 * MSEC)
#define RETRY_TIME (1 * MINUTE)

typedef struct {
    Node *node;
    const PoolConfig *pool;
    usec_t next_try;
    bool has_complained;
} Shelf;

static bool is_alike(const SandboxSpec *a, const SandboxSpec *b) {
    return streq(json_text(a->json, "template_digest"), json_text(b->json, "template_digest")) &&
           a->size.cpus == b->size.cpus && a->size.memory == b->size.memory && a->size.disk == b->size.disk;
}

Sandbox *pool_take(Node *node, const SandboxSpec *spec) {
    /* These do not start from their template. */
    if (spec->is_builder || json_object_get(spec->json, "parent"))
        return NULL;
    Sandbox *spare;
    TAILQ_FOREACH(spare, &node->spares, link) {
        if (!spare->ended && is_alike(&spare->spec, spec) && streq(spare->spec.tenant, spec->tenant)) {
            TAILQ_REMOVE(&node->spares, spare, link);
            return spare;
        }
    }
    return NULL;
}

size_t pool_count(const Node *node, const PoolConfig *pool) {
    size_t count = 0;
    const Sandbox *spare;
    TAILQ_FOREACH(spare, &node->spares, link)
        count += spare->pool == pool && !spare->ended;
    return count;
}

static void discard(Sandbox *spare) {
    Error err;
    sandbox_let_go(spare);
    channel_stop(&spare->machine.channel, "the spare has been removed");
    if ((spare->has_jail && jail_dismantle(sandbox_id(spare), &err) < 0) ||
        folder_remove(&spare->folder, &err) < 0)
        log_line("cannot remove the spare sandbox %s: %s", sandbox_id(spare), err.message);
    sandbox_unref(spare);
}

/* `model` is empty if the template has gone. */
static Sandbox *take_unwanted(const Shelf *shelf, const SandboxSpec *model) {
    Sandbox *spare;
    TAILQ_FOREACH(spare, &shelf->node->spares, link) {
        if (spare->pool == shelf->pool && (spare->ended || !is_alike(&spare->spec, model) ||
                                           !admission_for_spares(shelf->node, &model->size, 0))) {
            TAILQ_REMOVE(&shelf->node->spares, spare, link);
            return spare;
        }
    }
    return NULL;
}

static int add_spare(const Shelf *shelf, SandboxSpec *model, Error *err) {
    Sandbox *spare = sandbox_new(shelf->node, NULL, model);
    spare->pool = shelf->pool;
    int r = sandbox_start_as_spare(spare, err);
    if (r < 0) {
        discard(spare);
        return r;
    }
    TAILQ_INSERT_TAIL(&shelf->node->spares, spare, link);
    return 0;
}

/* Adds or removes one. Returns 1 if it did. */
static int tend(Shelf *shelf, Error *err) {
    const PoolConfig *pool = shelf->pool;
    Node *node = shelf->node;
    _template_ Template template = TEMPLATE_CLOSED;
    _spec_ SandboxSpec model = {};
    json_auto_t *defaults = json_object();
    int r = template_open(pool->tenant, pool->template, &template, err);
    if (r >= 0)
        r = spec_from_request(defaults, &template, pool->tenant, node->driver, &model, err);

    Sandbox *unwanted = take_unwanted(shelf, &model);
    if (unwanted) {
        discard(unwanted);
        return 1;
    }
    TRY(r);
    if (pool_count(node, pool) >= pool->count || clock_now() < shelf->next_try ||
        !admission_for_spares(node, &model.size, 1))
        return 0;
    r = add_spare(shelf, &model, err);
    shelf->next_try = r < 0 ? after(RETRY_TIME) : 0;
    shelf->has_complained &= r < 0;
    return r < 0 ? r : 1;
}

/* Returns when it should be looked at again, if nothing changes before then. */
static usec_t tend_and_report(Shelf *shelf) {
    Error err = {};
    int r = tend(shelf, &err);
    if (r < 0 && r != -ECANCELED && !shelf->has_complained) {
        log_line("cannot keep \"%s\" ready: %s", shelf->pool->template, err.message);
        shelf->has_complained = true;
    }
    return r > 0 ? 0 : shelf->next_try > clock_now() ? shelf->next_try : NEVER;
}

void pool_keep(void *argument) {
    Node *node = argument;
    const Config *config = node->config;
    _free_ Shelf *shelves = xcalloc(config->n_pools, sizeof(Shelf));
    for (size_t i = 0; i < config->n_pools; i++)
        shelves[i] = (Shelf){node, &config->pools[i]};

    while (config->n_pools > 0 && fiber_sleep(SETTLE_TIME) == 0) {
        usec_t due = NEVER;
        FOR_EACH_OF(shelf, shelves, config->n_pools) {
            usec_t next = tend_and_report(shelf);
            due = MIN(due, next);
        }
        cond_wait(&node->changed, due);
    }
    for (Sandbox *spare; (spare = TAILQ_FIRST(&node->spares));) {
        TAILQ_REMOVE(&node->spares, spare, link);
        discard(spare);
    }
}
