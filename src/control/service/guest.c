#include "service/guest.h"

#include "control/control.h"
#include "control/events.h"
#include "control/guest_link.h"
#include "control/sandbox_call.h"
#include "node/registry.h"
#include "sandbox/browser_actions.h"
#include "sandbox/command.h"

struct GuestHandle {
    Caller caller;
    GuestFlags flags;
    GuestRights rights;
    json_t *row;
    json_t *first_row; /* which keeps the strings that have been lent out */
    GuestLink *link;
};

static int find(const Caller *caller, const char *id, json_t **row, Error *err) {
    if (!caller->token.sandbox[0])
        return row_find(caller, MAY_READ, id, row, err);
    return TRY(row_get(caller->service, str_from(id), row, err)) ? 0 : node_no_such_sandbox(id, err);
}

int service_open_guest(const Caller *caller, const char *id, GuestFlags flags, GuestHandle **ret,
                       Error *err) {
    GuestRights rights;
    json_t *row;
    TRY(guest_rights_of(caller, id, flags, &rights, err));
    TRY(find(caller, id, &row, err));
    _guest_ GuestHandle *guest = NEW(GuestHandle);
    *guest = (GuestHandle){caller_copy(caller),
                           flags & ~GUEST_WAKE,
                           rights,
                           row,
                           json_incref(row),
                           guest_link_new(caller->service, row)};
    TRY(flags & GUEST_WAKE ? guest_wake(guest, err) : 0);
    *ret = TAKE(guest);
    return 0;
}

GuestHandle *guest_dup(const GuestHandle *guest) {
    GuestHandle *copy = NEW(GuestHandle);
    *copy = (GuestHandle){caller_copy(&guest->caller),
                          guest->flags,
                          guest->rights,
                          json_incref(guest->row),
                          json_incref(guest->first_row),
                          guest_link_ref(guest->link)};
    return copy;
}

void guest_close(GuestHandle *guest) {
    if (!guest)
        return;
    guest_link_unref(guest->link);
    json_decref(guest->row);
    json_decref(guest->first_row);
    caller_free(&guest->caller);
    free(guest);
}

/* Several fibers may use one handle, so each works on a row of its own. */
static int call_node(GuestHandle *guest, NodeCall *call, Error *err) {
    json_auto_t *row = json_incref(guest->row);
    TRY(row_is_lost(row) ? row_reload(guest->caller.service, &row, err) : 0);
    node_call_set(call, "flags", json_integer(guest->flags));
    TRY(sandbox_call(&row, call, err));
    json_decref(guest->row);
    guest->row = TAKE(row);
    return 0;
}

int guest_wake(GuestHandle *guest, Error *err) {
    _node_call_ NodeCall call = {&guest->caller, "wake"};
    TRY(guest_rights_require_waking(&guest->rights, json_object_get(guest->row, "node"), err));
    TRY(call_node(guest, &call, err));
    guest_link_note_waking(guest->link, guest->row);
    return 0;
}

int guest_await_start(GuestHandle *guest, Error *err) {
    json_auto_t *row = json_incref(guest->row);
    return sandbox_await_started(&guest->caller, &row, err);
}

Channel *guest_channel(const GuestHandle *guest) {
    return guest_link_channel(guest->link);
}

const char *guest_sandbox_id(const GuestHandle *guest) {
    return row_id(guest->first_row);
}

const char *guest_default_user(const GuestHandle *guest) {
    return json_text(row_view(guest->first_row, "guest"), "user");
}

json_t *guest_environment(const GuestHandle *guest) {
    return json_copy(json_object_get(row_view(guest->row, "guest"), "env")) ?: json_object();
}

int guest_record(GuestHandle *guest, const char *kind, json_t *fields, Error *err) {
    json_object_update_new(fields, caller_describe(&guest->caller));
    _node_call_ NodeCall call = {&guest->caller, "record",
                                 json_pack("{ss, so}", "kind", kind, "fields", fields)};
    return call_node(guest, &call, err);
}

const GuestRights *backend_guest_rights(const GuestHandle *guest) {
    return &guest->rights;
}

int guest_await_removal(GuestHandle *guest, usec_t deadline) {
    Service *service = guest->caller.service;
    for (;;) {
        uint64_t cursor = service->events.next - 1;
        json_auto_t *row = NULL;
        int r = row_get(service, str_from(guest_sandbox_id(guest)), &row, NULL);
        if (r == 0 || json_flag(row, "is_removing"))
            return 0;
        TRY(events_await_sandbox(service, guest_sandbox_id(guest), &cursor, deadline));
    }
}

int guest_require_browser(const GuestHandle *guest, Error *err) {
    return json_flag(row_view(guest->row, "description"), "browser") ? 0 : browser_is_missing(err);
}

/* With no `action`, a screenshot. With no `limit` either, the endpoint. */
static int use_browser(GuestHandle *guest, const char *action, const json_t *arguments, size_t limit,
                       Buf *out, Error *err) {
    _node_call_ NodeCall call = {
        &guest->caller, "browser",
        json_pack("{ss*, sO*, sI}", "action", action, "arguments", arguments, "limit", as_integer(limit))};
    TRY(limit ? guest_rights_require_commands(&guest->rights, err) : 0);
    TRY(guest_require_browser(guest, err));
    TRY(call_node(guest, &call, err));
    guest_link_note_waking(guest->link, guest->row);
    buf_move(out, &call.reply.bytes);
    return 0;
}

int guest_browser_action(GuestHandle *guest, const char *action, const json_t *arguments, size_t limit,
                         Buf *out, Error *err) {
    return use_browser(guest, action, arguments, limit, out, err);
}

int guest_browser_screenshot(GuestHandle *guest, const json_t *arguments, size_t limit, Buf *png,
                             Error *err) {
    return use_browser(guest, NULL, arguments, limit, png, err);
}

int guest_browser_endpoint(GuestHandle *guest, Buf *path, Error *err) {
    return use_browser(guest, NULL, NULL, 0, path, err);
}
