#include "service/guest.h"

#include "base/alloc.h"
#include "sandbox/audit.h"
#include "sandbox/browser_actions.h"
#include "sandbox/command.h"
#include "sandbox/lifecycle.h"
#include "service/local/lookup.h"

/* NOLINTNEXTLINE(readability-redundant-casting): gcc warns if two enums are compared */
static_assert((int)GUEST_BROWSER_PORT == (int)BROWSER_PORT, "the same port");

struct GuestHandle {
    Sandbox *sandbox;
    GuestRights rights;
    Caller caller;
};

static int open_guest(const Caller *caller, const char *id, GuestFlags flags, GuestHandle *guest,
                      Error *err) {
    TRY(guest_rights_of(caller, id, flags, &guest->rights, err));
    if (!caller->token.sandbox[0])
        TRY(lookup_sandbox(caller, MAY_READ, id, &guest->sandbox, err));
    else if (!(guest->sandbox = node_find_by_id(caller_node(caller), str_from(id))))
        return node_no_such_sandbox(id, err);
    return flags & GUEST_WAKE ? guest_wake(guest, err) : 0;
}

int service_open_guest(const Caller *caller, const char *id, GuestFlags flags, GuestHandle **ret,
                       Error *err) {
    for (;;) {
        _guest_ GuestHandle *guest = NEW(GuestHandle);
        guest->caller = caller_copy(caller);
        int r = open_guest(caller, id, flags, guest, err);
        if (r >= 0) {
            *ret = TAKE(guest);
            return 0;
        }
        Sandbox *sandbox = guest->sandbox;
        if (r != -ENOSPC || !(flags & GUEST_WAIT_FOR_DISK) || !sandbox || !sandbox->awaits_host)
            return r;
        while (sandbox->awaits_host && !sandbox->remove_requested && !sandbox->is_unlisted)
            TRY(cond_wait(&sandbox->changed, NEVER));
    }
}

GuestHandle *guest_dup(const GuestHandle *guest) {
    GuestHandle *copy = NEW(GuestHandle);
    *copy = *guest;
    copy->caller = caller_copy(&guest->caller);
    sandbox_ref(copy->sandbox);
    return copy;
}

void guest_close(GuestHandle *guest) {
    if (!guest)
        return;
    sandbox_unref(guest->sandbox);
    caller_free(&guest->caller);
    free(guest);
}

int guest_wake(GuestHandle *guest, Error *err) {
    Sandbox *sandbox = guest->sandbox;
    TRY(guest_rights_require_waking(&guest->rights,
                                    sandbox->state == SANDBOX_RUNNING && !sandbox->is_stopping_guest, err));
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

int guest_record(GuestHandle *guest, const char *kind, json_t *fields, Error *err) {
    json_object_update_new(fields, caller_describe(&guest->caller));
    return sandbox_audit(guest->sandbox, kind, fields, err);
}

const GuestRights *backend_guest_rights(const GuestHandle *guest) {
    return &guest->rights;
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
    TRY(guest_rights_require_commands(&guest->rights, err));
    return browser_ask(guest->sandbox, action, arguments, limit, out, err);
}

int guest_browser_screenshot(GuestHandle *guest, const json_t *arguments, size_t limit, Buf *png,
                             Error *err) {
    TRY(guest_rights_require_commands(&guest->rights, err));
    return browser_screenshot(guest->sandbox, arguments, limit, png, err);
}

/* A token for the browser's port is enough: the command that this runs takes nothing from the caller. */
int guest_browser_endpoint(GuestHandle *guest, Buf *path, Error *err) {
    return browser_endpoint(guest->sandbox, path, err);
}
