#include "template/dockerfile/compile.h"

#include "base/alloc.h"
#include "base/fs.h"
#include "template/build/definition.h"
#include "template/dockerfile/parse.h"
#include "vmm/arch.h"

/* Only `base` has no working folder, as its commands start at home. */
#define BASE_HOME "/home/user"

/* While it is compiled, a stage is {"name", "index" in `output_stages`, "steps", "env", "args", "user",
 * "workdir", "shell"}. */
typedef struct {
    const CompileOptions *options;
    const char *name;
    Dockerfile file;
    json_t *output_stages; /* the definition's, which include those that only a COPY --from names */
    json_t *stages;        /* one for each FROM so far */
    json_t *stage;         /* the last of those, or NULL before the first FROM */
    json_t *global_args;
    const Instruction *instruction; /* the current one */
} Compiler;

static void compiler_free(Compiler *compiler) {
    dockerfile_free(&compiler->file);
    json_decref(compiler->output_stages);
    json_decref(compiler->stages);
    json_decref(compiler->global_args);
}

static json_t *variables(const Compiler *compiler) {
    json_t *all = json_copy(json_object_get(compiler->stage, "args") ?: compiler->global_args);
    json_object_update(all, json_object_get(compiler->stage, "env"));
    return all;
}

static int expand_with(const Compiler *compiler, const json_t *known, Str word, char **ret, Error *err) {
    _buf_ Buf text = {};
    TRY(word_expand(word, compiler->file.escape, known, &text, err));
    *ret = str_dup(buf_str(&text));
    return 0;
}

static int expand(const Compiler *compiler, const char *word, char **ret, Error *err) {
    json_auto_t *known = variables(compiler);
    return expand_with(compiler, known, str_from(word), ret, err);
}

/* The current instruction's words, or its JSON list, each expanded with the variables in `known`. */
static int operands(const Compiler *compiler, const json_t *known, Strv *out, Error *err) {
    _strv_ Strv words = {};
    if (compiler->instruction->list)
        TRY(json_to_strv(compiler->instruction->list, "the list", SIZE_MAX, &words, err));
    else
        words_split(str_from(compiler->instruction->rest), compiler->file.escape, &words);
    for (size_t i = 0; i < words.count; i++) {
        _free_ char *word = NULL;
        TRY(expand_with(compiler, known, str_from(words.items[i]), &word, err));
        STRV_ADD(out, word);
    }
    return 0;
}

/* Leaves NULL if the flag is absent. */
static int flag(const Compiler *compiler, const char *name, char **ret, Error *err) {
    for (size_t i = 0; i < compiler->instruction->flags.count; i++) {
        Str rest = str_from(compiler->instruction->flags.items[i]);
        if (str_strip_prefix(&rest, str_from(name)) && str_strip_prefix(&rest, STR("=")))
            return expand(compiler, rest.ptr, ret, err);
    }
    return 0;
}

/* Consumes `fields`. */
static void add_step(const Compiler *compiler, json_t *stage, const char *kind, json_t *fields) {
    _buf_ Buf text = {};
    if (compiler->instruction) {
        buf_printf(&text, "%s line %u: %s ", compiler->name, compiler->instruction->line,
                   compiler->instruction->keyword);
        for (size_t i = 0; i < compiler->instruction->flags.count; i++)
            buf_printf(&text, "--%s ", compiler->instruction->flags.items[i]);
    }
    buf_printf(&text, "%.*s",
               STR_ARG(str_from(compiler->instruction ? compiler->instruction->rest : compiler->name)));
    json_object_update_new(fields,
                           json_pack("{ss, so}", "kind", kind, "text", json_sanitized(buf_str(&text))));
    json_array_append_new(json_object_get(stage, "steps"), fields);
}

/* Consumes `origin`, which names the stage's template or parent, or is empty. */
static json_t *new_stage(Compiler *compiler, json_t *origin) {
    json_t *stage = json_pack("{sI, s[], s{ss}, s{}, ss, ss, s[ss]}", "index",
                              (json_int_t)json_array_size(compiler->output_stages), "steps", "env", "PATH",
                              DEFAULT_PATH, "args", "user", "root", "workdir", "/", "shell", "/bin/sh", "-c");
    json_object_set(origin, "steps", json_object_get(stage, "steps"));
    json_array_append_new(compiler->output_stages, origin);
    return stage;
}

static void inherit(json_t *stage, const json_t *from) {
    static const char *const keys[] = {"env", "args", "user", "workdir", "shell"};
    FOR_EACH(key, keys)
        json_object_set_new(stage, *key, json_deep_copy(json_object_get(from, *key)));
}

static void set_workdir(const Compiler *compiler, json_t *stage, const char *path, bool is_owned) {
    _free_ char *whole = xasprintf("%s/%s", *path == '/' ? "" : json_text(stage, "workdir"), path),
                *clean = path_clean(str_from(whole));
    json_object_set_new(stage, "workdir", json_sprintf("/%s", clean));
    if (*clean)
        add_step(compiler, stage, "copy",
                 json_pack("{so, ss}", "to", json_sprintf("/%s/", clean), "owner",
                           is_owned ? json_text(stage, "user") : ""));
}

static int stage_from_image(Compiler *compiler, const char *reference, json_t **ret, Error *err) {
    json_auto_t *uploads = json_array();
    const json_t *config;
    TRY(build_inputs_add_image(compiler->options->inputs, reference, compiler->options->registries, uploads,
                               &config, err));
    json_t *stage = *ret = new_stage(compiler, json_object());
    if (json_array_size(uploads) > 0)
        add_step(compiler, stage, "layers", json_pack("{sO}", "uploads", uploads));

    const json_t *env = json_object_get(config, "Env");
    for (size_t i = 0; i < json_array_size(env); i++) {
        Str name, value;
        if (str_cut(str_from(json_string_value(json_array_get(env, i))), '=', &name, &value) && name.len > 0)
            json_object_setn_new(json_object_get(stage, "env"), name.ptr, name.len, json_string(value.ptr));
    }
    if (*json_text(config, "User"))
        json_object_set(stage, "user", json_object_get(config, "User"));
    if (json_array_size(json_object_get(config, "Shell")) > 0)
        json_object_set(stage, "shell", json_object_get(config, "Shell"));
    set_workdir(compiler, stage, json_text(config, "WorkingDir"), false);
    return 0;
}

static const json_t *find_stage(const Compiler *compiler, const char *name) {
    for (size_t i = json_array_size(compiler->stages); i-- > 0;)
        if (str_equal_nocase(str_from(json_text(json_array_get(compiler->stages, i), "name")),
                             str_from(name)))
            return json_array_get(compiler->stages, i);
    return NULL;
}

/* An earlier stage, `scratch`, a template or an image, in that order. */
static int stage_from(Compiler *compiler, const char *name, json_t **ret, Error *err) {
    const json_t *parent = *name ? find_stage(compiler, name) : NULL;
    if (parent || streq(name, "scratch")) {
        *ret = new_stage(compiler, json_pack("{sO*}", "parent", json_object_get(parent, "index")));
        inherit(*ret, parent);
        return 0;
    }
    json_auto_t *template = NULL;
    int r = strchr(name, '/') || !*name ? -ENOENT : compiler->options->find_template(name, &template, err);
    if (r < 0)
        return r == -ENOENT ? stage_from_image(compiler, name, ret, err) : r;
    if (json_is_true(json_object_get(template, "saved")))
        return fail(
            err, -EINVAL,
            "the template \"%s\" was saved from a sandbox, and cannot be built on; name one that was built",
            name);
    json_object_update_missing_new(template, json_pack("{ss}", "workdir", BASE_HOME));
    *ret = new_stage(compiler, json_pack("{ss}", "template", name));
    inherit(*ret, template);
    return 0;
}

static int compile_from(Compiler *compiler, Error *err) {
    _strv_ Strv words = {};
    _free_ char *platform = NULL;
    compiler->stage = NULL;
    TRY(operands(compiler, compiler->global_args, &words, err));
    TRY(flag(compiler, "platform", &platform, err));
    if (words.count != 1 && (words.count != 3 || !str_equal_nocase(str_from(words.items[1]), STR("AS"))))
        return fail(err, -EINVAL, "FROM is malformed; write FROM IMAGE, or FROM IMAGE AS NAME");
    const char *own = json_text(compiler->global_args, "TARGETPLATFORM");
    if (platform && strncmp(platform, own, strlen(own)) != 0)
        return fail(err, -EINVAL, "the platform %.50s is not supported; a guest has its host's, %s", platform,
                    own);

    TRY(stage_from(compiler, words.items[0], &compiler->stage, err));
    json_object_set_new(compiler->stage, "name", json_string(words.count == 3 ? words.items[2] : ""));
    return json_array_append_new(compiler->stages, compiler->stage);
}

static int compile_run(Compiler *compiler, Error *err) {
    json_t *argv = json_deep_copy(compiler->instruction->list ?: json_object_get(compiler->stage, "shell"));
    if (!compiler->instruction->list)
        json_array_append_new(argv, json_string(compiler->instruction->rest));
    add_step(compiler, compiler->stage, "run",
             json_pack("{so, so, ss, ss}", "argv", argv, "env", variables(compiler), "user",
                       json_text(compiler->stage, "user"), "cwd", json_text(compiler->stage, "workdir")));
    return 0;
}

/* {"to", "owner", "mode"}. A slash at the end of "to" says that it is a folder. */
static int describe_destination(const Compiler *compiler, const char *given, bool is_folder, json_t **ret,
                                Error *err) {
    _free_ char *owner = NULL, *mode = NULL;
    TRY(flag(compiler, "chown", &owner, err));
    TRY(flag(compiler, "chmod", &mode, err));
    if (mode && (strlen(mode) < 3 || strlen(mode) > 4 || strspn(mode, "01234567") != strlen(mode)))
        return fail(err, -EINVAL, "--chmod=%.20s is not supported; give octal digits, like 755", mode);

    _free_ char *whole =
                    xasprintf("%s/%s", *given == '/' ? "" : json_text(compiler->stage, "workdir"), given),
                *clean = path_clean(str_from(whole));
    const char *last = strrchr(whole, '/') + 1;
    is_folder |= !*last || streq(last, ".");
    *ret = json_pack("{so, ss*, so*}", "to", json_sprintf("/%s%s", clean, is_folder && *clean ? "/" : ""),
                     "owner", owner, "mode", mode ? json_integer(strtol(mode, NULL, 8)) : NULL);
    return 0;
}

static int copy_from_stage(Compiler *compiler, const char *name, const Strv *sources, json_t *step,
                           Error *err) {
    uint64_t number;
    json_auto_t *source = json_incref((json_t *)find_stage(compiler, name));
    if (str_to_u64(str_from(name), INT32_MAX, &number) == 0 && !source)
        source = json_incref(json_array_get(compiler->stages, number) ?: compiler->stage);
    if (source == compiler->stage)
        return fail(err, -EINVAL, "--from=%.50s is not an earlier stage; name one", name);
    TRY(source ? 0 : stage_from(compiler, name, &source, err));
    json_object_update_new(step, json_pack("{sO, so}", "from", json_object_get(source, "index"), "sources",
                                           json_from_strv(sources)));
    add_step(compiler, compiler->stage, "copy", json_incref(step));
    return 0;
}

/* Files become root's, and what an archive holds keeps its owners. */
static int copy_from_context(Compiler *compiler, const Strv *sources, json_t *step, Error *err) {
    bool is_add = streq(compiler->instruction->keyword, "ADD");
    json_auto_t *uploads = json_array(), *archives = json_array();
    for (size_t i = 0; is_add && i < sources->count; i++)
        if (strstr(sources->items[i], "://") || strncmp(sources->items[i], "git@", 4) == 0)
            return fail(err, -EINVAL,
                        "ADD of a URL is not supported; fetch it with RUN, under the build's policy");
    TRY(build_inputs_add_files(compiler->options->inputs, sources, uploads, is_add ? archives : NULL, err));

    for (size_t i = 0; i < json_array_size(archives); i++) {
        json_t *each = json_copy(step);
        json_object_update_new(each, json_pack("{s[O], ss+}", "uploads", json_array_get(archives, i), "to",
                                               json_text(step, "to"), "/"));
        add_step(compiler, compiler->stage, "copy", each);
    }
    json_object_update_missing_new(step, json_pack("{sO, ss}", "uploads", uploads, "owner", "0:0"));
    if (json_array_size(uploads) > 0)
        add_step(compiler, compiler->stage, "copy", json_incref(step));
    return 0;
}

static int compile_copy(Compiler *compiler, Error *err) {
    json_auto_t *known = variables(compiler), *step = NULL;
    _strv_ Strv words = {};
    _free_ char *from = NULL;
    TRY(operands(compiler, known, &words, err));
    TRY(flag(compiler, "from", &from, err));
    if (words.count < 2)
        return fail(err, -EINVAL, "%s needs a source and a destination", compiler->instruction->keyword);
    const Strv sources = {words.items, words.count - 1};
    TRY(describe_destination(compiler, words.items[sources.count], sources.count > 1, &step, err));
    return from ? copy_from_stage(compiler, from, &sources, step, err)
                : copy_from_context(compiler, &sources, step, err);
}

/* As in Docker, every value in one ENV sees the variables as they were before that instruction. */
static int compile_env(Compiler *compiler, Error *err) {
    json_auto_t *known = variables(compiler);
    _strv_ Strv pairs = {};
    words_split(str_from(compiler->instruction->rest), compiler->file.escape, &pairs);
    if (pairs.count > 1 && !strchr(pairs.items[0], '=')) {
        _free_ char *name = xstrdup(pairs.items[0]);
        strv_free(&pairs);
        strv_addf(&pairs, "%s=%s", name, str_trim(str_from(compiler->instruction->rest + strlen(name))).ptr);
    }
    for (size_t i = 0; i < pairs.count; i++) {
        _free_ char *pair = NULL;
        Str name, value;
        TRY(expand_with(compiler, known, str_from(pairs.items[i]), &pair, err));
        if (!str_cut(str_from(pair), '=', &name, &value) || name.len == 0)
            return fail(err, -EINVAL, "ENV %.50s has no value; write NAME=VALUE", pair);
        json_object_setn_new(json_object_get(compiler->stage, "env"), name.ptr, name.len,
                             json_string(value.ptr));
    }
    return 0;
}

static int compile_arg(Compiler *compiler, Error *err) {
    json_auto_t *known = variables(compiler);
    _strv_ Strv pairs = {};
    TRY(operands(compiler, known, &pairs, err));
    for (size_t i = 0; i < pairs.count; i++) {
        Str name, fallback;
        bool has_default = str_cut(str_from(pairs.items[i]), '=', &name, &fallback);
        if (name.len == 0)
            return fail(err, -EINVAL, "ARG has no name; write NAME, or NAME=DEFAULT");
        json_t *value = json_incref(json_object_getn(compiler->options->arguments, name.ptr, name.len));
        value = value
                    ?: has_default ? json_string(fallback.ptr)
                                   : json_incref(json_object_getn(compiler->global_args, name.ptr, name.len));
        json_object_setn_new(json_object_get(compiler->stage, "args") ?: compiler->global_args, name.ptr,
                             name.len, value);
    }
    return 0;
}

static int compile_workdir(Compiler *compiler, Error *err) {
    _free_ char *path = NULL;
    TRY(expand(compiler, compiler->instruction->rest, &path, err));
    set_workdir(compiler, compiler->stage, path, true);
    return 0;
}

static int compile_user(Compiler *compiler, Error *err) {
    _free_ char *user = NULL;
    TRY(expand(compiler, compiler->instruction->rest, &user, err));
    if (!str_is_word(str_from(user), "-_.:$"))
        return fail(err, -EINVAL, "\"%.50s\" is not a user; write USER or USER:GROUP", user);
    return json_object_set_new(compiler->stage, "user", json_string(user));
}

static int compile_shell(Compiler *compiler, Error *err) {
    if (json_array_size(compiler->instruction->list) == 0)
        return fail(err, -EINVAL, "SHELL takes a list; write it like [\"/bin/bash\", \"-c\"]");
    return json_object_set(compiler->stage, "shell", compiler->instruction->list);
}

static int ignore_instruction(Compiler *compiler, Error *err) {
    return 0;
}

static int warn_not_run(Compiler *compiler, Error *err) {
    return json_array_append_new(
        compiler->options->warnings,
        json_sprintf("line %u: %s is not run; give --start for a service that should be up",
                     compiler->instruction->line, compiler->instruction->keyword));
}

static const struct Keyword {
    const char *name;
    int (*compile)(Compiler *compiler, Error *err);
    const char *flags; /* those that it accepts, each with a space on either side */
} keywords[] = {
    {"FROM", compile_from, " platform "},
    {"RUN", compile_run, ""},
    {"COPY", compile_copy, " from chown chmod link "},
    {"ADD", compile_copy, " chown chmod link "},
    {"ENV", compile_env, ""},
    {"ARG", compile_arg, ""},
    {"WORKDIR", compile_workdir, ""},
    {"USER", compile_user, ""},
    {"SHELL", compile_shell, ""},
    {"LABEL", ignore_instruction, ""},
    {"MAINTAINER", ignore_instruction, ""},
    {"EXPOSE", ignore_instruction, ""},
    {"CMD", warn_not_run, ""},
    {"ENTRYPOINT", warn_not_run, ""},
};

static const struct Keyword *keyword_of(const Instruction *instruction) {
    FOR_EACH(keyword, keywords)
        if (streq(keyword->name, instruction->keyword))
            return keyword;
    return NULL;
}

static bool has_heredoc(const Compiler *compiler) {
    _strv_ Strv words = {};
    words_split(str_from(compiler->instruction->list ? "" : compiler->instruction->rest),
                compiler->file.escape, &words);
    for (size_t i = 0; i < words.count; i++) {
        const char *word = words.items[i];
        if (strncmp(word, "<<", 2) == 0 && word[2] && word[2] != '<')
            return true;
    }
    return false;
}

static int check_support(Compiler *compiler, Error *err) {
    const Instruction *instruction = compiler->instruction;
    const struct Keyword *keyword = keyword_of(instruction);
    if (!keyword)
        return fail(err, -EINVAL,
                    "%s is not supported; use FROM, RUN, COPY, ADD, ENV, ARG, WORKDIR, USER and SHELL",
                    instruction->keyword);
    for (size_t i = 0; i < instruction->flags.count; i++) {
        const char *given = instruction->flags.items[i];
        _free_ char *name = xasprintf(" %.*s ", (int)strcspn(given, "="), given);
        if (!strstr(keyword->flags, name) || (!strchr(given, '=') && !streq(given, "link")))
            return fail(err, -EINVAL, "%s --%.50s is not supported; leave it out%s", keyword->name, given,
                        strstr(given, "type=secret") ? ", and give the build a --secret" : "");
    }
    if ((keyword->compile == compile_run || keyword->compile == compile_copy) && has_heredoc(compiler))
        return fail(err, -EINVAL, "here-documents are not supported; COPY a script, and RUN that");
    return *instruction->rest ? 0 : fail(err, -EINVAL, "%s has nothing after it", keyword->name);
}

static int compile_instruction(Compiler *compiler, Error *err) {
    const struct Keyword *keyword = keyword_of(compiler->instruction);
    const char *target = compiler->options->target;
    if (!compiler->stage && keyword->compile != compile_from && keyword->compile != compile_arg)
        return fail(err, -EINVAL, "%s comes before any FROM; begin with one", keyword->name);
    return keyword->compile == compile_from && target && find_stage(compiler, target)
               ? 1
               : keyword->compile(compiler, err);
}

/* Stops when `visit` returns 1. */
static int visit_all(Compiler *compiler, int (*visit)(Compiler *, Error *), Error *err) {
    int r = 0;
    for (size_t i = 0; r == 0 && i < compiler->file.count; i++) {
        compiler->instruction = &compiler->file.instructions[i];
        r = visit(compiler, err);
    }
    return r < 0 ? fail_context(err, r, "%s line %u", compiler->name, compiler->instruction->line) : 0;
}

static Compiler compiler_new(const CompileOptions *options, const char *name) {
    return (Compiler){options, name, .output_stages = json_array(), .stages = json_array(),
                      .global_args = json_pack("{ss+, ss+, ss, ss, ss, ss}", "TARGETPLATFORM", "linux/",
                                               arch.debian_name, "BUILDPLATFORM", "linux/", arch.debian_name,
                                               "TARGETOS", "linux", "BUILDOS", "linux", "TARGETARCH",
                                               arch.debian_name, "BUILDARCH", arch.debian_name)};
}

/* In a definition, a stage may depend only on earlier ones. But an image that COPY --from names was added
 * after the stage that uses it, so the stages are sorted, and those that nothing needs are dropped. */
static int put_in_order(json_t *output_stages, size_t index, json_t *ordered, json_t *positions,
                        unsigned depth, Error *err) {
    json_t *stage = json_array_get(output_stages, index), *steps = json_object_get(stage, "steps");
    if (json_is_integer(json_array_get(positions, index)))
        return 0;
    if (depth == MAX_STAGES)
        return fail(err, -E2BIG, "the build needs more than %d stages; use fewer", MAX_STAGES);
    for (size_t i = 0; i <= json_array_size(steps); i++) {
        json_t *holder = json_array_get(steps, i) ?: stage;
        const char *key = holder == stage ? "parent" : "from";
        const json_t *needed = json_object_get(holder, key);
        if (!needed)
            continue;
        size_t other = (size_t)json_integer_value(needed);
        TRY(put_in_order(output_stages, other, ordered, positions, depth + 1, err));
        json_object_set(holder, key, json_array_get(positions, other));
    }
    json_array_set_new(positions, index, json_integer((json_int_t)json_array_size(ordered)));
    return json_array_append(ordered, stage);
}

static int finish(const Compiler *compiler, const json_t *stage, json_t *definition, Error *err) {
    json_auto_t *positions = json_copy(compiler->output_stages), *ordered = json_array();
    TRY(put_in_order(compiler->output_stages, (size_t)json_integer_value(json_object_get(stage, "index")),
                     ordered, positions, 0, err));
    return json_object_update_new(
        definition, json_pack("{sO, ss, ss, sO}", "stages", ordered, "user", json_text(stage, "user"),
                              "workdir", json_text(stage, "workdir"), "env", json_object_get(stage, "env")));
}

int compile_dockerfile(const CompileOptions *options, const char *name, Str text, json_t *definition,
                       Error *err) {
    _cleanup_(compiler_free) Compiler compiler = compiler_new(options, name);
    Error why;
    int r = dockerfile_parse(text, &compiler.file, &why);
    if (r < 0)
        return fail(err, r, "%s %s", name, why.message);
    TRY(visit_all(&compiler, check_support, err));
    TRY(visit_all(&compiler, compile_instruction, err));
    if (!compiler.stage)
        return fail(err, -EINVAL, "%s has no FROM; begin it with one", name);
    if (options->target && find_stage(&compiler, options->target) != compiler.stage)
        return fail(err, -EINVAL, "%s has no stage \"%.50s\"; give --target a name that follows AS", name,
                    options->target);
    return finish(&compiler, compiler.stage, definition, err);
}

int compile_image(const CompileOptions *options, const char *reference, json_t *definition, Error *err) {
    _cleanup_(compiler_free) Compiler compiler = compiler_new(options, reference);
    json_auto_t *stage = NULL;
    TRY(stage_from_image(&compiler, reference, &stage, err));
    return finish(&compiler, stage, definition, err);
}
