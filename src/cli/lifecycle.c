/* `airlock pause`, `suspend`, `resume`, `checkpoint`, `checkpoints`, `rollback` and `fork`. */
#include "base/alloc.h"
#include "cli/commands.h"
#include "cli/common/args.h"
#include "cli/common/print.h"
#include "cli/common/progress.h"

static const Option boot_options[] = {
    {"boot", 0, NULL, "boot from the disk instead of restoring memory: files are kept, processes are lost"},
    {}};

/* Consumes `body`. */
static int post(const Args *args, const char *action, json_t *body, json_t **ret, Error *err) {
    _free_ char *path = api_path("/v1/sandboxes/{}/{}", args->operands.items[0], action);
    json_auto_t *reply = NULL;
    TRY(api_call_with_progress(args->operands.items[0], "POST", path, body, &reply, err));
    print_warnings(reply);
    if (ret)
        *ret = TAKE(reply);
    return 0;
}

static int pause_or_suspend(const Args *args, Error *err) {
    return post(args, args->command->name, NULL, NULL, err);
}

static int resume(const Args *args, Error *err) {
    return post(args, "resume", json_pack("{sb}", "boot", !!args_get(args, "boot")), NULL, err);
}

static int checkpoint(const Args *args, Error *err) {
    json_auto_t *taken = NULL;
    TRY(post(args, "checkpoints", NULL, &taken, err));
    if (args_get(args, "json"))
        print_json(taken);
    else
        print_lines(str_from(json_text(taken, "id")));
    return 0;
}

static int checkpoints(const Args *args, Error *err) {
    _strv_ Strv unwanted = args_all(args, "rm");
    for (size_t i = 0; i < unwanted.count; i++) {
        _free_ char *path =
            api_path("/v1/sandboxes/{}/checkpoints/{}", args->operands.items[0], unwanted.items[i]);
        TRY(api_call("DELETE", path, NULL, NULL, err));
    }
    if (unwanted.count > 0)
        return 0;

    json_auto_t *list = NULL;
    _free_ char *path = api_path("/v1/sandboxes/{}/checkpoints?", args->operands.items[0]);
    TRY(api_list(path, "checkpoints", &list, err));
    print_list(args, list, ARGV("id", "created", "automatic", "memory_bytes", "disk_bytes"));
    return 0;
}

static int rollback(const Args *args, Error *err) {
    json_t *id = args->operands.count > 1 ? json_sanitized(str_from(args->operands.items[1])) : NULL;
    return post(args, "rollback", json_pack("{so*, sb}", "checkpoint", id, "boot", !!args_get(args, "boot")),
                NULL, err);
}

static int fork_sandbox(const Args *args, Error *err) {
    json_auto_t *request = json_object(), *reply = NULL;
    TRY(option_to_number(args, "count", request, "count", err));
    TRY(option_to_text(args, "checkpoint", request, "checkpoint", err));
    TRY(post(args, "fork", TAKE(request), &reply, err));
    const json_t *children = json_object_get(reply, "sandboxes");
    if (args_get(args, "json"))
        print_json(children);
    else
        for (size_t i = 0; i < json_array_size(children); i++)
            print_lines(str_from(json_text(json_array_get(children, i), "id")));
    return 0;
}

const CliCommand lifecycle_commands[] = {
    {
        .name = "pause",
        .operands = "ID",
        .summary = "Freeze a sandbox, and keep it in memory",
        .example = "airlock pause work",
        .run = pause_or_suspend,
    },
    {
        .name = "suspend",
        .operands = "ID",
        .summary = "Save a sandbox and its processes to disk, and free its memory",
        .example = "airlock suspend work",
        .run = pause_or_suspend,
    },
    {
        .name = "resume",
        .operands = "ID",
        .summary = "Resume a paused or suspended sandbox",
        .example = "airlock resume work",
        .options = {boot_options},
        .run = resume,
    },
    {
        .name = "checkpoint",
        .operands = "ID",
        .summary = "Save a sandbox's memory and disk, and print the checkpoint's id",
        .example = "before=$(airlock checkpoint work)",
        .options = {json_options},
        .run = checkpoint,
    },
    {
        .name = "checkpoints",
        .operands = "ID",
        .summary = "List a sandbox's checkpoints, or remove some",
        .example = "airlock checkpoints work --rm \"$before\"",
        .options = {json_options,
                    (const Option[]){{"rm", 0, "CHECKPOINT", "remove this checkpoint; repeatable"}, {}}},
        .run = checkpoints,
    },
    {
        .name = "rollback",
        .operands = "ID [CHECKPOINT]",
        .summary = "Restore a sandbox to a checkpoint, by default the latest",
        .example = "airlock rollback work \"$before\"",
        .options = {boot_options},
        .run = rollback,
    },
    {
        .name = "fork",
        .operands = "ID",
        .summary = "Copy a sandbox with its running processes, and print the new ids",
        .example = "airlock fork work -n 3",
        .options = {json_options,
                    (const Option[]){
                        {"count", 'n', "N", "how many copies to make (default: 1)"},
                        {"checkpoint", 0, "CHECKPOINT", "copy this checkpoint instead of the current state"},
                        {}}},
        .run = fork_sandbox,
    },
    {},
};
