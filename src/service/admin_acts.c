/* The calls that a backend carries out, and that go into the admin log. Once begun, each runs to its record
 * even if its client hangs up, or a client could act unrecorded. */
#include "policy/rule.h"
#include "service/backend.h"
#include "service/oversight/admin_log.h"
#include "service/policy.h"
#include "service/sandboxes.h"
#include "service/volumes.h"

typedef struct Act Act;
struct Act {
    const Caller *caller;
    const char *action;
    json_t *fields; /* of its record; consumed */
    int (*run)(const Act *act);
    const char *name, *source, *checkpoint;
    bool with_memory, keeps_limits;
    json_t *settings, **ret;
    Error *err;
};

static int run_and_record(void *argument) {
    const Act *act = argument;
    json_auto_t *fields = act->fields;
    TRY(act->run(act));
    int r = admin_log_record(act->caller, act->action, TAKE(fields), act->err);
    if (r < 0 && act->ret)
        json_decref(TAKE(*act->ret));
    return r;
}

static int carry_out(Act act) {
    return fiber_shielded(run_and_record, &act);
}

static int save_template(const Act *act) {
    return backend_save_template(act->caller, act->source, act->checkpoint, act->with_memory, act->name,
                                 act->err);
}

static json_t *template_from(const char *name, const char *source) {
    json_t *fields = admin_log_subject("template", name);
    json_object_update_new(fields, admin_log_subject("from", source));
    return fields;
}

int service_save_template(const Caller *caller, const char *id, const char *checkpoint, bool with_memory,
                          const char *name, Error *err) {
    return carry_out((Act){caller, "template.save", template_from(name, id), save_template, name, id,
                           checkpoint, with_memory, .err = err});
}

static int tag_template(const Act *act) {
    return backend_tag_template(act->caller, act->source, act->name, act->err);
}

int service_tag_template(const Caller *caller, const char *source, const char *name, Error *err) {
    return carry_out(
        (Act){caller, "template.tag", template_from(name, source), tag_template, name, source, .err = err});
}

static int remove_template(const Act *act) {
    return backend_remove_template(act->caller, act->name, act->err);
}

int service_remove_template(const Caller *caller, const char *name, Error *err) {
    return carry_out((Act){caller, "template.remove", admin_log_subject("template", name), remove_template,
                           name, .err = err});
}

static int create_volume(const Act *act) {
    return backend_create_volume(act->caller, act->settings, act->ret, act->err);
}

int service_create_volume(const Caller *caller, json_t *settings, json_t **description, Error *err) {
    return carry_out((Act){caller, "volume.create", admin_log_subject("volume", json_text(settings, "name")),
                           create_volume, .settings = settings, description, err});
}

static int remove_volume(const Act *act) {
    return backend_remove_volume(act->caller, act->name, act->err);
}

int service_remove_volume(const Caller *caller, const char *name, Error *err) {
    return carry_out(
        (Act){caller, "volume.remove", admin_log_subject("volume", name), remove_volume, name, .err = err});
}

/* The sandbox's own log has the rules that were added and removed. */
static int change_policy(Act act, const char *id) {
    json_auto_t *fields = act.fields;
    _sandbox_info_ SandboxInfo sandbox = {};
    TRY(caller_require(act.caller, MAY_USE, NULL, act.err));
    TRY(service_get_sandbox(act.caller, id, FIND_AT_ONCE, &sandbox, act.err));
    json_object_set_new(fields, "policy_of", json_string(sandbox.id));
    act.name = sandbox.id;
    act.fields = TAKE(fields);
    return carry_out(act);
}

static int set_policy(const Act *act) {
    return backend_set_policy(act->caller, act->name, act->settings, act->keeps_limits, act->ret, act->err);
}

int service_set_policy(const Caller *caller, const char *id, json_t *policy, bool keeps_limits, json_t **ret,
                       Error *err) {
    return change_policy((Act){caller, "policy.set", json_object(), set_policy, .keeps_limits = keeps_limits,
                               policy, ret, err},
                         id);
}

static int allow_rule(const Act *act) {
    return backend_allow_rule(act->caller, act->name, act->settings, act->ret, act->err);
}

int service_allow_rule(const Caller *caller, const char *id, json_t *rule, json_t **ret, Error *err) {
    _buf_ Buf text = {};
    if (json_is_object(rule))
        rule_write(&text, rule);
    return change_policy((Act){caller, "policy.allow",
                               admin_log_subject("rule", json_string_value(rule) ?: buf_cstr(&text)),
                               allow_rule, .settings = rule, ret, err},
                         id);
}
