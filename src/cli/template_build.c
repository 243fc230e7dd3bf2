/* `airlock template build`. The client reads the image or the Dockerfile, and sends the server a plan. The
 * server replies with the files that its cache lacks; the client uploads those, and sends the plan again. */
#include <unistd.h>

#include "base/alloc.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/audit.h"
#include "cli/commands.h"
#include "cli/common/new_sandbox.h"
#include "cli/common/print.h"
#include "cli/setup.h"
#include "client/registry_access.h"
#include "crypto/primitives.h"
#include "image/stock.h"
#include "template/build/output.h"
#include "template/dockerfile/compile.h"

#define DEFAULT_DISK (10 * GIB)

enum {
    MAX_DOCKERFILE = 4 * MIB,
    MAX_ROUNDS = 4, /* more than two only if the cache loses something in between */
};

typedef struct {
    const Args *args;
    BuildInputs inputs;
    json_t *definition;
    uint64_t disk;
    Buf output; /* the last line so far */
    char sandbox[32];
} Job;

static void job_free(Job *job) {
    build_inputs_free(&job->inputs);
    json_decref(job->definition);
    buf_free(&job->output);
}

static int find_template(const char *name, json_t **ret, Error *err) {
    _free_ char *path = api_path("/v1/templates/{}", name);
    return api_call("GET", path, NULL, ret, err);
}

static int sign_in(const Args *args, const RegistryAccess *access, Error *err) {
    _buf_ Buf input = {};
    ImageReference reference;
    if (!args_get(args, "username"))
        return 0;
    if (!args_get(args, "image"))
        return fail(err, -EINVAL,
                    "--username goes with --image; for a Dockerfile, sign in with `docker login`");
    TRY(image_reference_parse(args_get(args, "image"), access->default_registry, &reference, err));
    int r = isatty(STDIN_FILENO) ? 0 : text_read(STDIN_FILENO, 64 * KIB, &input, err);
    if (r < 0)
        return fail_context(err, r, "cannot read the password from stdin");
    if (buf_len(&input) == 0)
        return fail(err, -EINVAL, "--username needs the password on stdin; pipe it in");
    Str password = buf_str(&input);
    str_strip_suffix(&password, STR("\n"));
    registry_sign_in(reference.authority, args_get(args, "username"), password);
    return 0;
}

static int compile_source(Job *job, const CompileOptions *options, Error *err) {
    const Args *args = job->args;
    const char *image = args_get(args, "image"), *context = args->operands.items[1];
    if (image ? context || args_get(args, "file") : !context)
        return fail(err, -EINVAL,
                    "give either --image REF, or --file DOCKERFILE and the folder to copy from");
    if (image)
        return compile_image(options, image, job->definition, err);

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
    return compile_dockerfile(options, streq(path, "-") ? "Dockerfile" : basename(path), buf_str(&text),
                              job->definition, err);
}

/* As in a Dockerfile: a JSON list is run as it is, and anything else by the shell. */
static void add_command(Job *job, const char *option) {
    const char *text = args_get(job->args, option);
    json_t *list = NULL;
    if (text && *text == '[')
        json_parse(str_from(text), 0, &list, NULL);
    if (text)
        json_object_set_new(job->definition, option,
                            list ?: json_pack("[s, s, o]", "/bin/sh", "-c", json_lossy(str_from(text))));
}

static int make_plan(Job *job, const RegistryAccess *access, Error *err) {
    const Args *args = job->args;
    json_auto_t *given = json_object(), *notes = json_pack("{s[]}", "warnings");
    TRY(sandbox_request(args, &job->definition, err));
    TRY(args_get(args, "disk") ? parse_size(str_from(args_get(args, "disk")), &job->disk, err) : 0);
    TRY(option_to_pairs(args, "build-arg", given, "arguments", err));
    TRY(option_to_pairs(args, "build-context", given, "contexts", err));
    TRY(option_to_text(args, "timeout", job->definition, "timeout", err));
    TRY(option_to_text(args, "ready-timeout", job->definition, "ready_timeout", err));
    TRY(sign_in(args, access, err));
    json_object_set(given, "env", json_object_get(job->definition, "env"));

    const CompileOptions options = {&job->inputs,
                                    access,
                                    json_object_get(given, "arguments"),
                                    args_get(args, "target"),
                                    find_template,
                                    json_object_get(notes, "warnings"),
                                    json_object_get(given, "contexts")};
    TRY(compile_source(job, &options, err));
    print_warnings(notes);
    json_object_update(json_object_get(job->definition, "env"), json_object_get(given, "env"));
    add_command(job, "start");
    add_command(job, "ready");
    return json_object_set_new(job->definition, "no_cache", json_boolean(args_get(args, "no-cache")));
}

typedef struct {
    ApiClient client;
    uint64_t room;
} Upload;

static int send_piece(void *context, Str *piece, Error *err) {
    Upload *sending = context;
    if (piece->len > sending->room)
        return fail(err, -EFBIG, "it holds more than the build's disk; give the build more with --disk");
    sending->room -= piece->len;
    return piece->len ? client_send_piece(&sending->client, *piece, err) : 0;
}

static int upload(const Job *job, const char *key, Error *err) {
    Upload sending = {API_CLIENT_CLOSED, job->disk};
    _free_ char *path = api_path("/v1/build-cache/{}", key);
    log_line("sending %s", build_inputs_describe(&job->inputs, key));
    int r = client_connect(&sending.client, err)
                ?: client_begin_upload(&sending.client, "PUT", path, err)
                ?: build_inputs_send(&job->inputs, key, (TarStream){send_piece, &sending}, err)
                ?: client_end_upload(&sending.client, err);
    client_close(&sending.client);
    return r;
}

static int upload_all(const Job *job, const json_t *keys, Error *err) {
    _strv_ Strv sent = {};
    for (size_t i = 0; i < json_array_size(keys); i++) {
        const char *key = json_string_value(json_array_get(keys, i)) ?: "";
        TRY(strv_contains(&sent, key) ? 0 : upload(job, key, err));
        STRV_ADD(&sent, key);
    }
    return 0;
}

static void show_line(void *unused, const char *line) {
    fprintf(stderr, "  %s\n", line);
}

static void show_output(Job *job, bool is_complete) {
    output_take_lines(&job->output, is_complete, show_line, NULL);
}

static void show_event(Job *job, const json_t *event) {
    const char *kind = json_text(event, "event");
    base64_decode(&job->output, str_from(json_text(event, "data")));
    show_output(job, !streq(kind, "output"));
    if (streq(kind, "sandbox"))
        STR_COPY(job->sandbox, str_from(json_text(event, "sandbox")));
    if (streq(kind, "step"))
        log_line("[%d/%d] %s%s", (int)json_u64(event, "number"), (int)json_u64(event, "count"),
                 json_text(event, "text"), json_flag(event, "cached") ? " (cached)" : "");
    if (streq(kind, "done") && json_number_value(json_object_get(event, "seconds")) >= 1)
        log_line("that took %.1f s", json_number_value(json_object_get(event, "seconds")));
    if (streq(kind, "note"))
        log_line("%s", json_text(event, "text"));
    if (streq(kind, "transfer"))
        print_transfer(event);
    if (streq(kind, "boot"))
        log_line("taking the template's snapshot");
}

/* Sends the plan, and shows progress. `*ret` is the last event. */
static int request_build(Job *job, json_t **ret, Error *err) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    _free_ char *path = api_path("/v1/templates/{}/builds", job->args->operands.items[0]);
    TRY(client_connect(&client, err));
    TRY(client_send_json(&client, "POST", path, json_incref(job->definition), err));
    for (json_t *event; TRY(client_read_line(&client, &event, err));) {
        json_decref(*ret);
        show_event(job, *ret = event);
    }
    return 0;
}

static void print_template(const Args *args, json_t *template) {
    args_get(args, "json") ? print_json(template) : print_lines(str_from(json_text(template, "digest")));
}

static int build_in_rounds(Job *job, Error *err) {
    for (int round = 0; round < MAX_ROUNDS; round++) {
        json_auto_t *last = NULL;
        TRY(request_build(job, &last, err));
        json_t *template = json_object_get(last, "template");
        if (template) {
            print_warnings(last);
            print_template(job->args, template);
            return 0;
        }
        TRY(upload_all(job, json_object_get(last, "uploads"), err));
    }
    return fail(err, -EAGAIN,
                "the server keeps losing this build's uploads; raise build_cache in its config.yaml");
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
    TRY(find_template(name, &template, err));
    print_template(args, template);
    return 0;
}

static int build(const Args *args, Error *err) {
    if (stock_find(args->operands.items[0]) && args->operands.count == 1 && !args_get(args, "image"))
        return build_stock(args, err);

    const RegistryAccess access = registry_access();
    _cleanup_(job_free) Job job = {.args = args, .disk = DEFAULT_DISK};
    TRY(make_plan(&job, &access, err));
    int r = build_in_rounds(&job, err);
    show_output(&job, true);
    if (r < 0 && job.sandbox[0])
        audit_summarize_refusals(job.sandbox);
    return r;
}

const CliCommand template_build_command = {
    .name = "template build",
    .operands = "NAME [CONTEXT]",
    .summary = "Build a template from an image or a Dockerfile, and print its digest",
    .example = "airlock template build app --file Dockerfile . --allow group:packages",
    .options = {(const Option[]){
                    {"image", 0, "REF", "the image: HOST/NAME[:TAG], oci:DIR[:TAG] or docker-archive:FILE"},
                    {"username", 0, "USER", "log in to the image's registry, with the password on stdin"},
                    {"file", 'f', "DOCKERFILE", "the Dockerfile to build (default: CONTEXT/Dockerfile)"},
                    {"build-arg", 0, "K=V", "set a build argument; repeatable"},
                    {"build-context", 0, "NAME=DIR", "another folder for --from=NAME; repeatable"},
                    {"target", 0, "STAGE", "the stage to build (default: the last)"},
                    {"no-cache", 0, NULL, "run every step, even if it is cached"},
                    {"timeout", 0, "DURATION", "time limit for each RUN step (default: 1h)"},
                    {"start", 0, "CMD",
                     "start this command before the snapshot, so every sandbox has it running"},
                    {"ready", 0, "CMD", "wait for this command to succeed before taking the snapshot"},
                    {"ready-timeout", 0, "DURATION", "how long to wait for --ready (default: 5m)"},
                    {}},
                policy_options, size_options, env_options, json_options},
    .run = build,
};
