/* The service's own checks, with no API in front of it. Its node has sandboxes in memory, and no database. */
#include "test.h"

#include "base/alloc.h"
#include "service/audit.h"
#include "service/backups.h"
#include "service/guest.h"
#include "service/host.h"
#include "service/keys.h"
#include "service/lifecycle.h"
#include "service/local/instance.h"
#include "service/policy.h"
#include "service/secrets.h"
#include "service/templates.h"
#include "service/tokens.h"
#include "service/volumes.h"

#define FIRST "aaaaaaaaaaaa"
#define SECOND "bbbbbbbbbbbb"
#define FOREIGN "cccccccccccc"

static Sandbox *add_sandbox(Service *service, const char *id, const char *tenant, const char *key) {
    SandboxSpec spec = spec_minimal(tenant, NULL, vmm_find("qemu"), template_size(&TEMPLATE_CLOSED));
    spec_set_text(&spec.key, key);
    _sandbox_ Sandbox *sandbox = node_new_sandbox(&service->node, id, &spec, SANDBOX_SUSPENDED);
    node_add(&service->node, sandbox);
    return sandbox;
}

static Service *new_service(void) {
    static const Config config;
    Service *service = NEW(Service);
    service->node.config = &config;
    TAILQ_INIT(&service->node.sandboxes);
    add_sandbox(service, FIRST, "acme", "one");
    add_sandbox(service, SECOND, "acme", "two");
    add_sandbox(service, FOREIGN, "other", "one");
    return service;
}

static void free_service(Service *service) {
    while (!TAILQ_EMPTY(&service->node.sandboxes))
        node_drop(&service->node, TAILQ_FIRST(&service->node.sandboxes));
    accounts_free(&service->node.accounts);
    free(service);
}
DEFINE_CLEANUP(Service *, free_service)
#define _service_ _cleanup_(free_servicep)

static const Role all_roles[] = {ROLE_NOBODY, ROLE_AGENT, ROLE_APPROVER, ROLE_ADMIN, ROLE_OPERATOR};

/* Makes the call as each role that is not among `allowed`. */
#define assert_only_for(allowed, call)                                                  \
    FOR_EACH(role, all_roles) {                                                         \
        const Caller *caller = &(Caller){service, *role, "acme", .key = key};           \
        if (!(*role & (allowed)))                                                       \
            assert_fails((call), *role == ROLE_NOBODY ? ERR_UNAUTHENTICATED : -EACCES); \
    }

FIBER_TEST(each_operation_checks_the_role_itself) {
    _service_ Service *service = new_service();
    json_auto_t *key = json_pack("{ss}", "id", "one"), *object = json_object();
    json_t *out;
    assert_only_for(MAY_READ, service_get_sandbox(caller, FIRST, FIND_AT_ONCE, &(SandboxInfo){}, NULL));
    assert_only_for(MAY_READ, service_describe_sandbox(caller, FIRST, &out, NULL));
    assert_only_for(MAY_READ, service_describe_sandboxes(caller, &(SandboxQuery){}, false, &out, NULL));
    assert_only_for(MAY_READ, service_list_checkpoints(caller, FIRST, &out, NULL));
    assert_only_for(MAY_READ, service_get_policy(caller, FIRST, &out, NULL));
    assert_only_for(MAY_READ, service_list_approvals(caller, NULL, &out, NULL));
    assert_only_for(MAY_READ, service_verify_audit(caller, FIRST, &out, NULL));
    assert_only_for(MAY_READ, service_list_secrets(caller, &out, NULL));
    assert_only_for(MAY_READ, service_get_template(caller, "base", &(TemplateInfo){}, NULL));
    assert_only_for(MAY_READ, service_next_event(caller, &(uint64_t){0}, &out, NULL));
    assert_only_for(MAY_READ, service_measure_sandboxes(caller, NULL, NULL, &out, NULL));
    assert_only_for(MAY_READ, service_get_volume(caller, "x", &out, NULL));
    assert_only_for(MAY_READ, service_list_volumes(caller, &out, NULL));

    assert_only_for(MAY_USE, service_create_sandbox(caller, &(CreateRequest){object}, NULL, NULL));
    assert_only_for(MAY_USE, service_remove_sandbox(caller, FIRST, NULL));
    assert_only_for(MAY_USE, service_extend_sandbox(caller, FIRST, SEC, &out, NULL));
    assert_only_for(MAY_USE, service_set_expiry(caller, FIRST, 1, NULL));
    assert_only_for(MAY_USE, service_annotate(caller, FIRST, object, NULL));
    assert_only_for(MAY_USE, service_take_lease(caller, FIRST, &(Lease *){NULL}, NULL));
    assert_only_for(MAY_USE, service_pause(caller, FIRST, NULL, NULL));
    assert_only_for(MAY_USE, service_suspend(caller, FIRST, (SuspendOptions){}, NULL, NULL));
    assert_only_for(MAY_USE, service_resume(caller, FIRST, (ResumeOptions){}, NULL, NULL));
    assert_only_for(MAY_USE, service_take_checkpoint(caller, FIRST, &out, NULL));
    assert_only_for(MAY_USE, service_remove_checkpoint(caller, FIRST, "x", NULL));
    assert_only_for(MAY_USE, service_roll_back(caller, FIRST, NULL, false, NULL, NULL));
    assert_only_for(MAY_USE, service_fork(caller, FIRST, NULL, 1, &out, NULL));
    assert_only_for(MAY_USE, service_set_policy(caller, FIRST, object, false, &out, NULL));
    assert_only_for(MAY_USE, service_allow_rule(caller, FIRST, object, &out, NULL));
    assert_only_for(MAY_USE, service_open_guest(caller, FIRST, 0, NULL, NULL));
    assert_only_for(MAY_USE, service_issue_token(caller, FIRST, (TokenScope){}, NULL, NULL));
    assert_only_for(MAY_USE, service_bind_secret(caller, "KEY", object, NULL));
    assert_only_for(MAY_USE, service_issue_volume_token(caller, "x", NULL, NULL));
    assert_only_for(MAY_USE, service_open_volume(caller, "x", false, NULL, NULL));

    assert_only_for(MAY_APPROVE, service_decide_approval(caller, "x", (ApprovalDecision){}, NULL));
    assert_only_for(MAY_APPROVE, service_withdraw_answer(caller, FIRST, "x", NULL));

    assert_only_for(MAY_MANAGE, service_set_secret(caller, "KEY", object, NULL, NULL, NULL));
    assert_only_for(MAY_MANAGE, service_remove_secret(caller, "KEY", NULL));
    assert_only_for(MAY_MANAGE, service_save_profile(caller, FIRST, "x", NULL, &out, NULL));
    assert_only_for(MAY_MANAGE, service_create_key(caller, object, &out, NULL));
    assert_only_for(MAY_MANAGE, service_list_keys(caller, &out, NULL));
    assert_only_for(MAY_MANAGE, service_remove_key(caller, "x", (char[KEY_ID_SIZE]){}, NULL));
    assert_only_for(MAY_MANAGE, service_save_template(caller, FIRST, NULL, true, "x", NULL));
    assert_only_for(MAY_MANAGE, service_tag_template(caller, "base", "x", NULL));
    assert_only_for(MAY_MANAGE, service_remove_template(caller, "x", NULL));
    assert_only_for(MAY_MANAGE, service_begin_upload(caller, "x", NULL, NULL));
    assert_only_for(MAY_MANAGE, service_begin_build(caller, NULL, NULL, NULL, NULL));
    assert_only_for(MAY_MANAGE, service_prune_build_cache(caller, NULL));
    assert_only_for(MAY_MANAGE, service_create_volume(caller, object, &out, NULL));
    assert_only_for(MAY_MANAGE, service_remove_volume(caller, "x", NULL));
    assert_only_for(MAY_MANAGE, service_measure_space(caller, NULL, NULL));

    json_auto_t *from_host = json_pack("{s{}}", "source");
    assert_only_for(MAY_OPERATE, service_set_secret(caller, "KEY", from_host, NULL, NULL, NULL));
    assert_only_for(MAY_OPERATE, service_rotate_master_key(caller, NULL));
    assert_only_for(MAY_OPERATE, service_warm_template(caller, "base", object, &out, NULL));
    assert_only_for(MAY_OPERATE, service_list_lost_sandboxes(caller, &out, NULL));
    assert_only_for(MAY_OPERATE, service_recover_sandboxes(caller, &out, NULL));
    assert_only_for(MAY_OPERATE, service_stage_backup(caller, 0, NULL, NULL, NULL));
    assert_only_for(MAY_OPERATE, service_finish_backup(caller, "0123456789ab", NULL));
    assert_only_for(MAY_OPERATE, service_list_backups(caller, &out, NULL));
    assert_only_for(MAY_OPERATE, service_forget_backup(caller, "0123456789ab", NULL));
    assert_only_for(MAY_OPERATE, service_shut_down(caller, NULL));
}

static void append_id(void *ids, const SandboxInfo *info) {
    buf_append(ids, str_from(info->id));
}

static void assert_sees(const Caller *caller, const char *expected) {
    _buf_ Buf listed = {}, found = {};
    assert_ok(service_list_sandboxes(caller, &(SandboxQuery){}, append_id, &listed, NULL));
    assert_string_equal(buf_cstr(&listed), expected);

    const char *const ids[] = {FIRST, SECOND, FOREIGN};
    FOR_EACH(id, ids) {
        _sandbox_info_ SandboxInfo info = {};
        int r = service_get_sandbox(caller, *id, FIND_AT_ONCE, &info, NULL);
        assert_true(r == 0 || r == -ENOENT);
        append_id(&found, &info);
    }
    assert_string_equal(buf_cstr(&found), expected);
}

TEST(a_caller_sees_its_tenant_and_an_agent_only_its_own) {
    _service_ Service *service = new_service();
    json_auto_t *key = json_pack("{ss}", "id", "one");
    assert_sees(&(Caller){service, ROLE_AGENT, "acme", .key = key}, FIRST);
    assert_sees(&(Caller){service, ROLE_APPROVER, "acme", .key = key}, FIRST SECOND);
    assert_sees(&(Caller){service, ROLE_ADMIN, "other"}, FOREIGN);
    assert_sees(&(Caller){service, ROLE_OPERATOR, "acme", .sees_all_tenants = true}, FIRST SECOND);
}

TEST(an_approver_observes_a_guest_but_neither_wakes_it_nor_runs_anything) {
    _service_ Service *service = new_service();
    _guest_ GuestHandle *guest = NULL;
    assert_ok(
        service_open_guest(&(Caller){service, ROLE_APPROVER, "acme"}, FIRST, GUEST_OBSERVE, &guest, NULL));
    assert_fails(guest_wake(guest, NULL), ERR_NOT_RUNNING);
    assert_fails(guest_start_command(guest, &(CommandSpec){}, &(Command){}, NULL), -EACCES);
}

TEST(a_ports_token_opens_that_port_of_that_sandbox_alone) {
    _service_ Service *service = new_service();
    const TokenScope scope = {TOKEN_FOR_PORT, 8000};
    SandboxToken token, seen;
    assert_ok(service_issue_token(&(Caller){service, ROLE_ADMIN, "acme"}, FIRST, scope, &token, NULL));
    Str text = str_from(token.text);
    assert_true(service_check_token(service, STR(FIRST), scope, text, &seen));
    assert_false(service_check_token(service, STR(SECOND), scope, text, &seen));
    assert_false(service_check_token(service, STR(FIRST), (TokenScope){TOKEN_FOR_PORT, 8001}, text, &seen));
    assert_false(service_check_token(service, STR(FIRST), (TokenScope){TOKEN_FOR_GUEST}, text, &seen));
    FOR_EACH_CASE(500) {
        _buf_ Buf changed = {};
        buf_append(&changed, text);
        mutate(&changed);
        assert_int_equal(service_check_token(service, STR(FIRST), scope, buf_str(&changed), &seen),
                         str_equal(buf_str(&changed), text));
    }

    _caller_ Caller bearer = {};
    _guest_ GuestHandle *guest = NULL;
    assert_ok(service_authenticate_token(service, &token, &bearer, NULL));
    assert_fails(service_open_guest(&bearer, SECOND, 0, &guest, NULL), -ENOENT);
    assert_fails(service_remove_sandbox(&bearer, FIRST, NULL), ERR_UNAUTHENTICATED);
    assert_ok(service_open_guest(&bearer, FIRST, 0, &guest, NULL));
    assert_fails(guest_start_command(guest, &(CommandSpec){}, &(Command){}, NULL), -EACCES);

    token.scope = (TokenScope){TOKEN_FOR_GUEST};
    assert_fails(service_authenticate_token(service, &token, &bearer, NULL), ERR_UNAUTHENTICATED);
    assert_fails(service_authenticate_public(service, STR(FIRST), 8000, &bearer, NULL), -EACCES);
}

/* Each is KEY.SHA256("PORT KEY SECRET"), where the secret of the last two ends in the name of their header.
 */
TEST(the_tokens_of_a_sandbox_from_before_hmac_are_still_accepted) {
    static const struct {
        TokenScope scope;
        const char *text;
    } tokens[] = {
        {{TOKEN_FOR_PORT, 8000}, "one.cd582840b74dd2c8481abfa7e30b84bc8caaec6fa0a1337c5f820df100d611fc"},
        {{TOKEN_FOR_GUEST}, "one.2e0fa1b5960071fe81eef18026af30bde188e6cea7170997dd9d456e3a4e1d4a"},
        {{TOKEN_FOR_ALL_PORTS}, ".6efd9a7c7936696bef5c53081d296c680b7e3668888045d16ed6495dd37c7e68"},
    };
    _service_ Service *service = new_service();
    spec_set_text(&add_sandbox(service, "dddddddddddd", "acme", "")->spec.port_secret, "0123abcd");
    FOR_EACH(token, tokens)
        assert_true(service_check_token(service, STR("dddddddddddd"), token->scope, str_from(token->text),
                                        &(SandboxToken){}));
}
