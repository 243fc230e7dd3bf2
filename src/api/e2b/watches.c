/* envd's watches: as a stream, or kept for a client that polls. */
#include "api/e2b/connect.h"
#include "api/e2b/envd.h"
#include "base/alloc.h"
#include "crypto/primitives.h"

#define ABANDONED_AFTER (1 * HOUR)

enum {
    MAX_WATCHERS = 64 /* of one sandbox */
};

static int begin(Request *request, Call *call, Error *err) {
    MuxMessage ready;
    int is_recursive = false, describes = false;
    TRY(json_extract(request->json, err, "{s?b, s?b}", "recursive", &is_recursive, "includeEntry",
                     &describes));
    uint64_t flags = FLAG_FOLDER | (is_recursive ? FLAG_RECURSIVE : 0) | (describes ? FLAG_DESCRIBE : 0);
    TRY(envd_call_on_file(request, REQ_WATCH, str_from(json_text(request->json, "path")), flags, STR(""),
                          call, err));
    TRY(call_receive(call, &ready, after(GUEST_REPLY_TIMEOUT), err));
    return ready.kind == MSG_ENTRY ? 0 : call_protocol_error(err);
}

/* Returns 0 once the folder itself has gone. */
static int next_event(Call *call, json_t **ret, Error *err) {
    static const char *const names[] = {[CHANGE_CREATE] = "CREATE",
                                        [CHANGE_WRITE] = "WRITE",
                                        [CHANGE_REMOVE] = "REMOVE",
                                        [CHANGE_ATTRIBUTES] = "CHMOD"};
    MuxMessage message;
    TRY(call_receive(call, &message, NEVER, err));
    if (message.kind == MSG_DONE)
        return 0;
    Str fields = message.payload, name = field_get(fields, TAG_TEXT);
    uint64_t change = field_uint(fields, TAG_CHANGE);
    if (change == CHANGE_OVERFLOW)
        return fail(err, ERR_DATA_LOST,
                    "changes came faster than they were read, and some were lost; watch again");
    if (message.kind != MSG_ENTRY || change >= COUNT(names) || !names[change])
        return call_protocol_error(err);
    bool is_renamed = change == CHANGE_REMOVE && field_uint(fields, TAG_FLAGS) & FLAG_MOVED;
    *ret = json_pack("{so, ss+, so*}", "name", json_lossy(name.len ? name : STR(".")), "type", "EVENT_TYPE_",
                     is_renamed ? "RENAME" : names[change], "entry",
                     field_uint(fields, TAG_MODE) ? envd_describe_entry(fields) : NULL);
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

/* Between polls its events wait in the channel's window, and then in the guest. */
typedef struct Watcher {
    RandomHex id;
    Sandbox *sandbox;
    Call call;
    usec_t end;
    LIST_ENTRY(Watcher) link;
} Watcher;

static LIST_HEAD(, Watcher) watchers;

static void watcher_free(Watcher *watcher) {
    LIST_REMOVE(watcher, link);
    call_close(&watcher->call);
    sandbox_unref(watcher->sandbox);
    free(watcher);
}
DEFINE_CLEANUP(Watcher *, watcher_free)

static void keep(void *argument) {
    _cleanup_(watcher_freep) Watcher *watcher = argument;
    while (clock_now() < watcher->end && !watcher->sandbox->remove_requested &&
           cond_wait(&watcher->sandbox->changed, watcher->end) != -ECANCELED) {
    }
}

static void end_watcher(Watcher *watcher) {
    watcher->end = 0;
    cond_broadcast(&watcher->sandbox->changed);
}

int envd_create_watcher(Request *request, Error *err) {
    size_t count = 0;
    const Watcher *each;
    LIST_FOREACH(each, &watchers, link)
        count += each->sandbox == request->sandbox;
    if (count >= MAX_WATCHERS)
        return fail(err, ERR_LIMIT_REACHED, "the sandbox has %d watchers already; stop one", MAX_WATCHERS);

    _cleanup_(watcher_freep) Watcher *watcher = NEW(Watcher);
    *watcher = (Watcher){random_hex(16), sandbox_ref(request->sandbox)};
    LIST_INSERT_HEAD(&watchers, watcher, link);
    TRY(begin(request, &watcher->call, err));
    watcher->end = after(ABANDONED_AFTER);
    json_t *answer = json_pack("{ss}", "watcherId", watcher->id.text);
    fiber_spawn(&request->client->server->tasks, keep, TAKE(watcher));
    return respond(request, 200, answer);
}

static int find_watcher(const Request *request, Watcher **ret, Error *err) {
    LIST_FOREACH(*ret, &watchers, link)
        if ((*ret)->sandbox == request->sandbox && (*ret)->end &&
            streq((*ret)->id.text, json_text(request->json, "watcherId")))
            return 0;
    return fail(err, -ENOENT, "there is no such watcher, or it has ended; watch the folder again");
}

/* Nothing here waits, as the watcher could go meanwhile. */
int envd_poll_watcher(Request *request, Error *err) {
    json_auto_t *events = json_array();
    Watcher *watcher;
    TRY(find_watcher(request, &watcher, err));
    Call *call = &watcher->call;
    watcher->end = after(ABANDONED_AFTER);
    if (call->stream->orphaned || call->stream->gone) {
        end_watcher(watcher);
        return fail(err, -ENOENT, "the watcher ended when the sandbox was restarted; watch the folder again");
    }
    while (mux_peek(call->stream, &(MuxMessage){})) {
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
    TRY(find_watcher(request, &watcher, err));
    end_watcher(watcher);
    return respond(request, 200, json_object());
}
