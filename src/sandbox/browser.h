/* The browser in a sandbox. All CDP is spoken by `airlock-browser` in the guest, from templates/browser. */
#pragma once

#include "sandbox/sandbox.h"

enum {
    BROWSER_PORT = 9222
};

/* By a variable, which whatever is made from the template inherits. */
bool browser_is_present(const SandboxSpec *spec);
int browser_require(const Sandbox *sandbox, Error *err);

/* Wakes the sandbox, and appends an action's output. `arguments` is an object of plain values, or NULL. */
int browser_ask(Sandbox *sandbox, const char *action, const json_t *arguments, size_t limit, Buf *out,
                Error *err);

/* Appends what begins as a PNG does. */
int browser_screenshot(Sandbox *sandbox, const json_t *arguments, size_t limit, Buf *png, Error *err);

/* Appends the path of its WebSocket on BROWSER_PORT, once that listens. */
int browser_endpoint(Sandbox *sandbox, Buf *path, Error *err);
