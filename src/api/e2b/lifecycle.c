/* Timeouts, pauses and forks. What E2B calls paused is suspended here. */
#include "sandbox/lifecycle.h"
#include "api/e2b/e2b.h"
#include "node/fork.h"
#include "sandbox/timeout.h"

#define FORK_TIMEOUT (15 * SEC)

static int resume(Sandbox *sandbox, bool with_memory, Error *err) {
    bool boots =
        (!with_memory || json_is_true(e2b_setting(sandbox, "boots"))) && sandbox->state != SANDBOX_PAUSED;
    int r = sandbox_perform(sandbox, sandbox_resume, &boots, err);
    TRY(r == -EEXIST ? 0 : r); /* someone else has resumed it meanwhile */
    TRY(e2b_store_setting(sandbox, "boots",
                          json_boolean(json_is_false(e2b_setting(sandbox, "autoPauseMemory"))), err));
    return sandbox_await_ready(sandbox, err);
}

int e2b_connect(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    usec_t timeout = TIMEOUT_ON_WAKING;
    int with_memory = true;
    json_t *description;
    TRY(e2b_check_fields(request->json, E2B_FIELDS("timeout", "memory"), err));
    TRY(json_extract(request->json, err, "{s?b}", "memory", &with_memory));
    TRY(e2b_take_timeout(request, &timeout, err));
    TRY(e2b_find_sandbox(request, &sandbox, err));
    bool was_paused = e2b_is_paused(sandbox);
    TRY(was_paused ? resume(sandbox, with_memory, err) : 0);

    usec_t end = clock_wall() + timeout, expires = sandbox->spec.expires;
    if ((was_paused && sandbox_has_timeout(sandbox)) || (expires && expires < end))
        TRY(sandbox_set_expiry(sandbox, end, err));
    TRY(e2b_describe_access(request, sandbox, &description, err));
    return respond(request, was_paused ? 201 : 200, description);
}

int e2b_set_timeout(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    usec_t timeout = 0;
    TRY(json_extract(request->json, err, "{so}", "timeout", &(json_t *){NULL}));
    TRY(e2b_take_timeout(request, &timeout, err));
    TRY(e2b_find_sandbox(request, &sandbox, err));
    return sandbox_set_expiry(sandbox, clock_wall() + timeout, err);
}

/* One operation, so that no resume comes between the two. */
static int suspend(Sandbox *sandbox, void *with_memory, Error *err) {
    if (sandbox->state == SANDBOX_SUSPENDED)
        return fail(err, -EEXIST, "the sandbox is paused already");
    TRY(sandbox_suspend(sandbox, NULL, err));
    return e2b_store_setting(sandbox, "boots", json_boolean(!*(int *)with_memory), err);
}

int e2b_pause(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    int with_memory = true;
    TRY(e2b_check_fields(request->json, E2B_FIELDS("memory"), err));
    TRY(json_extract(request->json, err, "{s?b}", "memory", &with_memory));
    TRY(e2b_find_sandbox(request, &sandbox, err));
    return sandbox_perform(sandbox, suspend, &with_memory, err);
}

static int describe_child(const Request *request, const char *id, usec_t timeout, json_t **ret, Error *err) {
    _sandbox_ Sandbox *child = NULL;
    TRY(node_find(request->node, request->caller.tenant, id, &child, err));
    TRY(sandbox_set_expiry(child, clock_wall() + timeout, err));
    return e2b_describe_access(request, child, ret, err);
}

int e2b_fork(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    json_auto_t *key_policy = caller_key_policy(&request->caller), *children = NULL, *results = json_array();
    usec_t timeout = FORK_TIMEOUT;
    json_int_t count = 1;
    TRY(e2b_check_fields(request->json, E2B_FIELDS("count", "timeout"), err));
    TRY(json_extract(request->json, err, "{s?I}", "count", &count));
    TRY(e2b_take_timeout(request, &timeout, err));
    TRY(fork_check_count(count, err));
    TRY(e2b_find_sandbox(request, &sandbox, err));
    const ForkRequest fork = {json_text(request->caller.key, "id"), key_policy, NULL, (size_t)count};
    TRY(e2b_advise(sandbox_fork(sandbox, &fork, &children, err),
                   "set its network anew, or " E2B_GET_ADMIN_KEY, err));
    for (size_t i = 0; i < json_array_size(children); i++) {
        json_t *description;
        TRY(describe_child(request, json_text(json_array_get(children, i), "id"), timeout, &description,
                           err));
        json_array_append_new(results, json_pack("{so}", "sandbox", description));
    }
    return respond(request, 201, TAKE(results));
}
