/* Pausing, suspending, checkpoints and forks. */
#include "sandbox/lifecycle.h"
#include "api/pagination.h"
#include "api/v1/v1.h"
#include "node/fork.h"
#include "sandbox/checkpoints.h"
#include "store/checkpoints.h"
#include "vmm/platform.h"

static int perform(Request *request, SandboxOperation work, void *argument, Sandbox **sandbox, Error *err) {
    TRY(request_sandbox(request, sandbox, err));
    return sandbox_perform(*sandbox, work, argument, err);
}

int v1_pause(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    TRY(json_extract(request->json, err, "{!}"));
    TRY(perform(request, sandbox_pause, NULL, &sandbox, err));
    return respond(request, 200, sandbox_describe(sandbox));
}

int v1_suspend(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    TRY(json_extract(request->json, err, "{!}"));
    TRY(perform(request, sandbox_suspend, NULL, &sandbox, err));
    json_t *description = sandbox_describe(sandbox);
    json_auto_t *platform = json_incref(json_object_get(sandbox->spec.json, "platform"));
    Error why;
    if (platform_check_now(platform, request->node->driver, &why) == ERR_INCOMPATIBLE)
        json_object_set_new(description, "warnings",
                            json_pack("[s+]", why.message, ", so it can be resumed only with --boot"));
    return respond(request, 200, description);
}

/* Unless someone has stopped it again already, the answer waits until it can take a command. */
static int respond_when_ready(Request *request, Sandbox *sandbox, Error *err) {
    TRY(sandbox_await_ready(sandbox, err));
    return respond(request, 200, sandbox_describe(sandbox));
}

int v1_resume(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    int boot = false;
    TRY(json_extract(request->json, err, "{s?b !}", "boot", &boot));
    TRY(perform(request, sandbox_resume, &(bool){boot}, &sandbox, err));
    return respond_when_ready(request, sandbox, err);
}

int v1_take_checkpoint(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    json_auto_t *checkpoint = NULL;
    TRY(json_extract(request->json, err, "{!}"));
    TRY(perform(request, sandbox_checkpoint, &checkpoint, &sandbox, err));
    return respond(request, 201, TAKE(checkpoint));
}

int v1_list_checkpoints(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    json_t *list;
    TRY(request_sandbox(request, &sandbox, err));
    TRY(checkpoints_list(&sandbox->folder, &list, err));
    return respond_page(request, "checkpoints", list, "id", "id", err);
}

int v1_remove_checkpoint(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    return perform(request, sandbox_remove_checkpoint, request->parameters.items[1], &sandbox, err);
}

int v1_roll_back(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    const char *checkpoint = NULL;
    int boot = false;
    TRY(json_extract(request->json, err, "{s?s, s?b !}", "checkpoint", &checkpoint, "boot", &boot));
    TRY(perform(request, sandbox_roll_back, &(Rollback){checkpoint, boot}, &sandbox, err));
    return respond_when_ready(request, sandbox, err);
}

int v1_fork(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    const char *checkpoint = NULL;
    json_int_t count = 1;
    json_t *children;
    TRY(json_extract(request->json, err, "{s?I, s?s !}", "count", &count, "checkpoint", &checkpoint));
    TRY(fork_check_count(count, err));
    TRY(request_sandbox(request, &sandbox, err));
    json_auto_t *key_policy = caller_key_policy(&request->caller);
    const ForkRequest fork = {json_text(request->caller.key, "id"), key_policy, checkpoint, (size_t)count};
    TRY(sandbox_fork(sandbox, &fork, &children, err));
    return respond(request, 201, json_pack("{so}", "sandboxes", children));
}
