/* The /v1 API. Each handler parses a request, makes a call to the service, and writes out the result.
 * routes.c lists the routes, and docs/openapi.yaml describes them. */
#pragma once

#include "api/request.h"

/* Ends with an empty entry. */
extern const Route v1_routes[];

/* sandboxes.c */
int v1_create_sandbox(Request *request, Error *err);
int v1_list_sandboxes(Request *request, Error *err);
int v1_get_sandbox(Request *request, Error *err);
int v1_remove_sandbox(Request *request, Error *err);
int v1_extend_sandbox(Request *request, Error *err);
int v1_lease_sandbox(Request *request, Error *err);
int v1_pause(Request *request, Error *err);
int v1_suspend(Request *request, Error *err);
int v1_resume(Request *request, Error *err);
int v1_take_checkpoint(Request *request, Error *err);
int v1_list_checkpoints(Request *request, Error *err);
int v1_remove_checkpoint(Request *request, Error *err);
int v1_roll_back(Request *request, Error *err);
int v1_fork(Request *request, Error *err);

/* workspaces.c */
int v1_write_workspace(Request *request, Error *err);
int v1_read_workspace_diff(Request *request, Error *err);
int v1_read_workspace_changes(Request *request, Error *err);

/* backups.c */
int v1_stage_backup(Request *request, Error *err);
int v1_finish_backup(Request *request, Error *err);
int v1_list_backups(Request *request, Error *err);
int v1_forget_backup(Request *request, Error *err);

/* policy.c */
int v1_get_policy(Request *request, Error *err);
int v1_set_policy(Request *request, Error *err);
int v1_allow_rule(Request *request, Error *err);
int v1_list_approvals(Request *request, Error *err);
int v1_approve(Request *request, Error *err);
int v1_refuse(Request *request, Error *err);
int v1_read_audit(Request *request, Error *err);
int v1_verify_audit(Request *request, Error *err);

/* commands.c */
int v1_exec(Request *request, Error *err);
int v1_read_output(Request *request, Error *err);
int v1_write_stdin(Request *request, Error *err);
int v1_signal(Request *request, Error *err);
int v1_resize(Request *request, Error *err);
int v1_list_processes(Request *request, Error *err);
int v1_terminal(Request *request, Error *err);

/* files.c */
int v1_read_file(Request *request, Error *err);
int v1_write_file(Request *request, Error *err);
int v1_remove_file(Request *request, Error *err);
int v1_stat_file(Request *request, Error *err);
int v1_list_files(Request *request, Error *err);
int v1_move_file(Request *request, Error *err);
int v1_make_folder(Request *request, Error *err);
int v1_watch_files(Request *request, Error *err);
int v1_read_archive(Request *request, Error *err);
int v1_write_archive(Request *request, Error *err);

/* ports.c */
int v1_describe_port(Request *request, Error *err);
int v1_tunnel(Request *request, Error *err);
int v1_ssh_login(Request *request, Error *err);
int v1_ssh_stream(Request *request, Error *err);
int v1_describe_browser(Request *request, Error *err);
int v1_browser_dialog(Request *request, Error *err);
int v1_take_screenshot(Request *request, Error *err);
int v1_cdp(Request *request, Error *err);
int v1_cdp_by_token(Request *request, Error *err);

/* templates.c */
int v1_list_templates(Request *request, Error *err);
int v1_get_template(Request *request, Error *err);
int v1_put_template(Request *request, Error *err);
int v1_remove_template(Request *request, Error *err);
int v1_warm_template(Request *request, Error *err);
int v1_build_template(Request *request, Error *err);
int v1_upload_for_build(Request *request, Error *err);
int v1_prune_build_cache(Request *request, Error *err);

/* volumes.c */
int v1_create_volume(Request *request, Error *err);
int v1_list_volumes(Request *request, Error *err);
int v1_get_volume(Request *request, Error *err);
int v1_remove_volume(Request *request, Error *err);

/* credentials.c */
int v1_set_secret(Request *request, Error *err);
int v1_list_secrets(Request *request, Error *err);
int v1_remove_secret(Request *request, Error *err);
int v1_save_profile(Request *request, Error *err);
int v1_rotate_master_key(Request *request, Error *err);
int v1_create_key(Request *request, Error *err);
int v1_list_keys(Request *request, Error *err);
int v1_remove_key(Request *request, Error *err);
int v1_make_console_link(Request *request, Error *err);
int v1_start_console_session(Request *request, Error *err);
int v1_end_console_session(Request *request, Error *err);
int v1_make_console_ticket(Request *request, Error *err);

/* host.c */
int v1_health(Request *request, Error *err);
int v1_get_status(Request *request, Error *err);
int v1_metrics(Request *request, Error *err);
int v1_follow_events(Request *request, Error *err);
int v1_measure_space(Request *request, Error *err);
int v1_get_recovery(Request *request, Error *err);
int v1_recover(Request *request, Error *err);
int v1_check_store(Request *request, Error *err);
int v1_shut_down(Request *request, Error *err);

/* openapi.c. The document is borrowed. */
int v1_openapi(Request *request, Error *err);
json_t *v1_openapi_document(void);

/* Fails if a query parameter that the document calls a boolean is not one. "recursive=no" must not mean yes.
 */
int v1_check_flags(const Request *request, const Route *route, Error *err);

/* nodes.c */
int v1_describe_fleet(Request *request, Error *err);
int v1_list_nodes(Request *request, Error *err);
int v1_make_join_token(Request *request, Error *err);
int v1_drain_node(Request *request, Error *err);
int v1_undrain_node(Request *request, Error *err);
int v1_remove_node(Request *request, Error *err);
int v1_move(Request *request, Error *err);

#define METRICS_TYPE "text/plain; version=0.0.4"

/* The operator's metrics that name no tenant and no sandbox. Yields. */
void v1_put_fleet_metrics(Buf *out, const Server *server);

/* Gives {"token", "expires"}, for `caller`. Yields. */
int v1_issue_console_token(Request *request, const Caller *caller, ConsoleTokenKind kind,
                           const ConsoleSession *session, json_t **ret, Error *err);

/* oversight.c */
int v1_add_webhook(Request *request, Error *err);
int v1_list_webhooks(Request *request, Error *err);
int v1_remove_webhook(Request *request, Error *err);
int v1_test_webhook(Request *request, Error *err);
int v1_describe_sso(Request *request, Error *err);
int v1_sign_in(Request *request, Error *err);
int v1_sign_out(Request *request, Error *err);

/* policy.c */
int v1_read_feed(Request *request, Error *err);
int v1_read_admin_log(Request *request, Error *err);
int v1_verify_admin_log(Request *request, Error *err);
int v1_withdraw_answer(Request *request, Error *err);
