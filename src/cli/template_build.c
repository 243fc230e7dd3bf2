/* `airlock template build`. It compiles an image, a Dockerfile or a dev container into a build definition,
 * which common/build_job.h then has built. */
#include <unistd.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/common/build_job.h"
#include "cli/common/new_sandbox.h"
#include "cli/common/print.h"
#include "cli/setup.h"
#include "client/registry_access.h"
#include "copy/in_filter.h"
#include "image/stock.h"

/* The server waits as long. */
#define DEFAULT_READY_TIMEOUT (5 * MINUTE)

enum {
    MAX_DOCKERFILE = 4 * MIB
};

static int compile_file(const Args *args, BuildJob *job, Error *err) {
    const char *context = args->operands.items[1];
    _free_ char *path =
        args_get(args, "file") ? xstrdup(args_get(args, "file")) : xasprintf("%s/Dockerfile", context);
    _buf_ Buf text = {};
    TRY(build_inputs_set_context(&job->inputs, context, path, err));
    int r = streq(path, "-") ? text_read(STDIN_FILENO, MAX_DOCKERFILE, &text, err)
                             : text_read_file(path, MAX_DOCKERFILE, &text, err);
    if (r == -ENOENT || r == -EISDIR)
        return fail(err, r, "cannot read %s: %s; name a Dockerfile with --file", path, error_text(r));
    if (r < 0)
        return fail_context(err, r, "cannot read %s", path);
    return compile_dockerfile(&job->compile, streq(path, "-") ? "Dockerfile" : basename(path), buf_str(&text),
                              job->definition, err);
}

static int compile_dev_container(const Args *args, BuildJob *job, const TarFilter *filter, const json_t *env,
                                 Error *err) {
    DevContainerOptions options = {
        args_get(args, "devcontainer"),         args_get(args, "file"), filter, env, DEFAULT_READY_TIMEOUT,
        args_get(args, "skip-commands") != NULL};
    TRY(duration_from_request(job->definition, "ready_timeout", DAY, &options.start_timeout, err));
    TRY(devcontainer_compile(&job->dev_container, &options, &job->compile, job->definition, err));

    CopyInFilter *left_out = filter->context;
    if (left_out->files.count > 0)
        log_line("left out what git ignores: %s", left_out_names(&left_out->files));
    if (left_out->credentials.count > 0)
        log_line("left out the credentials and private settings in: %s",
                 left_out_names(&left_out->credentials));
    return 0;
}

static int check_source(const Args *args, Error *err) {
    bool has_image = args_get(args, "image"), has_context = args->operands.count > 1;
    if (has_image + has_context + (args_get(args, "devcontainer") != NULL) != 1 ||
        (has_image && args_get(args, "file")))
        return fail(err, -EINVAL,
                    "give either --image REF, or --file DOCKERFILE and the folder to copy from, or "
                    "--devcontainer DIR");
    if (args_get(args, "username") && !has_image)
        return fail(err, -EINVAL, "--username goes with --image; otherwise sign in with `docker login`");
    if (args_get(args, "skip-commands") && !args_get(args, "devcontainer"))
        return fail(err, -EINVAL, "--skip-commands goes with --devcontainer; leave it out");
    return 0;
}

/* As in a Dockerfile: a JSON list is run as it is, and anything else by the shell. */
static void add_command(const Args *args, const char *option, json_t *definition) {
    const char *text = args_get(args, option);
    json_t *list = NULL;
    if (text && *text == '[')
        json_parse(str_from(text), 0, &list, NULL);
    if (text)
        json_object_set_new(definition, option,
                            list ?: json_pack("[s, s, o]", "/bin/sh", "-c", json_lossy(str_from(text))));
}

static int add_options(const Args *args, json_t *definition, Error *err) {
    json_t *policy;
    TRY(policy_from_options(args, &policy, err));
    json_object_update_new(
        definition, json_pack("{so, sb}", "policy", policy, "no_cache", args_get(args, "no-cache") != NULL));
    add_command(args, "start", definition);
    add_command(args, "ready", definition);
    TRY(option_to_number(args, "cpus", definition, "cpus", err));
    TRY(option_to_text(args, "memory", definition, "memory", err));
    TRY(option_to_text(args, "disk", definition, "disk", err));
    TRY(option_to_text(args, "timeout", definition, "timeout", err));
    return option_to_text(args, "ready-timeout", definition, "ready_timeout", err);
}

/* `filter` is for a dev container's copy of its checkout. */
static int make_definition(const Args *args, BuildJob *job, const TarFilter *filter, Error *err) {
    const char *image = args_get(args, "image"), *user = args_get(args, "username");
    json_auto_t *given = json_object();
    TRY(check_source(args, err));
    TRY(add_options(args, job->definition, err));
    TRY(option_to_pairs(args, "build-arg", given, "arguments", err));
    TRY(option_to_pairs(args, "build-context", given, "contexts", err));
    TRY(option_to_pairs(args, "env", given, "env", err));
    TRY(user ? registry_sign_in(image, user, err) : 0);

    json_t *env = json_object_get(given, "env");
    job->compile.arguments = json_object_get(given, "arguments");
    job->compile.contexts = json_object_get(given, "contexts");
    job->compile.target = args_get(args, "target");
    TRY(image                            ? compile_image(&job->compile, image, job->definition, err)
        : args_get(args, "devcontainer") ? compile_dev_container(args, job, filter, env, err)
                                         : compile_file(args, job, err));
    json_object_update(json_object_get(job->definition, "env"), env);
    return 0;
}

static void print_template(const Args *args, json_t *template) {
    args_get(args, "json") ? print_json(template) : print_lines(str_from(json_text(template, "digest")));
}

static int build_stock(const Args *args, Error *err) {
    const char *name = args->operands.items[0];
    json_auto_t *template = NULL;
    for (size_t i = 0; i < args->names.count; i++)
        if (!streq(args->names.items[i], "no-cache") && !streq(args->names.items[i], "json"))
            return fail(err, -EINVAL,
                        "\"%s\" comes with Airlock, and takes no --%s; give your own another name", name,
                        args->names.items[i]);
    TRY(setup_stock_template(name, args_get(args, "no-cache"), err));
    TRY(template_fetch(name, &template, err));
    print_template(args, template);
    return 0;
}

static int build(const Args *args, Error *err) {
    const char *name = args->operands.items[0];
    if (stock_find(name) && args->operands.count == 1 && !args_get(args, "image"))
        return build_stock(args, err);

    _cleanup_(copy_in_filter_free) CopyInFilter ignored = {};
    const TarFilter filter = {copy_in_judge, &ignored};
    _build_job_ BuildJob job;
    json_auto_t *template = NULL;
    build_job_init(&job);
    TRY(make_definition(args, &job, &filter, err));
    TRY(build_job_run(&job, name, &template, err));
    print_template(args, template);
    return 0;
}

const CliCommand template_build_command = {
    .name = "template build",
    .operands = "NAME [CONTEXT]",
    .summary = "Build a template from an image, a Dockerfile or a dev container, and print its digest",
    .example = "airlock template build app --file Dockerfile . --allow group:packages",
    .options =
        {(const Option[]){
             {"image", 0, "REF", "the image: [HOST/]NAME[:TAG], oci:DIR[:TAG] or docker-archive:FILE"},
             {"username", 0, "USER", "log in to the image's registry, with the password on stdin"},
             {"devcontainer", 0, "DIR", "the project whose dev container to build"},
             {"skip-commands", 0, NULL, "leave out the dev container's lifecycle commands"},
             {"file", 'f', "FILE", "the Dockerfile (default: CONTEXT/Dockerfile), or the devcontainer.json"},
             {"build-arg", 0, "K=V", "set a build argument; repeatable"},
             {"build-context", 0, "NAME=DIR", "another folder for --from=NAME; repeatable"},
             {"target", 0, "STAGE", "the stage to build (default: the last)"},
             {"no-cache", 0, NULL, "run every step, even if it is cached"},
             {"timeout", 0, "DURATION", "time limit for each RUN step (default: 1h)"},
             {"start", 0, "CMD", "start this command before the snapshot, so every sandbox has it running"},
             {"ready", 0, "CMD", "wait for this command to succeed before taking the snapshot"},
             {"ready-timeout", 0, "DURATION", "how long to wait for --ready (default: 5m)"},
             {}},
         policy_options, size_options, env_options, json_options},
    .run = build,
};
