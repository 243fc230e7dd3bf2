#include "api/mcp/message.h"

#include "crypto/primitives.h"

#define ENCODED_PREFIX STR("=?base64?")
#define ENCODED_SUFFIX STR("?=")

int mcp_parse(Str text, json_t **ret, Error *err) {
    Error why;
    *ret = NULL;
    if (json_parse(text, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, ret, &why) < 0)
        return fail(err, -EINVAL, "%s; send one JSON-RPC message", why.message);
    return 0;
}

json_t *mcp_id(const json_t *message) {
    json_t *id = json_object_get(message, "id");
    return json_is_string(id) || json_is_integer(id) ? id : NULL;
}

json_t *mcp_parameter(const json_t *message, const char *name) {
    return json_object_get(json_object_get(message, "params"), name);
}

static json_t *method_of(const json_t *message) {
    return json_object_get(message, "method");
}

bool mcp_has_method(const json_t *message, const char *method) {
    return str_equal(json_str(method_of(message)), str_from(method));
}

json_t *mcp_own_version(const json_t *message) {
    return json_object_get(mcp_parameter(message, "_meta"), MCP_META("protocolVersion"));
}

json_t *mcp_cancelled_id(const json_t *message) {
    return mcp_has_method(message, "notifications/cancelled") && !json_object_get(message, "id")
               ? mcp_parameter(message, "requestId")
               : NULL;
}

static json_t *tool_of(const json_t *message) {
    return mcp_has_method(message, "tools/call") ? mcp_parameter(message, "name") : NULL;
}

json_t *mcp_progress_token(const json_t *message) {
    json_t *token = json_object_get(mcp_parameter(message, "_meta"), "progressToken");
    return tool_of(message) && (json_is_string(token) || json_is_integer(token)) ? token : NULL;
}

static const struct MirroredHeader {
    const char *header;
    json_t *(*source)(const json_t *message);
    bool may_be_encoded;
} mirrors[] = {
    {MCP_VERSION_HEADER, mcp_own_version},
    {"Mcp-Method", method_of},
    {"Mcp-Name", tool_of, true},
};

static void encode(Buf *out, Str value) {
    if (str_is_word(value, "-_./")) {
        buf_append(out, value);
        return;
    }
    buf_append(out, ENCODED_PREFIX);
    base64_encode(out, value);
    buf_append(out, ENCODED_SUFFIX);
}

void mcp_add_headers(HttpHead *head, const json_t *message) {
    FOR_EACH(mirror, mirrors) {
        _buf_ Buf value = {};
        if (!mcp_own_version(message) || !json_is_string(mirror->source(message)))
            continue;
        encode(&value, json_str(mirror->source(message)));
        http_add_field(head, str_from(mirror->header), http_keep(head, buf_str(&value)));
    }
}

static bool agrees(const struct MirroredHeader *mirror, Str header, Str wanted) {
    _buf_ Buf decoded = {};
    Str inner = header;
    if (mirror->may_be_encoded && str_strip_prefix(&inner, ENCODED_PREFIX) &&
        str_strip_suffix(&inner, ENCODED_SUFFIX))
        return base64_decode(&decoded, inner) >= 0 && str_equal(buf_str(&decoded), wanted);
    return str_equal(header, wanted);
}

int mcp_check_headers(const HttpHead *head, const json_t *message, Error *err) {
    FOR_EACH(mirror, mirrors) {
        const json_t *source = mirror->source(message);
        Str name = str_from(mirror->header);
        size_t count = http_field_count(head, name);
        if (!json_is_string(source) || (count == 0 && !mcp_own_version(message)))
            continue;
        if (count != 1 || !agrees(mirror, http_field(head, name), json_str(source)))
            return fail(err, -EINVAL, "the header %s %s; send it once, with the value that the body has",
                        mirror->header, count == 0 ? "is missing" : "does not match the body");
    }
    return 0;
}
