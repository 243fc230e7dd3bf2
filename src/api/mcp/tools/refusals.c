/* The tool that says why a request did not leave the sandbox. */
#include "api/mcp/tools.h"
#include "service/audit.h"
#include "service/policy.h"

enum {
    SEARCHED = 8 * MIB, /* bytes at the end of the audit log */
    DEFAULT_COUNT = 10,
    MAX_COUNT = 50,
    MAX_SHOWN = 256, /* of a method or a path */
};

static void append_cut(Buf *out, const json_t *record, const char *key) {
    Str whole = json_str(json_object_get(record, key));
    _free_ char *shown = str_dup(text_head(whole, MAX_SHOWN));
    text_sanitize(shown);
    buf_printf(out, "%s%s", shown, whole.len > MAX_SHOWN ? "..." : "");
}

/* Such as "POST example.com:443/login" */
static void append_subject(Buf *out, const json_t *record) {
    append_cut(out, record, "method");
    buf_append(out, *json_text(record, "method") ? STR(" ") : STR(""));
    append_cut(out, record, "host");
    if (json_object_get(record, "port")) /* a DNS lookup has none */
        buf_printf(out, ":%lld", json_integer_value(json_object_get(record, "port")));
    append_cut(out, record, "path");
}

typedef struct {
    size_t count;
    json_t *times; /* from each refusal's text to its latest time, so retries count once; oldest first */
} Search;

static void note_refusal(void *context, const json_t *record) {
    const Search *search = context;
    _buf_ Buf text = {};
    append_subject(&text, record);
    buf_printf(&text, "\n  reason: %s\n", json_text(record, "reason"));
    if (*json_text(record, "allow"))
        buf_printf(&text, "  rule that would allow it: %s\n", json_text(record, "allow"));

    json_object_del(search->times, buf_cstr(&text));
    json_object_set_new(search->times, buf_cstr(&text), json_string(json_text(record, "time")));
    if (json_object_size(search->times) > search->count)
        json_object_del(search->times, json_object_iter_key(json_object_iter(search->times)));
}

static int append_waiting(const McpTarget *target, Buf *out, Error *err) {
    json_auto_t *approvals = NULL;
    TRY(service_list_approvals(target->caller, mcp_target_id(target), &approvals, err));
    for (size_t i = 0; i < json_array_size(approvals); i++) {
        const json_t *request = json_array_get(approvals, i);
        buf_printf(out, "%s waiting ", json_text(request, "time"));
        append_subject(out, request);
        buf_printf(out, "\n  a person can let it through until %s, with `airlock approve %s`\n",
                   json_text(request, "expires"), json_text(request, "id"));
    }
    return 0;
}

static int list_refusals(const McpTarget *target, const json_t *arguments, Buf *out, Error *err) {
    json_auto_t *times = json_object();
    Search search = {argument_number(arguments, "count"), times};
    bool is_partial = TRY(
        service_scan_denials(target->caller, mcp_target_id(target), SEARCHED, note_refusal, &search, err));

    const char *description;
    json_t *time;
    json_object_foreach(times, description, time)
        buf_printf(out, "%s refused %s", json_string_value(time), description);
    TRY(append_waiting(target, out, err));
    if (is_partial)
        text_note(out, "only the last %d MiB of the log were searched", SEARCHED >> 20);
    if (json_object_size(times) == 0)
        text_note(out, "no request was refused");
    else
        text_note(out,
                  "no tool changes the policy; a person can add a rule with `airlock policy allow %s RULE`",
                  mcp_target_id(target));
    return 0;
}

const McpTool list_refusals_tool = {
    .name = "list_refusals",
    .description =
        "See why a network request from the sandbox failed or hangs. It gives the latest requests that "
        "the policy refused, oldest first, each with the reason and the rule that would allow it, and "
        "then those that wait for approval. Only a person can add a rule or approve: pass this on to "
        "them, rather than retrying or looking for another way out.",
    .parameters =
        (const Parameter[]){{"count", PARAMETER_INTEGER, "The most refusals to show; repeats count once", 1,
                             MAX_COUNT, .fallback = DEFAULT_COUNT},
                            {}},
    .traits = TOOL_READS_ONLY,
    .call = list_refusals,
};
