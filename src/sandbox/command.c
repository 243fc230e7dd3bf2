#include "sandbox/command.h"

#include "protocol/audit_record.h"
#include "sandbox/audit.h"

json_t *command_variables(const Sandbox *sandbox) {
    json_t *env = json_copy(sandbox->spec.env);
    json_object_update_missing(env, sandbox->spec.policy->env);
    return env;
}

/* Arguments stay out of the log, because people put passwords in them. */
static int audit_start(const Sandbox *sandbox, const CommandSpec *spec, Error *err) {
    json_t *fields = json_pack("{so, so}", "program", audit_text(str_from(spec->argv.items[0])), "user",
                               audit_text(str_from(spec->user)));
    return sandbox_audit(sandbox, "command", fields, err);
}

int command_start(Sandbox *sandbox, const CommandSpec *spec, Command *command, Error *err) {
    if (spec->argv.count == 0)
        return fail(err, -EINVAL, "the command is empty; name a program");
    json_auto_t *env = command_variables(sandbox);
    TRY(env_merge(env, spec->env, err));
    CommandSpec complete = *spec;
    complete.env = env;
    complete.user = spec->user ?: sandbox->spec.user;
    TRY(audit_start(sandbox, &complete, err));
    return guest_exec(&sandbox->machine.channel, &complete, command, err);
}
