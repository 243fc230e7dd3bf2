#include "api/mcp/tools.h"

#include "api/mcp/message.h"

static const McpTool *const tools[] = {
    &run_command_tool,   &check_job_tool,          &read_file_tool,    &write_file_tool,
    &edit_file_tool,     &list_files_tool,         &checkpoint_tool,   &roll_back_tool,
    &list_refusals_tool, &browser_navigate_tool,   &browser_read_tool, &browser_click_tool,
    &browser_type_tool,  &browser_screenshot_tool,
};

static const char *const type_names[] = {
    [PARAMETER_STRING] = "string",
    [PARAMETER_INTEGER] = "integer",
    [PARAMETER_BOOLEAN] = "boolean",
};

static json_t *describe_parameter(const Parameter *parameter) {
    json_t *schema =
        json_pack("{ss, ss}", "type", type_names[parameter->type], "description", parameter->description);
    if (parameter->type == PARAMETER_INTEGER)
        json_object_update_new(
            schema, json_pack("{sI, sI, so*}", "minimum", parameter->min, "maximum", parameter->max,
                              "default", parameter->fallback ? json_integer(parameter->fallback) : NULL));
    return schema;
}

static json_t *describe_tool(const McpTool *tool) {
    json_t *properties = json_object(), *required = json_array();
    for (const Parameter *parameter = tool->parameters; parameter->name; parameter++) {
        json_object_set_new(properties, parameter->name, describe_parameter(parameter));
        if (parameter->is_required)
            json_array_append_new(required, json_string(parameter->name));
    }
    json_t *schema = json_pack("{ss, so, so, sb}", "type", "object", "properties", properties, "required",
                               required, "additionalProperties", false);
    json_t *hints =
        json_pack("{sb, sb, sb}", "readOnlyHint", tool->traits & TOOL_READS_ONLY, "destructiveHint",
                  tool->traits & TOOL_DESTROYS, "openWorldHint", tool->traits & TOOL_REACHES_OUT);
    return json_pack("{ss, ss, so, so}", "name", tool->name, "description", tool->description, "inputSchema",
                     schema, "annotations", hints);
}

json_t *mcp_tools_describe(bool has_browser) {
    json_t *list = json_array();
    FOR_EACH(tool, tools)
        if (has_browser || !((*tool)->traits & TOOL_BROWSES))
            json_array_append_new(list, describe_tool(*tool));
    return list;
}

const McpTool *mcp_tool_find(Str name) {
    FOR_EACH(tool, tools)
        if (str_equal(name, str_from((*tool)->name)))
            return *tool;
    return NULL;
}

static int check_string(const Parameter *parameter, const json_t *value, Error *err) {
    json_int_t length = (json_int_t)json_string_length(value);
    if (!json_is_string(value))
        return fail(err, -EINVAL, "\"%s\" is not a string; give one", parameter->name);
    if (length < parameter->min || length > parameter->max)
        return fail(err, -EINVAL, "\"%s\" has %lld bytes; give %lld to %lld", parameter->name, length,
                    parameter->min, parameter->max);
    if (str_has(json_str(value), '\0'))
        return fail(err, -EINVAL, "\"%s\" holds a NUL; have a command make such bytes, as printf does",
                    parameter->name);
    return 0;
}

/* To JSON Schema, 5.0 is an integer. */
static bool is_whole_within(const json_t *value, json_int_t min, json_int_t max) {
    double number = json_number_value(value);
    return json_is_number(value) && number >= (double)min && number <= (double)max &&
           number == (double)(json_int_t)number;
}

static int take_argument(const Parameter *parameter, json_t *value, json_t *arguments, Error *err) {
    const char *name = parameter->name;
    bool is_absent = !value || json_is_null(value); /* models often send null for what they mean to omit */
    if (is_absent && parameter->is_required)
        return fail(err, -EINVAL, "\"%s\" is missing; give it", name);
    if (is_absent)
        return parameter->fallback ? json_object_set_new(arguments, name, json_integer(parameter->fallback))
                                   : 0;

    switch (parameter->type) {
    case PARAMETER_STRING:
        TRY(check_string(parameter, value, err));
        break;
    case PARAMETER_BOOLEAN:
        if (!json_is_boolean(value))
            return fail(err, -EINVAL, "\"%s\" is not a boolean; give true or false", name);
        break;
    case PARAMETER_INTEGER:
        if (!is_whole_within(value, parameter->min, parameter->max))
            return fail(err, -EINVAL, "\"%s\" is not in range; give a whole number from %lld to %lld", name,
                        parameter->min, parameter->max);
        return json_object_set_new(arguments, name, json_integer((json_int_t)json_number_value(value)));
    }
    return json_object_set(arguments, name, value);
}

static int check_is_parameter(const McpTool *tool, const char *name, Error *err) {
    _buf_ Buf known = {};
    for (const Parameter *parameter = tool->parameters; parameter->name; parameter++) {
        if (streq(parameter->name, name))
            return 0;
        buf_printf(&known, "%s%s", buf_len(&known) ? ", " : "", parameter->name);
    }
    return fail(err, -EINVAL, "%s has no argument \"%.50s\"; it takes %s", tool->name, name,
                buf_len(&known) ? buf_cstr(&known) : "none");
}

int mcp_tool_check_arguments(const McpTool *tool, json_t *given, json_t **ret, Error *err) {
    json_auto_t *arguments = json_object();
    const char *name;
    json_t *value;
    json_object_foreach(given, name, value)
        TRY(check_is_parameter(tool, name, err));
    for (const Parameter *parameter = tool->parameters; parameter->name; parameter++)
        TRY(take_argument(parameter, json_object_get(given, parameter->name), arguments, err));
    *ret = TAKE(arguments);
    return 0;
}

static json_t *make_result(Buf *text, const char *failure) {
    if (failure)
        text_note(text, "%s", failure);
    return json_pack("{s[{ss, ss}], sb}", "content", "type", "text", "text", buf_cstr(text), "isError",
                     failure != NULL);
}

static int run_tool(const McpTool *tool, const McpTarget *target, json_t *given, Buf *out, Error *err) {
    json_auto_t *arguments = NULL;
    TRY(mcp_tool_check_arguments(tool, given, &arguments, err));
    if (tool->traits & TOOL_WAKES)
        TRY(guest_wake(target->guest, err));
    return tool->call(target, arguments, out, err);
}

json_t *mcp_tool_call(const McpTool *tool, const McpTarget *target, json_t *given) {
    _buf_ Buf text = {};
    Error err = {};
    int r = run_tool(tool, target, given, &text, &err);
    if (r < 0 && service_is_stopping(target->caller->service))
        error_format(&err, "Airlock's server is stopping; " MCP_OUTCOME_UNKNOWN);
    if (r >= 0 && tool->traits & TOOL_GIVES_PNG)
        return json_pack("{s[{ss, ss, ss}], sb}", "content", "type", "image", "mimeType", "image/png", "data",
                         buf_cstr(&text), "isError", false);
    return make_result(&text, r >= 0 ? NULL : error_message(r, &err));
}

json_t *mcp_tool_failure(const char *why) {
    _buf_ Buf text = {};
    return make_result(&text, why);
}
