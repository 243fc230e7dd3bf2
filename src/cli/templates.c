/* `airlock template ...`, except for `build`, which is in template_build.c. */
#include "base/alloc.h"
#include "cli/commands.h"
#include "cli/common/image_template.h"
#include "cli/common/print.h"
#include "cli/common/progress.h"
#include "client/client.h"
#include "client/registry_access.h"

static int pull(const Args *args, Error *err) {
    const char *image = args->operands.items[0], *user = args_get(args, "username");
    _free_ char *name = NULL;
    TRY(user ? registry_sign_in(image, user, err) : 0);
    TRY(image_template_pull(image, args_get(args, "disk"), &name, err));
    puts(name);
    return 0;
}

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
        .name = "template pull",
        .operands = "IMAGE",
        .summary = "Make or update the template that --image uses for an image, and print its name",
        .example = "airlock template pull python:3.12",
        .options = {(const Option[]){
            {"username", 0, "USER", "log in to the image's registry, with the password on stdin"},
            {"disk", 0, "SIZE", "room for the image, if it needs more than 10G"},
            {}}},
        .run = pull,
    },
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
