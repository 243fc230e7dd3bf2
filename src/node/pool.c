#include "node/pool.h"

#include "base/alloc.h"
#include "base/log.h"
#include "node/admission.h"
#include "node/create_history.h"
#include "sandbox/start.h"
#include "sandbox/vm_control.h"

/* So that a refill does not compete with the first command of the sandbox that caused it. */
#define SETTLE_TIME (150 * MSEC)
#define RETRY_TIME (1 * MINUTE)

enum {
    MAX_FOLLOWED = 64 /* pools that follow demand */
};

typedef struct TemplatePool {
    Node *node;
    PoolConfig wanted;
    VmSize size; /* these two are for a pool that follows demand */
    CreateHistory history;
    usec_t next_try;
    bool has_logged_error;
    LIST_ENTRY(TemplatePool) link;
} TemplatePool;

static bool is_same_size(const VmSize *a, const VmSize *b) {
    return a->cpus == b->cpus && a->memory == b->memory && a->disk == b->disk;
}

static bool is_alike(const SandboxSpec *a, const SandboxSpec *b) {
    return streq(a->template_digest, b->template_digest) && is_same_size(&a->size, &b->size);
}

/* A VMM's limit on the size of its files cannot be raised once it runs. */
static bool can_hold(const Sandbox *spare, uint64_t volume) {
    return volume <= MAX(spare->machine.largest_volume, spare->spec.size.disk);
}

static uint64_t largest_volume(const TemplatePool *kept) {
    return account_of(&kept->node->accounts, kept->wanted.tenant)->largest_volume;
}

static TemplatePool *add_pool(Node *node, const PoolConfig *wanted) {
    TemplatePool *kept = NEW(TemplatePool);
    *kept = (TemplatePool){node, *wanted};
    LIST_INSERT_HEAD(&node->pools, kept, link);
    return kept;
}

static void note_create(Node *node, const SandboxSpec *spec) {
    PoolConfig wanted = {};
    TemplatePool *kept;
    size_t count = 0;
    if (!STR_COPY(wanted.tenant, str_from(spec->tenant)) ||
        !STR_COPY(wanted.template, str_from(spec->template)))
        return;
    LIST_FOREACH(kept, &node->pools, link) {
        if (streq(kept->wanted.tenant, wanted.tenant) && streq(kept->wanted.template, wanted.template) &&
            is_same_size(&kept->size, &spec->size))
            break;
        count++;
    }
    if (!kept && count == MAX_FOLLOWED)
        return;
    kept = kept ?: add_pool(node, &wanted);
    kept->size = spec->size;
    create_history_note(&kept->history, clock_now());
}

Sandbox *pool_take(Node *node, const SandboxSpec *spec) {
    /* These do not start from their template. */
    if (spec->is_builder || *spec->parent)
        return NULL;
    if (node->config->pool_follows_demand)
        note_create(node, spec);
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

static size_t count_spares(const TemplatePool *kept) {
    size_t count = 0;
    const Sandbox *spare;
    TAILQ_FOREACH(spare, &kept->node->spares, link)
        count += spare->pool == &kept->wanted && !spare->vmm_is_lost;
    return count;
}

json_t *pool_describe(const Node *node) {
    json_auto_t *by_name = json_object();
    json_t *pools = json_array();
    const TemplatePool *kept;
    LIST_FOREACH(kept, &node->pools, link) {
        _free_ char *name = xasprintf("%s/%s", kept->wanted.tenant, kept->wanted.template);
        json_t *pool = json_object_get(by_name, name);
        if (!pool) {
            pool = json_pack("{ss, ss}", "template", kept->wanted.template, "tenant", kept->wanted.tenant);
            json_object_set(by_name, name, pool);
            json_array_append_new(pools, pool);
        }
        uint64_t ready = json_u64(pool, "ready") + count_spares(kept);
        json_object_set_new(pool, "ready", json_integer((json_int_t)ready));
    }
    return pools;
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

/* Takes out a spare that is broken, out of date, in the way or no longer needed. `model` is zeroed if the
 * template is gone. */
static Sandbox *take_unwanted(const TemplatePool *kept, const SandboxSpec *model) {
    Sandbox *spare;
    TAILQ_FOREACH(spare, &kept->node->spares, link) {
        if (spare->pool == &kept->wanted &&
            (spare->vmm_is_lost || count_spares(kept) > kept->wanted.count || !model->template ||
             !is_alike(&spare->spec, model) || !can_hold(spare, largest_volume(kept)) ||
             !admission_for_spares(kept->node, &model->size, 0))) {
            TAILQ_REMOVE(&kept->node->spares, spare, link);
            return spare;
        }
    }
    return NULL;
}

static int add_spare(const TemplatePool *kept, SandboxSpec *model, Error *err) {
    Sandbox *spare = node_new_sandbox(kept->node, NULL, model, SANDBOX_STARTING);
    spare->pool = &kept->wanted;
    spare->machine.largest_volume = largest_volume(kept);
    int r = sandbox_start_as_spare(spare, err);
    if (r < 0) {
        discard(spare);
        return r;
    }
    TAILQ_INSERT_TAIL(&kept->node->spares, spare, link);
    return 0;
}

/* A template's own processes would run in a spare long before anyone has asked for them. So only config.yaml
 * can ask for spares of such a template. */
static void follow_demand(TemplatePool *kept, const Template *template, SandboxSpec *model) {
    bool is_quiet =
        model->template && !template_is_saved(template) && !json_object_get(template->settings, "start");
    kept->wanted.count = is_quiet ? create_history_spares(&kept->history, clock_now()) : 0;
    model->size = kept->size;
}

/* Adds or removes one. Returns 1 if it did. */
static int adjust(TemplatePool *kept, Error *err) {
    const PoolConfig *pool = &kept->wanted;
    Node *node = kept->node;
    _template_ Template template = TEMPLATE_CLOSED;
    _spec_ SandboxSpec model = {};
    json_auto_t *defaults = json_object();
    int r = template_open(pool->tenant, pool->template, &template, err);
    if (r >= 0)
        r = spec_from_request(defaults, &template, pool->tenant, node->driver, &model, err);
    if (node->config->pool_follows_demand) {
        follow_demand(kept, &template, &model);
        r = r == -ENOENT ? 0 : r;
    }

    Sandbox *unwanted = take_unwanted(kept, &model);
    if (unwanted) {
        discard(unwanted);
        return 1;
    }
    TRY(r);
    if (count_spares(kept) >= pool->count || clock_now() < kept->next_try ||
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
        log_line("cannot fill the pool of \"%s\": %s", kept->wanted.template, err.message);
        kept->has_logged_error = true;
    }
    usec_t now = clock_now();
    return r > 0 ? 0
                 : MIN(kept->next_try > now ? kept->next_try : NEVER,
                       create_history_next_change(&kept->history, now));
}

static void remove_pool(TemplatePool *kept) {
    LIST_REMOVE(kept, link);
    free(kept);
}

/* Returns when to look again. A create may add a pool meanwhile, which has no work until its second create.
 */
static usec_t adjust_all(Node *node) {
    usec_t due = NEVER;
    for (TemplatePool *kept = LIST_FIRST(&node->pools), *next; kept; kept = next) {
        usec_t own = adjust_and_report(kept);
        due = MIN(due, own);
        next = LIST_NEXT(kept, link);
        if (node->config->pool_follows_demand && own == NEVER && count_spares(kept) == 0)
            remove_pool(kept);
    }
    return due;
}

void pool_keep(void *argument) {
    Node *node = argument;
    const Config *config = node->config;
    FOR_EACH_OF(wanted, config->pools, config->n_pools)
        add_pool(node, wanted);
    while ((config->n_pools > 0 || config->pool_follows_demand) && fiber_sleep(SETTLE_TIME) == 0)
        cond_wait(&node->changed, adjust_all(node));

    for (Sandbox *spare; (spare = TAILQ_FIRST(&node->spares));) {
        TAILQ_REMOVE(&node->spares, spare, link);
        discard(spare);
    }
    for (TemplatePool *kept = LIST_FIRST(&node->pools), *next; kept; kept = next) {
        next = LIST_NEXT(kept, link);
        remove_pool(kept);
    }
}
