/* The small checks that both backends make; see backend.h. */
#include "node/fork.h"
#include "node/registry.h"
#include "protocol/audit_record.h"
#include "sandbox/command.h"
#include "service/backend.h"
#include "service/lifecycle.h"
#include "service/templates.h"
#include "template/catalogue.h"

enum {
    MAX_IDEMPOTENCY_KEY = 255
};

TemplateInfo template_info_of(const Caller *caller, const Template *template) {
    TemplateInfo info = {.label = template->label,
                         .size = template_size(template),
                         .is_saved = template_is_saved(template),
                         .description = template_describe(template),
                         .settings = caller->role & MAY_MANAGE ? json_incref(template->settings) : NULL};
    STR_COPY(info.origin, str_from(json_text(template->settings, "origin")));
    return info;
}

void template_info_free(TemplateInfo *info) {
    json_decref(TAKE(info->description));
    json_decref(TAKE(info->settings));
}

int service_check_size(const json_t *sizes, VmSize *ret, Error *err) {
    *ret = template_size(&TEMPLATE_CLOSED);
    return size_from_request(sizes, ret, err);
}

int service_check_fork_count(json_int_t count, Error *err) {
    return fork_check_count(count, err);
}

int idempotency_of(Str key, const json_t *original, Idempotency *ret, Error *err) {
    if (key.ptr && (key.len == 0 || key.len > MAX_IDEMPOTENCY_KEY))
        return fail(err, -EINVAL, "the Idempotency-Key is empty or too long; give 1 to %d bytes",
                    MAX_IDEMPOTENCY_KEY);
    _free_ char *body = key.ptr ? json_dumps(original, JSON_SORT_KEYS) : NULL;
    *ret = key.ptr ? (Idempotency){sha256(key), sha256(str_from(body))} : (Idempotency){};
    return 0;
}

int guest_rights_of(const Caller *caller, const char *id, GuestFlags flags, GuestRights *ret, Error *err) {
    bool has_token = caller->token.sandbox[0], observes = flags & GUEST_OBSERVE;
    if (has_token && !streq(id, caller->token.sandbox))
        return node_no_such_sandbox(id, err);
    TRY(has_token ? 0 : caller_require(caller, observes ? MAY_READ : MAY_USE, NULL, err));
    *ret = (GuestRights){caller->role, .may_wake = has_token || caller->role & MAY_USE,
                         .may_run_commands = has_token ? caller->token.runs_commands : !observes};
    return 0;
}

int guest_rights_require_waking(const GuestRights *rights, bool is_running, Error *err) {
    if (!rights->may_wake && !is_running)
        return fail(err, ERR_NOT_RUNNING,
                    "the sandbox is not running, and an %s may not resume it; ask an admin",
                    role_name(rights->role));
    return 0;
}

int guest_rights_require_commands(const GuestRights *rights, Error *err) {
    return rights->may_run_commands ? 0
                                    : fail(err, -EACCES, "this caller may not run commands; use an API key");
}

int sandbox_has_no_lease(Error *err) {
    return fail(err, -EINVAL,
                "this sandbox was not created with \"leased\", so it has no lease; it lives without one");
}

int no_such_approval(const char *id, Error *err) {
    return fail(err, -ENOENT, "no request \"%.100s\" is waiting; `airlock approvals` lists those that are",
                id);
}

int guest_record_copy(GuestHandle *guest, bool is_in, const FileRequest *file, Error *err) {
    return guest_record(guest, "copy",
                        json_pack("{ss, so, so}", "direction", is_in ? "in" : "out", "path",
                                  audit_text(file->path), "user", audit_text(file->user)),
                        err);
}

int guest_start_command(GuestHandle *guest, const CommandSpec *spec, Command *command, Error *err) {
    TRY(guest_rights_require_commands(backend_guest_rights(guest), err));
    json_auto_t *env = guest_environment(guest);
    json_t *record;
    CommandSpec complete;
    TRY(command_complete(spec, env, guest_default_user(guest), &complete, &record, err));
    TRY(guest_record(guest, "command", record, err));
    return guest_exec(guest_channel(guest), &complete, command, err);
}
