#include "service/lifecycle.h"

#include "node/fork.h"
#include "sandbox/checkpoints.h"
#include "sandbox/lifecycle.h"
#include "service/local/lookup.h"
#include "store/checkpoints.h"
#include "vmm/platform.h"

static int perform(const Caller *caller, const char *id, SandboxOperation operation, void *argument,
                   Sandbox **sandbox, Error *err) {
    TRY(lookup_sandbox(caller, MAY_USE, id, sandbox, err));
    return sandbox_perform(*sandbox, operation, argument, err);
}

static int describe(const Sandbox *sandbox, json_t **description) {
    if (description)
        *description = sandbox_describe(sandbox);
    return 0;
}

int service_pause(const Caller *caller, const char *id, json_t **description, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    TRY(perform(caller, id, sandbox_pause, NULL, &sandbox, err));
    return describe(sandbox, description);
}

/* One operation, so that no resume comes between its steps. */
static int suspend_and_annotate(Sandbox *sandbox, void *argument, Error *err) {
    const SuspendOptions *options = argument;
    if (options->fails_if_suspended && sandbox->state == SANDBOX_SUSPENDED)
        return fail(err, -EEXIST, "the sandbox is paused already");
    if (sandbox->spec.is_moving) { /* or it would be woken to finish the move */
        sandbox->spec.is_moving = false;
        TRY(sandbox_store_spec(sandbox, err));
    }
    TRY(sandbox_suspend(sandbox, NULL, err));
    return sandbox_annotate(sandbox, options->annotations, err);
}

int service_suspend(const Caller *caller, const char *id, SuspendOptions options, json_t **description,
                    Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    TRY(perform(caller, id, suspend_and_annotate, &options, &sandbox, err));
    if (!description)
        return 0;

    *description = sandbox_describe(sandbox);
    json_auto_t *platform = json_incref(sandbox->spec.platform);
    Error why;
    if (platform_check_now(platform, caller_node(caller)->driver, &why) == ERR_INCOMPATIBLE)
        json_object_set_new(*description, "warnings",
                            json_pack("[s+]", why.message, ", so it can be resumed only with --boot"));
    return 0;
}

int service_resume(const Caller *caller, const char *id, ResumeOptions options, json_t **description,
                   Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    int r = perform(caller, id, sandbox_resume, &options.boot, &sandbox, err);
    TRY(r == -EEXIST && options.may_be_running ? 0 : r);
    TRY(sandbox_annotate(sandbox, options.annotations, err));
    TRY(sandbox_await_ready(sandbox, err));
    return describe(sandbox, description);
}

int service_take_checkpoint(const Caller *caller, const char *id, json_t **checkpoint, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    json_auto_t *description = NULL;
    TRY(perform(caller, id, sandbox_checkpoint, &description, &sandbox, err));
    *checkpoint = TAKE(description);
    return 0;
}

int service_list_checkpoints(const Caller *caller, const char *id, json_t **ret, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    TRY(lookup_sandbox(caller, MAY_READ, id, &sandbox, err));
    return checkpoints_list(&sandbox->folder, ret, err);
}

int service_remove_checkpoint(const Caller *caller, const char *id, const char *checkpoint, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    return perform(caller, id, sandbox_remove_checkpoint, (void *)checkpoint, &sandbox, err);
}

int service_roll_back(const Caller *caller, const char *id, const char *checkpoint, bool boot,
                      json_t **description, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    TRY(perform(caller, id, sandbox_roll_back, &(Rollback){checkpoint, boot}, &sandbox, err));
    TRY(sandbox_await_ready(sandbox, err));
    return describe(sandbox, description);
}

int service_fork(const Caller *caller, const char *id, const char *checkpoint, json_int_t count,
                 json_t **children, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    TRY(fork_check_count(count, err));
    TRY(lookup_sandbox(caller, MAY_USE, id, &sandbox, err));
    json_auto_t *key_policy = caller_key_policy(caller);
    return sandbox_fork(
        sandbox, &(ForkRequest){caller_key_id(caller), key_policy, checkpoint, (size_t)count, caller->ticket},
        children, err);
}
