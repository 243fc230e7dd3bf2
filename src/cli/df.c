#include "cli/commands.h"
#include "cli/common/print.h"

static int show_space(const Args *args, Error *err) {
    json_auto_t *reply = NULL;
    TRY(api_call("GET", "/v1/space", NULL, &reply, err));
    json_t *rows = json_object_get(reply, "items"), *free_bytes = json_object_get(reply, "free_bytes"), *row;
    if (!args_get(args, "json")) {
        json_int_t total = 0;
        size_t i;
        json_array_foreach(rows, i, row)
            total += json_integer_value(json_object_get(row, "bytes"));
        json_array_append_new(rows, json_pack("{ss, sI}", "kind", "total", "bytes", total));
        json_array_append_new(rows, json_pack("{ss, sO}", "kind", "free", "bytes", free_bytes));
        json_array_foreach(rows, i, row)
            json_object_set_new(row, "size",
                                readable_size(json_integer_value(json_object_get(row, "bytes"))));
    }
    print_list(args, rows, ARGV("kind", "tenant", "sandbox", "name", "size"));
    return 0;
}

const CliCommand df_command = {
    .name = "df",
    .operands = "",
    .summary = "Show disk usage",
    .example = "airlock df",
    .options = {json_options},
    .run = show_space,
};
