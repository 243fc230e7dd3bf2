#include "sandbox/timeout.h"

#include "sandbox/lifecycle.h"

#define RETRY_TIME (1 * MINUTE)

bool sandbox_has_timeout(const Sandbox *sandbox) {
    return json_object_get(sandbox->spec.json, "on_timeout");
}

static bool suspends(const Sandbox *sandbox) {
    return streq(json_text(sandbox->spec.json, "on_timeout"), "suspend");
}

usec_t timeout_due(const Sandbox *sandbox) {
    usec_t expires = sandbox->spec.expires, now = clock_wall();
    bool counts = sandbox_is_live(sandbox) || (sandbox->state == SANDBOX_FAILED && !suspends(sandbox));
    return !sandbox_has_timeout(sandbox) || !counts ? NEVER : expires > now ? after(expires - now) : 0;
}

int timeout_step(Sandbox *sandbox, void *unused, Error *err) {
    if (!suspends(sandbox)) {
        error_format(&sandbox->reason, "its timeout ran out");
        sandbox_request_removal(sandbox);
        return 0;
    }
    int r = sandbox_suspend(sandbox, NULL, err);
    if (r < 0 && r != -ECANCELED)
        sandbox_set_expiry(sandbox, clock_wall() + RETRY_TIME, NULL);
    return r;
}
