/* Templates, and the space that they and the sandboxes take. */
#include "base/alloc.h"
#include "base/tool.h"
#include "cli/commands.h"
#include "cli/print.h"
#include "cli/sandboxes.h"

static int save(const Args *args, Error *err) {
    char **operands = args->operands.items;
    _free_ char *path = api_path("/v1/templates/{}", operands[0]);
    return api_call("PUT", path,
                    json_pack("{so, so*}", "sandbox", json_sanitized(str_from(operands[1])), "checkpoint",
                              operands[2] ? json_sanitized(str_from(operands[2])) : NULL),
                    NULL, err);
}

static int tag(const Args *args, Error *err) {
    _free_ char *path = api_path("/v1/templates/{}", args->operands.items[1]);
    return api_call("PUT", path,
                    json_pack("{so}", "template", json_sanitized(str_from(args->operands.items[0]))), NULL,
                    err);
}

static int prune(const Args *args, Error *err) {
    return api_call("DELETE", "/v1/build-cache", NULL, NULL, err);
}

static int list(const Args *args, Error *err) {
    json_auto_t *templates = NULL;
    TRY(api_list("/v1/templates?", "templates", &templates, err));
    print_list(args, templates, ARGV("name", "tag", "digest", "created"));
    return 0;
}

static int remove_templates(const Args *args, Error *err) {
    return remove_each("/v1/templates/{}", &args->operands, err);
}

const CliCommand template_commands[] = {
    {
        .name = "template save",
        .operands = "NAME ID [CHECKPOINT]",
        .summary = "Make a template of a checkpoint, or of a sandbox as it is now",
        .example = "airlock template save ready work",
        .run = save,
    },
    {
        .name = "template tag",
        .operands = "TEMPLATE NAME",
        .summary = "Give a template a further name or tag",
        .example = "airlock template tag app app:stable",
        .run = tag,
    },
    {
        .name = "template ls",
        .operands = "",
        .summary = "List the templates",
        .example = "airlock template ls --json",
        .options = {json_options},
        .run = list,
    },
    {
        .name = "template rm",
        .operands = "NAME...",
        .summary = "Remove templates; sandboxes that were made from them are kept",
        .example = "airlock template rm ready",
        .run = remove_templates,
    },
    {
        .name = "template prune",
        .operands = "",
        .summary = "Empty the build cache",
        .example = "airlock template prune",
        .run = prune,
    },
    {},
};

static json_t *readable_size(json_int_t bytes) {
    static const char units[] = "KMGT";
    const char *unit = units;
    double size = (double)bytes / KIB;
    for (; size >= KIB && unit[1]; unit++)
        size /= KIB;
    return json_sprintf("%.1f%c", size, *unit);
}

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
    .summary = "Show where the disk space has gone",
    .example = "airlock df",
    .options = {json_options},
    .run = show_space,
};
