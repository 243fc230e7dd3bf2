/* `airlock approvals`, `approve` and `refuse`: answering the requests that an `ask` rule holds. */
#include "base/alloc.h"
#include "cli/commands.h"
#include "cli/common/print.h"

/* Indented, so that nothing in it can pass for a line of ours. */
static void add_body(Buf *out, const json_t *approval) {
    const json_t *size = json_object_get(approval, "body_size");
    const char *encoded = json_text(approval, "body_base64");
    if (json_is_null(size))
        buf_append(out, STR("  its body is a stream of unknown size, and is not shown\n"));
    else if (json_integer_value(size) > 0)
        buf_printf(out, "  its body has %lld bytes%s\n", json_integer_value(size),
                   *encoded                            ? ", here in base64:"
                   : json_object_get(approval, "body") ? ":"
                                                       : ", and is not shown");
    for (Str rest = str_from(*encoded ? encoded : json_text(approval, "body")), line;
         str_next(&rest, '\n', &line);)
        buf_printf(out, "  | %.*s\n", (int)line.len, line.ptr);
}

static void add_field(Buf *out, const char *before, const json_t *value) {
    _free_ char *text = display_text(value);
    if (value && *text)
        buf_printf(out, "%s%s", before, text);
}

static void print_approval(const json_t *approval) {
    static const struct {
        const char *before, *key;
    } parts[] = {
        {"", "id"},
        {" ", "method"},
        {" ", "host"},
        {":", "port"},
        {"", "path"},
        {"?", "query"},
        {"\n  from the sandbox ", "sandbox"},
        {", until ", "expires"},
        {"\n  by the rule ", "rule"},
        {"\n  with the secrets ", "secrets"},
        {"\n  pushing ", "refs"},
        {"\n  and deleting ", "deletes"},
        {"\n  which a server may take for ", "overrides"},
    };
    _buf_ Buf text = {};
    FOR_EACH(part, parts)
        add_field(&text, part->before, json_object_get(approval, part->key));
    size_t i;
    const json_t *header;
    json_array_foreach(json_object_get(approval, "headers"), i, header) {
        add_field(&text, "\n  > ", json_array_get(header, 0));
        add_field(&text, ": ", json_array_get(header, 1));
    }
    buf_append(&text, STR("\n"));
    add_body(&text, approval);
    print_lines(buf_str(&text));
}

static int list(const Args *args, Error *err) {
    json_auto_t *approvals = NULL;
    TRY(api_list("/v1/approvals?", "approvals", &approvals, err));
    if (args_get(args, "json"))
        print_json(approvals);
    for (size_t i = 0; i < json_array_size(approvals) && !args_get(args, "json"); i++)
        print_approval(json_array_get(approvals, i));
    return 0;
}

static int answer(const Args *args, Error *err) {
    _free_ char *path = api_path("/v1/approvals/{}/{}", args->operands.items[0], args->command->name);
    return api_call("POST", path, json_pack("{ss}", "scope", args_get(args, "task") ? "task" : "once"), NULL,
                    err);
}

static const Option scope_options[] = {
    {"task", 0, NULL,
     "also answer later requests with this method, host and path, whatever their query and body"},
    {}};

const CliCommand approval_commands[] = {
    {"approvals",
     "",
     "List the requests that are waiting for approval",
     "airlock approvals --json",
     {json_options},
     list},
    {"approve",
     "REQUEST",
     "Approve a waiting request, so that it is sent",
     "airlock approve 3f9c2a81b07d --task",
     {scope_options},
     answer},
    {"refuse", "REQUEST", "Refuse a waiting request", "airlock refuse 3f9c2a81b07d", {scope_options}, answer},
    {},
};
