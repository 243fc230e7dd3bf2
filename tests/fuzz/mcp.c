/* A message from an MCP client, as far as it gets without a sandbox; and the same bytes as a guest's output.
 */
#include "fuzz.h"

#include "api/mcp/protocol.h"
#include "api/mcp/tools.h"

static void as_output(Str input) {
    _excerpt_ Excerpt excerpt = {.head_limit = 5, .tail_limit = 7};
    _buf_ Buf text = {};
    excerpt_add(&excerpt, input);
    excerpt_write(&excerpt, &text);
    assert(str_is_utf8(buf_str(&text)));
    assert(!str_has(text_last_line(input), '\n') && !str_has(text_last_line(input), '\r'));
}

static void as_message(const json_t *message) {
    _head_ HttpHead head = {};
    json_auto_t *result = NULL;
    const McpTool *tool = mcp_tool_find(json_str(mcp_parameter(message, "name")));
    mcp_add_headers(&head, message);
    FOR_EACH_OF(field, head.fields, head.n_fields)
        assert(!str_has_control(field->value));
    if (tool) {
        mcp_tool_check_arguments(tool, mcp_parameter(message, "arguments"), &result, &(Error){});
        return;
    }
    McpReply reply = mcp_answer(&(McpTarget){}, &head, message);
    result = reply.body;
    assert((reply.status == 202) == !result);
    assert(!result || !mcp_id(message) || json_equal(mcp_id(result), mcp_id(message)));
}

static void fuzz(Str input) {
    json_auto_t *message = NULL;
    as_output(input);
    if (mcp_parse(input, &message, NULL) == 0 && !json_is_array(message))
        as_message(message);
    json_decref(mcp_failure(message, &(Error){"no"}));
}
