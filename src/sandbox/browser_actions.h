/* Driving the browser in a sandbox. The server speaks no CDP: each action runs `airlock-browser`, from
 * templates/browser, in the guest. Its output is untrusted. All but browser_require() yield. */
#pragma once

#include "sandbox/sandbox.h"

enum {
    BROWSER_PORT = 9222
};

/* Fails unless the sandbox has a browser. */
int browser_require(const Sandbox *sandbox, Error *err);
int browser_is_missing(Error *err);

/* Wakes the sandbox, and appends an action's output. `arguments` is an object of plain values, or NULL. */
int browser_ask(Sandbox *sandbox, const char *action, const json_t *arguments, size_t limit, Buf *out,
                Error *err);

/* Appends the image. Only its PNG signature is checked. */
int browser_screenshot(Sandbox *sandbox, const json_t *arguments, size_t limit, Buf *png, Error *err);

/* Waits until the browser listens on BROWSER_PORT, and appends the path of its WebSocket. */
int browser_endpoint(Sandbox *sandbox, Buf *path, Error *err);
