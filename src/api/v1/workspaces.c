/* The routes of a sandbox's workspace.
 *
 * The server runs no git. A script in the guest compares the files, so what these routes return is the
 * guest's word. The CLI checks it against the id of the base, which the guest cannot change. */
#include "api/v1/v1.h"
#include "copy/diff.h"
#include "guest_client/files.h"
#include "image/stock.h"
#include "protocol/workspace.h"
#include "service/sandboxes.h"

#define SCRIPT_TIMEOUT (30 * MINUTE)

enum {
    MAX_ERROR_OUTPUT = 400,
    MAX_LISTED_FILES = 3000,
    STATUS_NOT_FOUND = 127, /* of a command */
};

typedef struct {
    json_t *description;
    const json_t *workspace; /* in the description */
    GuestHandle *guest;
    Call call;
    Command script;
    Buf errors;
} WorkspaceOperation;

static void operation_free(WorkspaceOperation *operation) {
    call_close(&operation->call);
    command_close(&operation->script);
    guest_close(operation->guest);
    json_decref(operation->description);
    buf_free(&operation->errors);
}
#define _operation_ _cleanup_(operation_free)

static int begin(const Request *request, WorkspaceOperation *operation, Error *err) {
    TRY(service_describe_sandbox(&request->caller, request_id(request), &operation->description, err));
    operation->workspace = json_object_get(operation->description, "workspace");
    if (!json_is_object(operation->workspace))
        return fail(err, -EINVAL, "this sandbox has no workspace; create one with `--workspace DIR`");
    return service_open_guest(&request->caller, json_text(operation->description, "id"), GUEST_WAKE,
                              &operation->guest, err);
}

static const char *owner_of(const WorkspaceOperation *operation) {
    return json_string_value(json_object_get(operation->workspace, "user"))
               ?: guest_default_user(operation->guest);
}

/* A template may have files there, as one that was saved from another workspace does. They would look like
 * the task's work. */
static int clear_folder(WorkspaceOperation *operation, Str path, Error *err) {
    int r = guest_remove(guest_channel(operation->guest),
                         &(FileRequest){path, STR("root"), FLAG_RECURSIVE | FLAG_PRIVILEGED}, err);
    return r == -ENOENT ? 0 : r;
}

int v1_write_workspace(Request *request, Error *err) {
    _operation_ WorkspaceOperation operation = {};
    TRY(begin(request, &operation, err));
    TRY(clear_folder(&operation, STR(WORKSPACE_PATH), err));
    TRY(clear_folder(&operation, STR(WORKSPACE_STORE), err));
    const FileRequest root = {STR("/"), str_from(owner_of(&operation)), FLAG_PRIVILEGED};
    TRY(guest_write_archive(guest_channel(operation.guest), &root, STR(""), &operation.call, err));
    TRY(request_pass_body(request, &operation.call, err));
    return guest_finish_write(&operation.call, NULL, NEVER, err);
}

static int start_script(WorkspaceOperation *operation, const char *action, Error *err) {
    _strv_ Strv argv = {};
    STRV_ADD(&argv, "sh", "-c");
    strv_add(&argv, stock_file("workspace/changes"));
    STRV_ADD(&argv, "changes", action, WORKSPACE_STORE, WORKSPACE_PATH,
             json_text(operation->workspace, "base"), json_text(operation->workspace, "head"));
    const CommandSpec spec = {.argv = argv,
                              .user = owner_of(operation),
                              .timeout = SCRIPT_TIMEOUT,
                              .flags = FLAG_OWN | FLAG_FOLLOW};
    return guest_start_command(operation->guest, &spec, &operation->script, err);
}

static int report_failure(WorkspaceOperation *operation, const CommandEvent *exit, Error *err) {
    if (exit->status == STATUS_NOT_FOUND)
        return fail(err, -EOPNOTSUPP,
                    "this sandbox has no git; install it there, or use `airlock diff`, which needs none");
    if (exit->timed_out)
        return fail(err, -ETIMEDOUT,
                    "the sandbox took over %d minutes to compare its files; ignore more of them",
                    (int)(SCRIPT_TIMEOUT / MINUTE));
    Str said = buf_str(&operation->errors);
    str_strip_suffix(&said, STR("\n"));
    return fail(err, ERR_COMMAND_FAILED, "the sandbox cannot compare its files: %.*s", (int)said.len,
                said.ptr);
}

/* Returns 1 with the next bytes of the script's output, or 0 once it has succeeded. */
static int read_output(WorkspaceOperation *operation, Str *ret, Error *err) {
    CommandEvent event;
    while (TRY(command_next(&operation->script, &event, err))) {
        if (event.kind == COMMAND_GAP)
            return call_protocol_error(err);
        if (event.kind == COMMAND_STDERR)
            buf_append(&operation->errors,
                       str_head(event.data, MAX_ERROR_OUTPUT - buf_len(&operation->errors)));
        if (event.kind == COMMAND_STDOUT) {
            *ret = event.data;
            return 1;
        }
    }
    return event.status == 0 ? 0 : report_failure(operation, &event, err);
}

typedef struct {
    const Diff *diff;
    const char *base, *result;
    Buf *json;
} Rendering;

/* A large diff takes too long for the event loop. */
static int render(void *argument) {
    const Rendering *rendering = argument;
    json_auto_t *described =
        diff_to_json(rendering->diff, rendering->base, rendering->result, MAX_LISTED_FILES);
    json_append(rendering->json, described);
    return 0;
}

int v1_read_workspace_diff(Request *request, Error *err) {
    _operation_ WorkspaceOperation operation = {};
    _diff_ Diff diff = {};
    TRY(begin(request, &operation, err));
    TRY(start_script(&operation, query_flag(request, "stat") ? "stat" : "patch", err));
    for (Str bytes; !diff.is_truncated && TRY(read_output(&operation, &bytes, err));) {
        buf_append(&diff.text, bytes);
        diff.is_truncated = buf_len(&diff.text) > DIFF_MAX_SHOWN;
    }

    Str line, rest;
    GitId result;
    if (!str_cut(buf_str(&diff.text), '\n', &line, &rest) || !git_id_parse(line, &result))
        return call_protocol_error(err);
    buf_consume(&diff.text, line.len + 1);
    TRY(diff_parse(&diff, err));

    _buf_ Buf json = {};
    TRY(fiber_offload(render,
                      &(Rendering){&diff, json_text(operation.workspace, "base"), result.hex, &json}));
    TRY(respond_begin(request, STR("application/json")));
    return respond_bytes(request, buf_str(&json));
}

int v1_read_workspace_changes(Request *request, Error *err) {
    _operation_ WorkspaceOperation operation = {};
    Str bytes;
    TRY(begin(request, &operation, err));
    TRY(start_script(&operation, query_flag(request, "commits") ? "commits" : "objects", err));
    int more = TRY(read_output(&operation, &bytes, err));
    TRY(respond_begin(request, STR("application/octet-stream")));
    for (; more; more = TRY(read_output(&operation, &bytes, err)))
        TRY(respond_bytes(request, bytes));
    return 0;
}
