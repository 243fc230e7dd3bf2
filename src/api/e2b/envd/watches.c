#include "api/e2b/envd/watches.h"

#include "api/e2b/envd/connect.h"
#include "api/e2b/envd/fields.h"
#include "api/forward.h"
#include "base/alloc.h"
#include "crypto/primitives.h"
#include "service/fleet.h"

#define IDLE_TIMEOUT (1 * HOUR)

enum {
    MAX_WATCHERS = 64 /* of one sandbox */
};

/* Returns once the guest is watching, so that the client misses no change that it makes afterwards. */
static int begin(Request *request, Call *call, Error *err) {
    _file_change_ FileChange ready = {};
    EnvdUser user;
    FileRequest folder;
    int is_recursive = false, describes = false;
    TRY(json_extract(request->json, err, "{s?b, s?b}", "recursive", &is_recursive, "includeEntry",
                     &describes));
    TRY(envd_file_request(request, str_from(json_text(request->json, "path")), &user, &folder, err));
    folder.flags |= FLAG_FOLDER | (is_recursive ? FLAG_RECURSIVE : 0) | (describes ? FLAG_DESCRIBE : 0);
    TRY(guest_watch(guest_channel(request->guest), &folder, call, err));
    return TRY(guest_watch_next(call, &ready, after(GUEST_REPLY_TIMEOUT), err)) ? 0
                                                                                : call_protocol_error(err);
}

/* Returns 0 once the folder itself has gone. */
static int next_event(Call *call, json_t **ret, Error *err) {
    static const char *const names[] = {[CHANGE_CREATE] = "CREATE",
                                        [CHANGE_WRITE] = "WRITE",
                                        [CHANGE_REMOVE] = "REMOVE",
                                        [CHANGE_ATTRIBUTES] = "CHMOD"};
    _file_change_ FileChange change = {};
    if (!TRY(guest_watch_next(call, &change, NEVER, err)))
        return 0;
    if (change.kind == CHANGE_OVERFLOW)
        return fail(err, ERR_DATA_LOST,
                    "changes came faster than they were read, and some were lost; watch again");
    if (change.kind == CHANGE_READY)
        return call_protocol_error(err);
    *ret = json_pack(
        "{so, ss+, so*}", "name", json_lossy(change.relative_path.len ? change.relative_path : STR(".")),
        "type", "EVENT_TYPE_", change.kind == CHANGE_REMOVE && change.is_move ? "RENAME" : names[change.kind],
        "entry", change.file.mode ? envd_describe_file(&change.file) : NULL);
    return 1;
}

int envd_watch(Request *request, Error *err) {
    json_auto_t *keepalive = json_pack("{s{}}", "keepalive");
    _call_ Call call = {};
    ConnectStream stream;
    TRY(connect_open(request, &stream, err));
    TRY(begin(request, &call, err));
    TRY(connect_send(request, json_pack("{s{}}", "start")));
    for (;;) {
        json_t *event = NULL;
        TRY(connect_await(&stream, &call, keepalive, err));
        if (TRY(next_event(&call, &event, err)) == 0)
            return 0;
        TRY(connect_send(request, json_pack("{so}", "filesystem", event)));
    }
}

/* A watch that a client polls. The server buffers nothing for it: between polls its events wait in the
 * channel's window, and once that is full, in the guest. */
typedef struct Watcher {
    RandomHex id;
    GuestHandle *guest;
    Call call;
    usec_t expires; /* 0 while it is starting, and once it has ended */
    FiberGroup expiry;
    LIST_ENTRY(Watcher) link;
} Watcher;

static LIST_HEAD(, Watcher) watchers;

static void watcher_free(Watcher *watcher) {
    LIST_REMOVE(watcher, link);
    call_close(&watcher->call);
    guest_close(watcher->guest);
    free(watcher);
}
DEFINE_CLEANUP(Watcher *, watcher_free)

static bool is_in_same_sandbox(const Watcher *watcher, const Request *request) {
    return streq(guest_sandbox_id(watcher->guest), guest_sandbox_id(request->guest));
}

static void await_expiry(void *argument) {
    const Watcher *watcher = argument;
    while (clock_now() < watcher->expires &&
           guest_await_removal(watcher->guest, watcher->expires) == -ETIMEDOUT) {
    }
}

/* One of the server's tasks, which cannot be cancelled singly. So the waiting is done in a group that
 * end_watcher() can cancel. */
static void own_watcher(void *argument) {
    _cleanup_(watcher_freep) Watcher *watcher = argument;
    fiber_spawn(&watcher->expiry, await_expiry, watcher);
    fiber_group_wait_below(&watcher->expiry, 1, NEVER);
    fiber_group_stop(&watcher->expiry);
}

static void end_watcher(Watcher *watcher) {
    watcher->expires = 0;
    fiber_group_cancel(&watcher->expiry);
}

static char *pin_of(const Request *request, const char *id) {
    return xasprintf("e2b-watcher/%s/%s", guest_sandbox_id(request->guest), sha256(str_from(id)).hex);
}

int envd_create_watcher(Request *request, Error *err) {
    size_t count = 0;
    const Watcher *each;
    LIST_FOREACH(each, &watchers, link)
        count += is_in_same_sandbox(each, request);
    if (count >= MAX_WATCHERS)
        return fail(err, ERR_LIMIT_REACHED, "the sandbox has %d watchers already; stop one", MAX_WATCHERS);

    _cleanup_(watcher_freep) Watcher *watcher = NEW(Watcher);
    *watcher = (Watcher){random_hex(16), guest_dup(request->guest)};
    LIST_INSERT_HEAD(&watchers, watcher, link);
    _free_ char *pin = pin_of(request, watcher->id.text);
    TRY(service_pin(request->service, pin, 30 * DAY, err));
    TRY(begin(request, &watcher->call, err));
    watcher->expires = after(IDLE_TIMEOUT);
    json_t *answer = json_pack("{ss}", "watcherId", watcher->id.text);
    fiber_spawn(&request->client->server->tasks, own_watcher, TAKE(watcher));
    return respond(request, 200, answer);
}

/* Returns 0 if another control server has it, and has answered. */
static int find_watcher(Request *request, Watcher **ret, Error *err) {
    LIST_FOREACH(*ret, &watchers, link)
        if (is_in_same_sandbox(*ret, request) && (*ret)->expires &&
            streq((*ret)->id.text, json_text(request->json, "watcherId")))
            return 1;
    _free_ char *pin = pin_of(request, json_text(request->json, "watcherId"));
    if (TRY(request_forward(request, pin, err)))
        return 0;
    return fail(err, -ENOENT, "there is no such watcher, or it has ended; watch the folder again");
}

/* This must not yield while it uses the watcher, which could be freed meanwhile. */
int envd_poll_watcher(Request *request, Error *err) {
    json_auto_t *events = json_array();
    Watcher *watcher;
    if (!TRY(find_watcher(request, &watcher, err)))
        return 0;
    Call *call = &watcher->call;
    watcher->expires = after(IDLE_TIMEOUT);
    if (call_is_broken(call)) {
        end_watcher(watcher);
        return fail(err, -ENOENT, "the watcher ended when the sandbox was restarted; watch the folder again");
    }
    while (call_has_message(call)) {
        json_t *event = NULL;
        int r = next_event(call, &event, err);
        if (r < 0)
            end_watcher(watcher);
        TRY(r);
        json_array_append_new(events, event);
    }
    return respond(request, 200, json_pack("{sO}", "events", events));
}

int envd_remove_watcher(Request *request, Error *err) {
    Watcher *watcher;
    if (!TRY(find_watcher(request, &watcher, err)))
        return 0;
    end_watcher(watcher);
    return respond(request, 200, json_object());
}
