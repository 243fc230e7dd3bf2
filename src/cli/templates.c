/* `airlock template ...`, except for `build`, which is in template_build.c. */
#include "base/alloc.h"
#include "cli/commands.h"
#include "cli/common/print.h"
#include "cli/common/progress.h"
#include "client/client.h"

static int save(const Args *args, Error *err) {
    char **operands = args->operands.items;
    _free_ char *path = api_path("/v1/templates/{}", operands[0]);
    json_t *body = json_pack("{so, so*}", "sandbox", json_sanitized(str_from(operands[1])), "checkpoint",
                             operands[2] ? json_sanitized(str_from(operands[2])) : NULL);
    return api_call_with_progress(operands[1], "PUT", path, body, NULL, err);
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
    return api_delete_each("/v1/templates/{}", &args->operands, err);
}

const CliCommand template_commands[] = {
    {
        .name = "template save",
        .operands = "NAME ID [CHECKPOINT]",
        .summary = "Save a sandbox, or one of its checkpoints, as a template",
        .example = "airlock template save ready work",
        .run = save,
    },
    {
        .name = "template tag",
        .operands = "TEMPLATE NAME",
        .summary = "Give a template another name or tag",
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
