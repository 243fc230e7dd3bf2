#include "node/fork.h"

#include "base/fd.h"
#include "node/admission.h"
#include "sandbox/approvals.h"
#include "sandbox/owner.h"
#include "sandbox/saves.h"
#include "store/sandboxes.h"
#include "vmm/platform.h"

typedef struct {
    const char *checkpoint;
    Folder origin;
    usec_t pause;
    Sandbox *children[MAX_FORKS];
    size_t count;
} Brood;

static void brood_free(Brood *brood) {
    while (brood->count > 0)
        sandbox_unref(brood->children[--brood->count]);
    draft_discard(&brood->origin);
}

static int copy_live(Sandbox *parent, Brood *brood, Error *err) {
    _capture_ Capture capture = CAPTURE_CLOSED;
    int r = platform_check_now(json_object_get(parent->spec.json, "platform"), parent->node->driver, err);
    if (r == ERR_INCOMPATIBLE) {
        Error why = *err;
        return fail(err, r, "the sandbox cannot be forked: %.400s; suspend it, and resume it with --boot",
                    why.message);
    }
    TRY(r);
    TRY(capture_take(parent, 0, &brood->origin, &capture, err));
    brood->pause = capture.pause;
    TRY(part_copy(&brood->origin, PART_STATE, capture.parts[SAVE_STATE], err));
    return part_copy(&brood->origin, PART_MEMORY, capture.parts[SAVE_MEMORY], err);
}

static int copy_saved(const Sandbox *parent, Brood *brood, Error *err) {
    _save_ Save save = SAVE_CLOSED;
    TRY(sandbox_open_save(parent, brood->checkpoint, &save, err));
    return sandbox_stage(parent, &save, false, &brood->origin, err);
}

/* From here on the children need nothing of the parent's. */
static int make_origin(Sandbox *parent, void *argument, Error *err) {
    Brood *brood = argument;
    if (!brood->checkpoint && parent->state == SANDBOX_FAILED)
        return sandbox_has_failed(parent, err);
    TRY(!brood->checkpoint && sandbox_is_live(parent) ? copy_live(parent, brood, err)
                                                      : copy_saved(parent, brood, err));
    _close_ int spent = TRY(store_open_spending(&parent->folder, err));
    TRY(part_link(&brood->origin, PART_SPENT, spent, err));
    _close_ int cookies = TRY(part_open(&parent->folder, PART_COOKIES, err));
    TRY(part_copy(&brood->origin, PART_COOKIES, layers_of(cookies), err));
    return sandbox_share_parts(parent, &brood->origin, err);
}

/* What an admin granted was granted to that one sandbox. */
static int check_ceiling(const Sandbox *parent, const json_t *key_policy, Error *err) {
    if (key_policy && !json_equal(key_policy, json_object_get(spec_terms(&parent->spec), "ceiling")))
        return fail(
            err, -EACCES,
            "an admin has changed this sandbox's policy, which its forks would inherit; ask an admin to fork "
            "it, or set a policy of your own first");
    return 0;
}

static int raise_children(Sandbox *parent, Brood *brood, const ForkRequest *request, Error *err) {
    json_auto_t *ids = json_array();
    for (; brood->count < request->count; brood->count++) {
        _spec_ SandboxSpec spec = {};
        Sandbox **child = &brood->children[brood->count];
        TRY(check_ceiling(parent, request->key_policy, err)); /* again, as each create yields */
        TRY(spec_inherit(&parent->spec, sandbox_id(parent), &spec, err));
        TRY(approvals_note_fork(spec.json, request->key, err));
        TRY(node_create(parent->node, &spec, child, err));
        (*child)->origin = brood->origin;
        sandbox_audit(*child, "fork",
                      json_pack("{ss, ss*}", "parent", sandbox_id(parent), "checkpoint", brood->checkpoint),
                      NULL);
        json_array_append_new(ids, json_string(sandbox_id(*child)));
    }
    sandbox_audit(parent, "fork",
                  json_pack("{sO, ss*, sf}", "children", ids, "checkpoint", brood->checkpoint,
                            "paused_seconds", (double)brood->pause / SEC),
                  NULL);
    for (size_t i = 0; i < brood->count; i++)
        TRY(sandbox_await_start(brood->children[i], err));
    return 0;
}

int fork_check_count(json_int_t count, Error *err) {
    if (count < 1 || count > MAX_FORKS)
        return fail(err, -EINVAL, "that number of forks is out of range; give 1 to %d", MAX_FORKS);
    return 0;
}

int sandbox_fork(Sandbox *parent, const ForkRequest *request, json_t **ret, Error *err) {
    _cleanup_(brood_free) Brood brood = {.checkpoint = request->checkpoint};
    TRY(check_ceiling(parent, request->key_policy, err));
    TRY(admission_check(parent->node, &parent->spec, request->count, err));
    TRY(draft_new(&brood.origin, err));
    TRY(sandbox_perform(parent, make_origin, &brood, err));

    int r = raise_children(parent, &brood, request, err);
    if (r < 0) {
        for (size_t i = 0; i < brood.count; i++)
            sandbox_request_removal(brood.children[i]);
        for (size_t i = 0; i < brood.count; i++)
            sandbox_remove(brood.children[i], NULL);
        return r;
    }
    *ret = json_array();
    for (size_t i = 0; i < brood.count; i++)
        json_array_append_new(*ret, sandbox_describe(brood.children[i]));
    return 0;
}
