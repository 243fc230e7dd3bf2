/* The tools. Each is described once, and that gives both its schema and the check of its arguments.
 *
 * A tool is handed a sandbox and nothing of the caller, and none changes a policy, a secret or an approval.
 */
#pragma once

#include "api/mcp/text.h"
#include "sandbox/sandbox.h"

typedef enum {
    PARAMETER_STRING,
    PARAMETER_INTEGER,
    PARAMETER_BOOLEAN,
} ParameterType;

typedef struct {
    const char *name;
    ParameterType type;
    const char *description;
    json_int_t min, max; /* of an integer, or of a string's bytes */
    json_int_t fallback; /* for an integer that is not given */
    bool is_required;
} Parameter;

typedef enum {
    TOOL_WAKES = 1 << 0, /* it needs the guest running */
    TOOL_READS_ONLY = 1 << 1,
    TOOL_DESTROYS = 1 << 2,
    TOOL_REACHES_OUT = 1 << 3,
    TOOL_BROWSES = 1 << 4,   /* it is offered only where there is a browser */
    TOOL_GIVES_PNG = 1 << 5, /* in base64, in the place of text */
} ToolTraits;

typedef struct {
    const char *name, *description;
    const Parameter *parameters; /* ends with an empty entry */
    ToolTraits traits;

    /* The arguments have been checked. What it leaves in `out` is shown even if it fails. */
    int (*call)(Sandbox *sandbox, const json_t *arguments, Buf *out, Error *err);
} McpTool;

extern const McpTool run_command_tool, check_job_tool, read_file_tool, write_file_tool, edit_file_tool,
    list_files_tool, checkpoint_tool, roll_back_tool, list_refusals_tool;
extern const McpTool browser_navigate_tool, browser_read_tool, browser_click_tool, browser_type_tool,
    browser_screenshot_tool;

json_t *mcp_tools_describe(bool has_browser);
const McpTool *mcp_tool_find(Str name);

/* What was `given`, which may be NULL, with the fallbacks filled in. */
int mcp_tool_check_arguments(const McpTool *tool, json_t *given, json_t **ret, Error *err);

/* Each gives a result of tools/call. */
json_t *mcp_tool_call(const McpTool *tool, Sandbox *sandbox, json_t *given);
json_t *mcp_tool_failure(const char *why);

static inline uint64_t argument_number(const json_t *arguments, const char *name) {
    return (uint64_t)json_integer_value(json_object_get(arguments, name));
}

static inline bool argument_flag(const json_t *arguments, const char *name) {
    return json_is_true(json_object_get(arguments, name));
}
