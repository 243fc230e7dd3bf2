#include "sandbox/ledger.h"

#include <sys/inotify.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/log.h"
#include "sandbox/fleet.h"
#include "store/audit_chain.h"
#include "store/audit_log.h"
#include "store/sandboxes.h"

#define BATCH_TIME (50 * MSEC)
#define POLL_TIME (1 * SEC) /* where the kernel has no watch to spare */
#define RETRY_TIME (1 * MINUTE)

/* With no `id`, all of them. */
static void mark_grown(Fleet *fleet, const char *id) {
    Sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &fleet->sandboxes, link) {
        if (id && !streq(sandbox_id(sandbox), id))
            continue;
        sandbox->audit_is_unsealed = true;
        cond_broadcast(&sandbox->audit_grew);
    }
}

static void take_notices(Fleet *fleet, int notices) {
    _Alignas(struct inotify_event) char bytes[64 * KIB];
    ssize_t n = read(notices, bytes, sizeof(bytes));
    for (const char *at = bytes; at < bytes + MAX(n, 0);) {
        const struct inotify_event *notice = (const struct inotify_event *)at;
        mark_grown(fleet, notice->len ? notice->name : NULL);
        at += sizeof(*notice) + notice->len;
    }
}

/* Each gets one step, so that no sandbox can keep another's records unsealed. Returns whether any has more.
 */
static bool seal_round(Fleet *fleet) {
    _free_ Sandbox **due = NULL;
    size_t count = 0;
    bool has_more = false;
    Sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &fleet->sandboxes, link)
        if (sandbox->audit_is_unsealed)
            *APPEND(due, count) = sandbox_ref(sandbox);
    for (size_t i = 0; i < count; i++) {
        due[i]->audit_is_unsealed = audit_chain_extend(fleet->database, sandbox_id(due[i]), NULL) > 0;
        has_more |= due[i]->audit_is_unsealed;
        sandbox_unref(due[i]);
        fiber_sleep(0);
    }
    return has_more;
}

void ledger_seal(void *fleet) {
    _close_ int notices = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    make_folder(AT_FDCWD, HOME_AUDIT, 0700);
    bool is_watching = inotify_add_watch(notices, HOME_AUDIT, IN_MODIFY) >= 0;
    for (mark_grown(fleet, NULL);; is_watching ? take_notices(fleet, notices) : mark_grown(fleet, NULL)) {
        bool has_more = seal_round(fleet);
        if (fiber_sleep(has_more      ? 0
                        : is_watching ? BATCH_TIME
                                      : POLL_TIME) < 0 ||
            (!has_more && is_watching && fd_wait(notices, POLLIN, NEVER) < 0))
            return;
    }
}

static int remove_log(void *id) {
    audit_log_remove(id);
    return 0;
}

static int expire_one(Fleet *fleet, usec_t *pause, Error *err) {
    json_auto_t *row = NULL;
    usec_t retention = fleet->config->audit_retention, now = clock_wall();
    TRY(store_find_longest_removed(fleet->database, &row, err));
    usec_t age = row ? now - MIN(now, (usec_t)json_integer_value(json_object_get(row, "removed"))) : 0;
    *pause = retention - MIN(retention, age);
    if (*pause > 0)
        return 0;
    fiber_offload(remove_log, (void *)json_text(row, "id"));
    return store_forget_sandbox(fleet->database, json_text(row, "id"), err);
}

void ledger_expire(void *fleet) {
    for (usec_t pause = 0; fiber_sleep(pause) == 0;) {
        Error err;
        if (expire_one(fleet, &pause, &err) < 0) {
            log_line("cannot delete old audit logs: %s", err.message);
            pause = RETRY_TIME;
        }
    }
}
