/* The routes of /v1. A unit test compares this table with docs/openapi.yaml. */
#include "api/e2b/routes.h"
#include "api/mcp/transport.h"
#include "api/v1/v1.h"

#define SANDBOX "/v1/sandboxes/{id}"
#define PROCESS SANDBOX "/processes/{pid}"

const Route v1_routes[] = {
    {"GET", "/healthz", v1_health, MAY_ANYONE},
    {"GET", "/metrics", v1_metrics, MAY_READ},
    {"GET", "/v1", v1_get_status, MAY_READ},
    {"GET", "/v1/openapi.json", v1_openapi, MAY_ANYONE},
    {"GET", "/v1/events", v1_follow_events, MAY_READ},
    {"POST", "/v1/shutdown", v1_shut_down, MAY_OPERATE},
    {"GET", "/v1/space", v1_measure_space, MAY_MANAGE},
    {"GET", "/v1/recovery", v1_get_recovery, MAY_OPERATE},
    {"POST", "/v1/recovery", v1_recover, MAY_OPERATE},
    {"POST", "/v1/store/check", v1_check_store, MAY_OPERATE},
    {"GET", "/v1/backups", v1_list_backups, MAY_OPERATE},
    {"POST", "/v1/backups", v1_stage_backup, MAY_OPERATE},
    {"POST", "/v1/backups/{backup}/finish", v1_finish_backup, MAY_OPERATE},
    {"DELETE", "/v1/backups/{backup}", v1_forget_backup, MAY_OPERATE},

    {"GET", "/v1/fleet/{ca}", v1_describe_fleet, MAY_ANYONE},
    {"POST", "/v1/join-tokens", v1_make_join_token, MAY_OPERATE},
    {"GET", "/v1/nodes", v1_list_nodes, MAY_OPERATE},
    {"POST", "/v1/nodes/{name}/drain", v1_drain_node, MAY_OPERATE},
    {"POST", "/v1/nodes/{name}/undrain", v1_undrain_node, MAY_OPERATE},
    {"DELETE", "/v1/nodes/{name}", v1_remove_node, MAY_OPERATE},

    {"GET", "/v1/templates", v1_list_templates, MAY_READ},
    {"GET", "/v1/templates/{name}", v1_get_template, MAY_MANAGE},
    {"PUT", "/v1/templates/{name}", v1_put_template, MAY_MANAGE},
    {"DELETE", "/v1/templates/{name}", v1_remove_template, MAY_MANAGE},
    {"POST", "/v1/templates/{name}/snapshots", v1_warm_template, MAY_OPERATE},
    {"POST", "/v1/templates/{name}/builds", v1_build_template, MAY_MANAGE},
    {"PUT", "/v1/build-cache/{key}", v1_upload_for_build, MAY_MANAGE, ROUTE_STREAMS_BODY},
    {"DELETE", "/v1/build-cache", v1_prune_build_cache, MAY_MANAGE},

    {"POST", "/v1/volumes", v1_create_volume, MAY_MANAGE},
    {"GET", "/v1/volumes", v1_list_volumes, MAY_READ},
    {"GET", "/v1/volumes/{name}", v1_get_volume, MAY_READ},
    {"DELETE", "/v1/volumes/{name}", v1_remove_volume, MAY_MANAGE},

    {"POST", "/v1/sandboxes", v1_create_sandbox, MAY_USE},
    {"GET", "/v1/sandboxes", v1_list_sandboxes, MAY_READ},
    {"GET", SANDBOX, v1_get_sandbox, MAY_READ},
    {"DELETE", SANDBOX, v1_remove_sandbox, MAY_USE},
    {"POST", SANDBOX "/extend", v1_extend_sandbox, MAY_USE},
    {"POST", SANDBOX "/lease", v1_lease_sandbox, MAY_USE},

    {"POST", SANDBOX "/pause", v1_pause, MAY_USE},
    {"POST", SANDBOX "/suspend", v1_suspend, MAY_USE},
    {"POST", SANDBOX "/resume", v1_resume, MAY_USE},
    {"POST", SANDBOX "/checkpoints", v1_take_checkpoint, MAY_USE},
    {"GET", SANDBOX "/checkpoints", v1_list_checkpoints, MAY_READ},
    {"DELETE", SANDBOX "/checkpoints/{checkpoint}", v1_remove_checkpoint, MAY_USE},
    {"POST", SANDBOX "/rollback", v1_roll_back, MAY_USE},
    {"POST", SANDBOX "/fork", v1_fork, MAY_USE},
    {"POST", SANDBOX "/move", v1_move, MAY_OPERATE},

    {"GET", "/v1/audit", v1_read_feed, MAY_READ},
    {"GET", "/v1/audit/admin", v1_read_admin_log, MAY_MANAGE},
    {"GET", "/v1/audit/admin/verify", v1_verify_admin_log, MAY_MANAGE},
    {"GET", SANDBOX "/audit", v1_read_audit, MAY_READ},
    {"GET", SANDBOX "/audit/verify", v1_verify_audit, MAY_READ},
    {"GET", SANDBOX "/policy", v1_get_policy, MAY_READ},
    {"PUT", SANDBOX "/policy", v1_set_policy, MAY_USE},
    {"POST", SANDBOX "/policy/allow", v1_allow_rule, MAY_USE},
    {"DELETE", SANDBOX "/policy/approvals/{request}", v1_withdraw_answer, MAY_APPROVE},
    {"GET", "/v1/approvals", v1_list_approvals, MAY_READ},
    {"POST", "/v1/approvals/{request}/approve", v1_approve, MAY_APPROVE},
    {"POST", "/v1/approvals/{request}/refuse", v1_refuse, MAY_APPROVE},

    {"POST", SANDBOX "/exec", v1_exec, MAY_USE},
    {"GET", SANDBOX "/terminal", v1_terminal, MAY_USE},
    {"GET", SANDBOX "/processes", v1_list_processes, MAY_READ},
    {"GET", PROCESS "/output", v1_read_output, MAY_USE},
    {"POST", PROCESS "/stdin", v1_write_stdin, MAY_USE, ROUTE_STREAMS_BODY},
    {"POST", PROCESS "/signal", v1_signal, MAY_USE},
    {"POST", PROCESS "/resize", v1_resize, MAY_USE},

    {"GET", SANDBOX "/files", v1_read_file, MAY_USE},
    {"PUT", SANDBOX "/files", v1_write_file, MAY_USE, ROUTE_STREAMS_BODY},
    {"DELETE", SANDBOX "/files", v1_remove_file, MAY_USE},
    {"GET", SANDBOX "/files/stat", v1_stat_file, MAY_USE},
    {"GET", SANDBOX "/files/list", v1_list_files, MAY_USE},
    {"GET", SANDBOX "/files/watch", v1_watch_files, MAY_USE},
    {"POST", SANDBOX "/files/move", v1_move_file, MAY_USE},
    {"POST", SANDBOX "/files/mkdir", v1_make_folder, MAY_USE},
    {"GET", SANDBOX "/archive", v1_read_archive, MAY_USE},
    {"PUT", SANDBOX "/archive", v1_write_archive, MAY_USE, ROUTE_STREAMS_BODY},

    {"PUT", SANDBOX "/workspace", v1_write_workspace, MAY_USE, ROUTE_STREAMS_BODY},
    {"GET", SANDBOX "/workspace/diff", v1_read_workspace_diff, MAY_USE},
    {"GET", SANDBOX "/workspace/changes", v1_read_workspace_changes, MAY_USE},

    {"POST", SANDBOX "/mcp", mcp_serve, MAY_USE, ROUTE_STREAMS_BODY},

    {"GET", SANDBOX "/browser", v1_describe_browser, MAY_USE},
    {"GET", SANDBOX "/browser/screenshot", v1_take_screenshot, MAY_USE},
    {"POST", SANDBOX "/browser/dialog", v1_browser_dialog, MAY_USE},
    {"GET", SANDBOX "/browser/cdp", v1_cdp, MAY_USE},
    {"GET", "/v1/cdp/{sandbox}", v1_cdp_by_token, MAY_ANYONE},

    {"GET", SANDBOX "/ports/{port}", v1_describe_port, MAY_USE},
    {"GET", SANDBOX "/ports/{port}/tunnel", v1_tunnel, MAY_USE, ROUTE_HALF_CLOSES},

    {"POST", SANDBOX "/ssh", v1_ssh_login, MAY_USE},
    {"GET", SANDBOX "/ssh/{stream}", v1_ssh_stream, MAY_USE, ROUTE_HALF_CLOSES},

    {"POST", "/v1/e2b", e2b_get_address, MAY_READ},

    {"GET", "/v1/secrets", v1_list_secrets, MAY_READ},
    {"PUT", "/v1/secrets/{name}", v1_set_secret, MAY_MANAGE},
    {"DELETE", "/v1/secrets/{name}", v1_remove_secret, MAY_MANAGE},
    {"POST", SANDBOX "/profile", v1_save_profile, MAY_MANAGE},
    {"POST", "/v1/master-key/rotate", v1_rotate_master_key, MAY_OPERATE},

    {"GET", "/v1/keys", v1_list_keys, MAY_MANAGE},
    {"POST", "/v1/keys", v1_create_key, MAY_MANAGE},
    {"DELETE", "/v1/keys/{name}", v1_remove_key, MAY_MANAGE},

    {"GET", "/v1/webhooks", v1_list_webhooks, MAY_MANAGE},
    {"POST", "/v1/webhooks", v1_add_webhook, MAY_MANAGE},
    {"DELETE", "/v1/webhooks/{name}", v1_remove_webhook, MAY_MANAGE},
    {"POST", "/v1/webhooks/{name}/test", v1_test_webhook, MAY_MANAGE},

    {"GET", "/v1/sso", v1_describe_sso, MAY_ANYONE},
    {"POST", "/v1/sso/sessions", v1_sign_in, MAY_ANYONE, ROUTE_STREAMS_BODY},
    {"DELETE", "/v1/sso/session", v1_sign_out, MAY_READ},

    {"POST", "/v1/console/links", v1_make_console_link, MAY_READ},
    {"POST", "/v1/console/sessions", v1_start_console_session, MAY_READ},
    {"DELETE", "/v1/console/session", v1_end_console_session, MAY_READ},
    {"POST", "/v1/console/tickets", v1_make_console_ticket, MAY_READ},
    {},
};
