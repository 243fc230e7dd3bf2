/* The table of MCP tools, and how one is called. The tools themselves are in tools/.
 *
 * A tool's parameters are described once, and that description gives both its JSON Schema and the check of
 * its arguments.
 *
 * A model chooses the calls, and the caller may be an admin. So no tool may change a policy or a secret, or
 * approve a request: none calls the service for those. */
#pragma once

#include "api/mcp/text.h"
#include "service/guest.h"

/* The sandbox that a client's tools act on, and who is asking. The transport owns all of it. */
typedef struct {
    const Caller *caller;
    GuestHandle *guest;
    bool has_browser;
    Excerpt *progress; /* takes a command's output as it comes; NULL unless the client wants progress */
} McpTarget;

static inline const char *mcp_target_id(const McpTarget *target) {
    return guest_sandbox_id(target->guest);
}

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
    TOOL_WAKES = 1 << 0, /* the sandbox is resumed first */
    TOOL_READS_ONLY = 1 << 1,
    TOOL_DESTROYS = 1 << 2,
    TOOL_REACHES_OUT = 1 << 3,
    TOOL_BROWSES = 1 << 4,   /* it is offered only where there is a browser */
    TOOL_GIVES_PNG = 1 << 5, /* its output is an image in base64, not text */
} ToolTraits;

typedef struct {
    const char *name, *description;
    const Parameter *parameters; /* ends with an empty entry */
    ToolTraits traits;

    /* The arguments have been checked. The model sees what is in `out` even after a failure. Yields. */
    int (*call)(const McpTarget *target, const json_t *arguments, Buf *out, Error *err);
} McpTool;

extern const McpTool run_command_tool, check_job_tool, read_file_tool, write_file_tool, edit_file_tool,
    list_files_tool, checkpoint_tool, roll_back_tool, list_refusals_tool;
extern const McpTool browser_navigate_tool, browser_read_tool, browser_click_tool, browser_type_tool,
    browser_screenshot_tool;

json_t *mcp_tools_describe(bool has_browser);
const McpTool *mcp_tool_find(Str name);

/* `*ret` is a new object: the `given` arguments, which may be NULL, with the defaults filled in. */
int mcp_tool_check_arguments(const McpTool *tool, json_t *given, json_t **ret, Error *err);

/* Each returns a new result for tools/call. The first yields. */
json_t *mcp_tool_call(const McpTool *tool, const McpTarget *target, json_t *given);
json_t *mcp_tool_failure(const char *why);

static inline uint64_t argument_number(const json_t *arguments, const char *name) {
    return (uint64_t)json_integer_value(json_object_get(arguments, name));
}

static inline bool argument_flag(const json_t *arguments, const char *name) {
    return json_is_true(json_object_get(arguments, name));
}
