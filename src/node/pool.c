#include "node/pool.h"

#include "base/alloc.h"
#include "base/log.h"
#include "node/admission.h"
#include "sandbox/start.h"
#include "sandbox/vm_control.h"

/* So that a refill does not compete with the first command of the sandbox that caused it. */
#define SETTLE_TIME (150 * MSEC)
#define RETRY_TIME (1 * MINUTE)

typedef struct {
    Node *node;
    const PoolConfig *pool;
    usec_t next_try;
    bool has_logged_error;
} TemplatePool;

static bool is_alike(const SandboxSpec *a, const SandboxSpec *b) {
    return streq(a->template_digest, b->template_digest) && a->size.cpus == b->size.cpus &&
           a->size.memory == b->size.memory && a->size.disk == b->size.disk;
}

/* A VMM's limit on the size of its files cannot be raised once it runs. */
static bool can_hold(const Sandbox *spare, uint64_t volume) {
    return volume <= MAX(spare->machine.largest_volume, spare->spec.size.disk);
}

static uint64_t largest_volume(const TemplatePool *kept) {
    return account_of(&kept->node->accounts, kept->pool->tenant)->largest_volume;
}

Sandbox *pool_take(Node *node, const SandboxSpec *spec) {
    /* These do not start from their template. */
    if (spec->is_builder || *spec->parent)
        return NULL;
    Sandbox *spare;
    TAILQ_FOREACH(spare, &node->spares, link) {
        if (!spare->vmm_is_lost && is_alike(&spare->spec, spec) && streq(spare->spec.tenant, spec->tenant) &&
            can_hold(spare, volume_mounts_largest(&spec->volumes))) {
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
        count += spare->pool == pool && !spare->vmm_is_lost;
    return count;
}

static void discard(Sandbox *spare) {
    Error err;
    sandbox_detach(spare);
    channel_stop(&spare->machine.channel, "the spare has been removed");
    if ((spare->has_jail && machine_remove_jail(sandbox_id(spare), &err) < 0) ||
        folder_remove(&spare->folder, &err) < 0)
        log_line("cannot remove the spare sandbox %s: %s", sandbox_id(spare), err.message);
    sandbox_unref(spare);
}

/* Takes out a spare that is broken, out of date or in the way. `model` is zeroed if the template is gone. */
static Sandbox *take_unwanted(const TemplatePool *kept, const SandboxSpec *model) {
    Sandbox *spare;
    TAILQ_FOREACH(spare, &kept->node->spares, link) {
        if (spare->pool == kept->pool &&
            (spare->vmm_is_lost || !model->template || !is_alike(&spare->spec, model) ||
             !can_hold(spare, largest_volume(kept)) || !admission_for_spares(kept->node, &model->size, 0))) {
            TAILQ_REMOVE(&kept->node->spares, spare, link);
            return spare;
        }
    }
    return NULL;
}

static int add_spare(const TemplatePool *kept, SandboxSpec *model, Error *err) {
    Sandbox *spare = node_new_sandbox(kept->node, NULL, model, SANDBOX_STARTING);
    spare->pool = kept->pool;
    spare->machine.largest_volume = largest_volume(kept);
    int r = sandbox_start_as_spare(spare, err);
    if (r < 0) {
        discard(spare);
        return r;
    }
    TAILQ_INSERT_TAIL(&kept->node->spares, spare, link);
    return 0;
}

/* Adds or removes one. Returns 1 if it did. */
static int adjust(TemplatePool *kept, Error *err) {
    const PoolConfig *pool = kept->pool;
    Node *node = kept->node;
    _template_ Template template = TEMPLATE_CLOSED;
    _spec_ SandboxSpec model = {};
    json_auto_t *defaults = json_object();
    int r = template_open(pool->tenant, pool->template, &template, err);
    if (r >= 0)
        r = spec_from_request(defaults, &template, pool->tenant, node->driver, &model, err);

    Sandbox *unwanted = take_unwanted(kept, &model);
    if (unwanted) {
        discard(unwanted);
        return 1;
    }
    TRY(r);
    if (pool_count(node, pool) >= pool->count || clock_now() < kept->next_try ||
        !admission_for_spares(node, &model.size, 1))
        return 0;
    r = add_spare(kept, &model, err);
    kept->next_try = r < 0 ? after(RETRY_TIME) : 0;
    kept->has_logged_error &= r < 0;
    return r < 0 ? r : 1;
}

/* Returns when it should be looked at again, if nothing changes before then. */
static usec_t adjust_and_report(TemplatePool *kept) {
    Error err = {};
    int r = adjust(kept, &err);
    if (r < 0 && r != -ECANCELED && !kept->has_logged_error) {
        log_line("cannot fill the pool of \"%s\": %s", kept->pool->template, err.message);
        kept->has_logged_error = true;
    }
    return r > 0 ? 0 : kept->next_try > clock_now() ? kept->next_try : NEVER;
}

void pool_keep(void *argument) {
    Node *node = argument;
    const Config *config = node->config;
    _free_ TemplatePool *pools = xcalloc(config->n_pools, sizeof(TemplatePool));
    for (size_t i = 0; i < config->n_pools; i++)
        pools[i] = (TemplatePool){node, &config->pools[i]};

    while (config->n_pools > 0 && fiber_sleep(SETTLE_TIME) == 0) {
        usec_t due = NEVER;
        FOR_EACH_OF(kept, pools, config->n_pools) {
            usec_t next = adjust_and_report(kept);
            due = MIN(due, next);
        }
        cond_wait(&node->changed, due);
    }
    for (Sandbox *spare; (spare = TAILQ_FIRST(&node->spares));) {
        TAILQ_REMOVE(&node->spares, spare, link);
        discard(spare);
    }
}
