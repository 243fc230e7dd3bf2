/* The tool that says why a request did not leave the sandbox. */
#include "api/mcp/tools.h"
#include "protocol/audit_record.h"
#include "sandbox/approvals.h"
#include "store/audit_log.h"

enum {
    SEARCHED = 8 * MIB, /* of the log's end */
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
    buf_printf(out, ":%lld", json_integer_value(json_object_get(record, "port")));
    append_cut(out, record, "path");
}

typedef struct {
    AuditReader *reader;
    size_t count;
    json_t *times; /* by each refusal's description, so that retries count once; oldest first */
    Error *err;
} Search;

static void note_refusal(const Search *search, const json_t *record) {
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

/* Returns 1 if it left out the start of the log. The record that it begins within fails to parse. */
static int search_log(void *argument) {
    const Search *search = argument;
    uint64_t start = MAX(audit_total_length(search->reader->id), SEARCHED) - SEARCHED;
    AuditHead *head = &search->reader->head;
    head->length = MAX(head->length, start);
    for (Str text;
         head->length < start + SEARCHED && TRY(audit_reader_take(search->reader, &text, search->err));) {
        json_auto_t *record = NULL;
        TRY(offload_check());
        if (str_strip_prefix(&text, STR(AUDIT_SEPARATOR)) && json_parse_object(text, &record, NULL) == 0 &&
            streq(json_text(record, "verdict"), "deny"))
            note_refusal(search, record);
    }
    return start > 0;
}

static void append_waiting(const Sandbox *sandbox, Buf *out) {
    const Approval *approval;
    LIST_FOREACH(approval, &sandbox->approvals, link) {
        const json_t *request = approval->description;
        if (approval->is_answered)
            continue;
        buf_printf(out, "%s waiting ", json_text(request, "time"));
        append_subject(out, request);
        buf_printf(out, "\n  a person can let it through until %s, with `airlock approve %s`\n",
                   json_text(request, "expires"), json_text(request, "id"));
    }
}

static int list_refusals(Sandbox *sandbox, const json_t *arguments, Buf *out, Error *err) {
    json_auto_t *times = json_object();
    TRY(sandbox_await_start(sandbox, err));
    _audit_reader_ AuditReader reader;
    TRY(audit_reader_open(sandbox_id(sandbox), &reader, err));
    bool is_partial =
        TRY(fiber_offload(search_log, &(Search){&reader, argument_number(arguments, "count"), times, err}));

    const char *description;
    json_t *time;
    json_object_foreach(times, description, time)
        buf_printf(out, "%s refused %s", json_string_value(time), description);
    append_waiting(sandbox, out);
    if (is_partial)
        text_note(out, "only the last %d MiB of the log were searched", SEARCHED >> 20);
    if (json_object_size(times) == 0)
        text_note(out, "no request was refused");
    else
        text_note(out,
                  "no tool changes the policy; a person can add a rule with `airlock policy allow %s RULE`",
                  sandbox_id(sandbox));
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
