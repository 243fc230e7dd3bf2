#include "service/guest.h"

#include "base/alloc.h"
#include "sandbox/browser_actions.h"
#include "sandbox/command.h"
#include "sandbox/lifecycle.h"
#include "service/lookup.h"

/* NOLINTNEXTLINE(readability-redundant-casting): gcc warns if two enums are compared */
static_assert((int)GUEST_BROWSER_PORT == (int)BROWSER_PORT, "the same port");

struct GuestHandle {
    Sandbox *sandbox;
    Role role;
    bool may_wake, may_run_commands;
};

static int find_for_token(const Caller *caller, const char *id, Sandbox **ret, Error *err) {
    *ret = streq(id, caller->token.sandbox) ? node_find_by_id(caller_node(caller), str_from(id)) : NULL;
    return *ret ? 0 : node_no_such_sandbox(id, err);
}

static int open_guest(const Caller *caller, const char *id, GuestFlags flags, GuestHandle *guest,
                      Error *err) {
    bool has_token = caller->token.sandbox[0], observes = flags & GUEST_OBSERVE;
    *guest = (GuestHandle){.role = caller->role,
                           .may_wake = has_token || caller->role & MAY_USE,
                           .may_run_commands = has_token ? caller->token.runs_commands : !observes};
    TRY(has_token ? find_for_token(caller, id, &guest->sandbox, err)
                  : lookup_sandbox(caller, observes ? MAY_READ : MAY_USE, id, &guest->sandbox, err));
    return flags & GUEST_WAKE ? guest_wake(guest, err) : 0;
}

int service_open_guest(const Caller *caller, const char *id, GuestFlags flags, GuestHandle **ret,
                       Error *err) {
    for (;;) {
        _guest_ GuestHandle *guest = NEW(GuestHandle);
        int r = open_guest(caller, id, flags, guest, err);
        if (r >= 0) {
            *ret = TAKE(guest);
            return 0;
        }
        Sandbox *sandbox = guest->sandbox;
        if (r != -ENOSPC || !(flags & GUEST_WAIT_FOR_DISK) || !sandbox || !sandbox->awaits_disk_space)
            return r;
        while (sandbox->awaits_disk_space && !sandbox->remove_requested && !sandbox->is_unlisted)
            TRY(cond_wait(&sandbox->changed, NEVER));
    }
}

GuestHandle *guest_dup(const GuestHandle *guest) {
    GuestHandle *copy = NEW(GuestHandle);
    *copy = *guest;
    sandbox_ref(copy->sandbox);
    return copy;
}

void guest_close(GuestHandle *guest) {
    if (guest)
        sandbox_unref(guest->sandbox);
    free(guest);
}

int guest_wake(GuestHandle *guest, Error *err) {
    Sandbox *sandbox = guest->sandbox;
    if (!guest->may_wake && (sandbox->state != SANDBOX_RUNNING || sandbox->is_stopping_guest))
        return fail(err, ERR_NOT_RUNNING,
                    "the sandbox is not running, and an %s may not resume it; ask an admin",
                    role_name(guest->role));
    return sandbox_wake(sandbox, err);
}

int guest_await_start(GuestHandle *guest, Error *err) {
    return sandbox_await_start(guest->sandbox, err);
}

Channel *guest_channel(const GuestHandle *guest) {
    return &guest->sandbox->machine.channel;
}

const char *guest_sandbox_id(const GuestHandle *guest) {
    return sandbox_id(guest->sandbox);
}

const char *guest_default_user(const GuestHandle *guest) {
    return guest->sandbox->spec.user;
}

json_t *guest_environment(const GuestHandle *guest) {
    return command_variables(guest->sandbox);
}

static int require_commands(const GuestHandle *guest, Error *err) {
    return guest->may_run_commands ? 0
                                   : fail(err, -EACCES, "this caller may not run commands; use an API key");
}

int guest_start_command(GuestHandle *guest, const CommandSpec *spec, Command *command, Error *err) {
    TRY(require_commands(guest, err));
    return command_start(guest->sandbox, spec, command, err);
}

int guest_await_removal(GuestHandle *guest, usec_t deadline) {
    while (!guest->sandbox->remove_requested)
        TRY(cond_wait(&guest->sandbox->changed, deadline));
    return 0;
}

int guest_require_browser(const GuestHandle *guest, Error *err) {
    return browser_require(guest->sandbox, err);
}

int guest_browser_action(GuestHandle *guest, const char *action, const json_t *arguments, size_t limit,
                         Buf *out, Error *err) {
    TRY(require_commands(guest, err));
    return browser_ask(guest->sandbox, action, arguments, limit, out, err);
}

int guest_browser_screenshot(GuestHandle *guest, const json_t *arguments, size_t limit, Buf *png,
                             Error *err) {
    TRY(require_commands(guest, err));
    return browser_screenshot(guest->sandbox, arguments, limit, png, err);
}

/* A token for the browser's port is enough: the command that this runs takes nothing from the caller. */
int guest_browser_endpoint(GuestHandle *guest, Buf *path, Error *err) {
    return browser_endpoint(guest->sandbox, path, err);
}
