/* The tools that take a checkpoint and roll back to one. */
#include "api/mcp/tools.h"
#include "service/lifecycle.h"
#include "service/sandboxes.h"

enum {
    MAX_ID = 64,
    MAX_OFFERED = 10,
};

static int checkpoint(const McpTarget *target, const json_t *arguments, Buf *out, Error *err) {
    json_auto_t *taken = NULL;
    TRY(service_take_checkpoint(target->caller, mcp_target_id(target), &taken, err));
    text_note(out, "took the checkpoint %s", json_text(taken, "id"));
    return 0;
}

const McpTool checkpoint_tool = {
    .name = "checkpoint",
    .description =
        "Save the whole sandbox as it is now, with its files, memory and running processes, and get an "
        "id for roll_back. Take one before a risky change. A sandbox can have 100.",
    .parameters = (const Parameter[]){{}},
    .call = checkpoint,
};

static bool still_exists(const McpTarget *target) {
    _sandbox_info_ SandboxInfo sandbox = {};
    return service_get_sandbox(target->caller, mcp_target_id(target), FIND_AT_ONCE, &sandbox, NULL) == 0 &&
           !sandbox.is_removing;
}

/* The service's error names a CLI command, which a model cannot run. So this one lists the checkpoints. */
static int offer_checkpoints(const McpTarget *target, Error *err) {
    json_auto_t *list = NULL;
    _buf_ Buf ids = {};
    TRY(service_list_checkpoints(target->caller, mcp_target_id(target), &list, err));
    size_t count = json_array_size(list);
    if (count == 0)
        return fail(err, -ENOENT, "the sandbox has no checkpoint; the checkpoint tool takes one");
    for (size_t i = count - MIN(count, MAX_OFFERED); i < count; i++)
        buf_printf(&ids, " %s", json_text(json_array_get(list, i), "id"));
    return fail(err, -ENOENT, "there is no such checkpoint; the latest, oldest first, are%s", buf_cstr(&ids));
}

static int roll_back(const McpTarget *target, const json_t *arguments, Buf *out, Error *err) {
    const char *id = json_text(arguments, "checkpoint");
    int r = service_roll_back(target->caller, mcp_target_id(target), *id ? id : NULL, false, NULL, err);
    TRY(r == -ENOENT && still_exists(target) ? offer_checkpoints(target, err) : r);
    text_note(out, "rolled back to %s", *id ? id : "the latest checkpoint");
    return 0;
}

const McpTool roll_back_tool = {
    .name = "roll_back",
    .description =
        "Take the sandbox's files, memory and processes back to a checkpoint. Changes since then are "
        "lost, commands under way end, and network connections are reset. Later checkpoints are kept. "
        "Nothing outside the sandbox is undone.",
    .parameters = (const Parameter[]){{"checkpoint", PARAMETER_STRING,
                                       "An id that checkpoint returned. Default: the latest", 0, MAX_ID},
                                      {}},
    .traits = TOOL_DESTROYS,
    .call = roll_back,
};
