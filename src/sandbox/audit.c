#include "sandbox/audit.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/fd.h"
#include "protocol/audit_record.h"
#include "store/audit_log.h"
#include "store/space.h"

/* A gateway cannot write past AUDIT_MAX_SEGMENT, so a log stops growing soon after this first fails. */
static int check_room(const Sandbox *sandbox, Error *err) {
    const char *id = sandbox_id(sandbox);
    uint64_t available = 0, length = audit_total_length(id);
    if (sandbox->host->is_over_disk_quota(sandbox))
        return fail(err, ERR_QUOTA_EXCEEDED,
                    "the sandbox's audit log is full, as the tenant has used up its disk quota; free some of "
                    "what `airlock df` shows, or have the quota raised");
    if (store_free_space(&available) < 0 || available < length + AUDIT_MAX_SEGMENT)
        return fail(err, -ENOSPC,
                    "the sandbox's audit log is full: it has %" PRIu64 " MiB, and the host only %" PRIu64
                    " MiB free; free some space there, or carry on in a new sandbox",
                    length / MIB, available / MIB);
    if (audit_segment_is_held(id))
        return fail(err, -EBUSY,
                    "the sandbox's audit log is full, as its gateway has not let go of the last segment; "
                    "suspend the sandbox, and resume it");
    return 0;
}

bool sandbox_audit_needs_segment(const Sandbox *sandbox) {
    return audit_newest_length(sandbox_id(sandbox)) >= AUDIT_SEGMENT_SIZE && check_room(sandbox, NULL) == 0;
}

static int report(int result, Error *err) {
    return result < 0 ? fail_code(err, result, "cannot write to the sandbox's audit log") : result;
}

int sandbox_audit_open_for_gateway(const Sandbox *sandbox, Error *err) {
    const char *id = sandbox_id(sandbox);
    _close_ int newest = TRY(audit_log_open(id, err));
    if (audit_segment_has_next(id) || sandbox_audit_needs_segment(sandbox))
        return report(audit_segment_open_next(id), err);
    return fd_take(&newest);
}

int sandbox_audit_advance(const Sandbox *sandbox, Error *err) {
    const char *id = sandbox_id(sandbox);
    if (!audit_segment_has_next(id))
        return 0;
    sandbox->host->seal_log_soon(sandbox);
    return report(audit_segment_advance(id), err);
}

int sandbox_audit_begin(const Sandbox *sandbox, Error *err) {
    close(TRY(audit_log_open(sandbox_id(sandbox), err)));
    return 0;
}

static int append(const Sandbox *sandbox, const char *kind, json_t *fields, bool ignores_limit, Error *err) {
    json_auto_t *owned = fields;
    /* A gateway may have exited during a change of segment. Its last records must come before this one. */
    if (!sandbox->has_jail)
        sandbox_audit_advance(sandbox, NULL);
    _close_ int fd = TRY(audit_log_open(sandbox_id(sandbox), err));
    if (!ignores_limit && lseek(fd, 0, SEEK_END) >= (off_t)AUDIT_MAX_SEGMENT)
        TRY(check_room(sandbox, err));
    sandbox->host->seal_log_soon(sandbox);
    return report(audit_append(fd, kind, TAKE(owned)), err);
}

int sandbox_audit(const Sandbox *sandbox, const char *kind, json_t *fields, Error *err) {
    return append(sandbox, kind, fields, false, err);
}

void sandbox_audit_state(const Sandbox *sandbox, const char *reason) {
    const char *state = sandbox_state_name(sandbox->state);
    append(sandbox, "lifecycle", json_pack("{ss, ss*}", "state", state, "reason", reason), true, NULL);
}
