/* `airlock volume ...` */
#include "base/log.h"
#include "cli/commands.h"
#include "cli/common/print.h"

static int create(const Args *args, Error *err) {
    json_auto_t *request = json_pack("{so}", "name", json_sanitized(str_from(args->operands.items[0])));
    TRY(option_to_text(args, "size", request, "size", err));
    return api_call("POST", "/v1/volumes", TAKE(request), NULL, err);
}

static int list(const Args *args, Error *err) {
    json_auto_t *volumes = NULL;
    TRY(api_list("/v1/volumes?", "volumes", &volumes, err));
    for (size_t i = 0; i < json_array_size(volumes) && !args_get(args, "json"); i++) {
        json_t *volume = json_array_get(volumes, i);
        if (json_object_get(volume, "damaged"))
            log_line("the volume %s is damaged; restore it from a backup, or remove it",
                     json_text(volume, "name"));
        json_object_set_new(volume, "size",
                            readable_size(json_integer_value(json_object_get(volume, "size"))));
        json_object_set_new(volume, "readers",
                            json_integer((json_int_t)json_array_size(json_object_get(volume, "readers"))));
    }
    print_list(args, volumes, ARGV("name", "size", "writer", "readers", "committed"));
    return 0;
}

static int remove_volumes(const Args *args, Error *err) {
    return api_delete_each("/v1/volumes/{}", &args->operands, err);
}

const CliCommand volume_commands[] = {
    {
        .name = "volume create",
        .operands = "NAME",
        .summary = "Create a volume: a disk that outlives sandboxes",
        .example = "airlock volume create cache --size 20G",
        .options = {(const Option[]){{"size", 0, "SIZE", "the volume's size (default: 10G)"}, {}}},
        .run = create,
    },
    {
        .name = "volume ls",
        .operands = "",
        .summary = "List the volumes, and the sandboxes that use them",
        .example = "airlock volume ls --json",
        .options = {json_options},
        .run = list,
    },
    {
        .name = "volume rm",
        .operands = "NAME...",
        .summary = "Remove volumes, with all their files",
        .example = "airlock volume rm cache",
        .run = remove_volumes,
    },
    {},
};
