#include "sandbox/command.h"

#include "protocol/audit_record.h"
#include "sandbox/audit.h"

json_t *command_variables(const Sandbox *sandbox) {
    json_t *env = json_copy(sandbox->spec.env);
    json_object_update_missing(env, sandbox->spec.policy->env);
    return env;
}

/* Arguments stay out of the log, because people put passwords in them. */
int command_complete(const CommandSpec *spec, json_t *env, const char *user, CommandSpec *ret,
                     json_t **record, Error *err) {
    if (spec->argv.count == 0)
        return fail(err, -EINVAL, "the command is empty; name a program");
    TRY(env_merge(env, spec->env, err));
    *ret = *spec;
    ret->env = env;
    ret->user = spec->user ?: user;
    *record = json_pack("{so, so}", "program", audit_text(str_from(spec->argv.items[0])), "user",
                        audit_text(str_from(ret->user)));
    return 0;
}

int command_start(Sandbox *sandbox, const CommandSpec *spec, Command *command, Error *err) {
    json_auto_t *env = command_variables(sandbox);
    json_t *record;
    CommandSpec complete;
    TRY(command_complete(spec, env, sandbox->spec.user, &complete, &record, err));
    TRY(sandbox_audit(sandbox, "command", record, err));
    return guest_exec(&sandbox->machine.channel, &complete, command, err);
}
