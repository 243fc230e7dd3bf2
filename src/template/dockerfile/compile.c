#include "template/dockerfile/compile.h"

#include "base/alloc.h"
#include "base/fs.h"
#include "template/build/definition.h"
#include "template/dockerfile/parse.h"
#include "vmm/arch.h"

/* Only `base` has no working folder, as its commands start at home. */
#define BASE_HOME "/home/user"

/* A stage is {"name", "index" among the plan's stages, "steps", "env", "args", "user", "workdir", "shell"}.
 */
typedef struct {
    const CompileOptions *inputs;
    const char *name;
    Dockerfile file;
    json_t *planned; /* the plan's stages */
    json_t *stages;  /* the file's */
    json_t *stage;   /* the last of those, or NULL before the first FROM */
    json_t *global_args;
    const Instruction *now;
} Recipe;

static void recipe_free(Recipe *recipe) {
    dockerfile_free(&recipe->file);
    json_decref(recipe->planned);
    json_decref(recipe->stages);
    json_decref(recipe->global_args);
}

static json_t *variables(const Recipe *recipe) {
    json_t *all = json_copy(json_object_get(recipe->stage, "args") ?: recipe->global_args);
    json_object_update(all, json_object_get(recipe->stage, "env"));
    return all;
}

static int expand_with(const Recipe *recipe, const json_t *known, Str word, char **ret, Error *err) {
    _buf_ Buf text = {};
    TRY(word_expand(word, recipe->file.escape, known, &text, err));
    *ret = str_dup(buf_str(&text));
    return 0;
}

static int expand(const Recipe *recipe, const char *word, char **ret, Error *err) {
    json_auto_t *known = variables(recipe);
    return expand_with(recipe, known, str_from(word), ret, err);
}

/* Its words or its list, each expanded with `known`. */
static int operands(const Recipe *recipe, const json_t *known, Strv *out, Error *err) {
    _strv_ Strv words = {};
    if (recipe->now->list)
        TRY(json_to_strv(recipe->now->list, "the list", SIZE_MAX, &words, err));
    else
        words_split(str_from(recipe->now->rest), recipe->file.escape, &words);
    for (size_t i = 0; i < words.count; i++) {
        _free_ char *word = NULL;
        TRY(expand_with(recipe, known, str_from(words.items[i]), &word, err));
        STRV_ADD(out, word);
    }
    return 0;
}

/* Leaves NULL if the flag is absent. */
static int flag(const Recipe *recipe, const char *name, char **ret, Error *err) {
    for (size_t i = 0; i < recipe->now->flags.count; i++) {
        Str rest = str_from(recipe->now->flags.items[i]);
        if (str_strip_prefix(&rest, str_from(name)) && str_strip_prefix(&rest, STR("=")))
            return expand(recipe, rest.ptr, ret, err);
    }
    return 0;
}

/* Consumes `fields`. */
static void add_step(const Recipe *recipe, json_t *stage, const char *kind, json_t *fields) {
    _buf_ Buf text = {};
    if (recipe->now) {
        buf_printf(&text, "%s line %u: %s ", recipe->name, recipe->now->line, recipe->now->keyword);
        for (size_t i = 0; i < recipe->now->flags.count; i++)
            buf_printf(&text, "--%s ", recipe->now->flags.items[i]);
    }
    buf_printf(&text, "%.*s", STR_ARG(str_from(recipe->now ? recipe->now->rest : recipe->name)));
    json_object_update_new(fields,
                           json_pack("{ss, so}", "kind", kind, "text", json_sanitized(buf_str(&text))));
    json_array_append_new(json_object_get(stage, "steps"), fields);
}

/* Consumes `origin`, which says what it begins as. */
static json_t *new_stage(Recipe *recipe, json_t *origin) {
    json_t *stage = json_pack("{sI, s[], s{ss}, s{}, ss, ss, s[ss]}", "index",
                              (json_int_t)json_array_size(recipe->planned), "steps", "env", "PATH",
                              DEFAULT_PATH, "args", "user", "root", "workdir", "/", "shell", "/bin/sh", "-c");
    json_object_set(origin, "steps", json_object_get(stage, "steps"));
    json_array_append_new(recipe->planned, origin);
    return stage;
}

static void inherit(json_t *stage, const json_t *from) {
    static const char *const keys[] = {"env", "args", "user", "workdir", "shell"};
    FOR_EACH(key, keys)
        json_object_set_new(stage, *key, json_deep_copy(json_object_get(from, *key)));
}

static void set_workdir(const Recipe *recipe, json_t *stage, const char *path, bool is_owned) {
    _free_ char *whole = xasprintf("%s/%s", *path == '/' ? "" : json_text(stage, "workdir"), path),
                *clean = path_clean(str_from(whole));
    json_object_set_new(stage, "workdir", json_sprintf("/%s", clean));
    if (*clean)
        add_step(recipe, stage, "copy",
                 json_pack("{so, ss}", "to", json_sprintf("/%s/", clean), "owner",
                           is_owned ? json_text(stage, "user") : ""));
}

static int stage_from_image(Recipe *recipe, const char *reference, json_t **ret, Error *err) {
    json_auto_t *uploads = json_array();
    const json_t *config;
    TRY(build_inputs_add_image(recipe->inputs->supplies, reference, recipe->inputs->registries, uploads,
                               &config, err));
    json_t *stage = *ret = new_stage(recipe, json_object());
    if (json_array_size(uploads) > 0)
        add_step(recipe, stage, "layers", json_pack("{sO}", "uploads", uploads));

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
    set_workdir(recipe, stage, json_text(config, "WorkingDir"), false);
    return 0;
}

static const json_t *find_stage(const Recipe *recipe, const char *name) {
    for (size_t i = json_array_size(recipe->stages); i-- > 0;)
        if (str_equal_nocase(str_from(json_text(json_array_get(recipe->stages, i), "name")), str_from(name)))
            return json_array_get(recipe->stages, i);
    return NULL;
}

/* An earlier stage, `scratch`, a template or an image, in that order. */
static int stage_from(Recipe *recipe, const char *name, json_t **ret, Error *err) {
    const json_t *parent = *name ? find_stage(recipe, name) : NULL;
    if (parent || streq(name, "scratch")) {
        *ret = new_stage(recipe, json_pack("{sO*}", "parent", json_object_get(parent, "index")));
        inherit(*ret, parent);
        return 0;
    }
    json_auto_t *template = NULL;
    int r = strchr(name, '/') || !*name ? -ENOENT : recipe->inputs->find_template(name, &template, err);
    if (r < 0)
        return r == -ENOENT ? stage_from_image(recipe, name, ret, err) : r;
    if (json_is_true(json_object_get(template, "saved")))
        return fail(
            err, -EINVAL,
            "the template \"%s\" was saved from a sandbox, and cannot be built on; name one that was built",
            name);
    json_object_update_missing_new(template, json_pack("{ss}", "workdir", BASE_HOME));
    *ret = new_stage(recipe, json_pack("{ss}", "template", name));
    inherit(*ret, template);
    return 0;
}

static int take_from(Recipe *recipe, Error *err) {
    _strv_ Strv words = {};
    _free_ char *platform = NULL;
    recipe->stage = NULL;
    TRY(operands(recipe, recipe->global_args, &words, err));
    TRY(flag(recipe, "platform", &platform, err));
    if (words.count != 1 && (words.count != 3 || !str_equal_nocase(str_from(words.items[1]), STR("AS"))))
        return fail(err, -EINVAL, "FROM is malformed; write FROM IMAGE, or FROM IMAGE AS NAME");
    const char *own = json_text(recipe->global_args, "TARGETPLATFORM");
    if (platform && strncmp(platform, own, strlen(own)) != 0)
        return fail(err, -EINVAL, "the platform %.50s is not supported; a guest has its host's, %s", platform,
                    own);

    TRY(stage_from(recipe, words.items[0], &recipe->stage, err));
    json_object_set_new(recipe->stage, "name", json_string(words.count == 3 ? words.items[2] : ""));
    return json_array_append_new(recipe->stages, recipe->stage);
}

static int take_run(Recipe *recipe, Error *err) {
    json_t *argv = json_deep_copy(recipe->now->list ?: json_object_get(recipe->stage, "shell"));
    if (!recipe->now->list)
        json_array_append_new(argv, json_string(recipe->now->rest));
    add_step(recipe, recipe->stage, "run",
             json_pack("{so, so, ss, ss}", "argv", argv, "env", variables(recipe), "user",
                       json_text(recipe->stage, "user"), "cwd", json_text(recipe->stage, "workdir")));
    return 0;
}

/* {"to", "owner", "mode"}. A slash at the end of "to" says that it is a folder. */
static int describe_destination(const Recipe *recipe, const char *given, bool is_folder, json_t **ret,
                                Error *err) {
    _free_ char *owner = NULL, *mode = NULL;
    TRY(flag(recipe, "chown", &owner, err));
    TRY(flag(recipe, "chmod", &mode, err));
    if (mode && (strlen(mode) < 3 || strlen(mode) > 4 || strspn(mode, "01234567") != strlen(mode)))
        return fail(err, -EINVAL, "--chmod=%.20s is not supported; give octal digits, like 755", mode);

    _free_ char *whole = xasprintf("%s/%s", *given == '/' ? "" : json_text(recipe->stage, "workdir"), given),
                *clean = path_clean(str_from(whole));
    const char *last = strrchr(whole, '/') + 1;
    is_folder |= !*last || streq(last, ".");
    *ret = json_pack("{so, ss*, so*}", "to", json_sprintf("/%s%s", clean, is_folder && *clean ? "/" : ""),
                     "owner", owner, "mode", mode ? json_integer(strtol(mode, NULL, 8)) : NULL);
    return 0;
}

static int copy_from_stage(Recipe *recipe, const char *name, const Strv *sources, json_t *step, Error *err) {
    uint64_t number;
    json_auto_t *source = json_incref((json_t *)find_stage(recipe, name));
    if (str_to_u64(str_from(name), INT32_MAX, &number) == 0 && !source)
        source = json_incref(json_array_get(recipe->stages, number) ?: recipe->stage);
    if (source == recipe->stage)
        return fail(err, -EINVAL, "--from=%.50s is not an earlier stage; name one", name);
    TRY(source ? 0 : stage_from(recipe, name, &source, err));
    json_object_update_new(step, json_pack("{sO, so}", "from", json_object_get(source, "index"), "sources",
                                           json_from_strv(sources)));
    add_step(recipe, recipe->stage, "copy", json_incref(step));
    return 0;
}

/* Files become root's, and what an archive holds keeps its owners. */
static int copy_from_context(Recipe *recipe, const Strv *sources, json_t *step, Error *err) {
    bool is_add = streq(recipe->now->keyword, "ADD");
    json_auto_t *uploads = json_array(), *archives = json_array();
    for (size_t i = 0; is_add && i < sources->count; i++)
        if (strstr(sources->items[i], "://") || strncmp(sources->items[i], "git@", 4) == 0)
            return fail(err, -EINVAL,
                        "ADD of a URL is not supported; fetch it with RUN, under the build's policy");
    TRY(build_inputs_add_files(recipe->inputs->supplies, sources, uploads, is_add ? archives : NULL, err));

    for (size_t i = 0; i < json_array_size(archives); i++) {
        json_t *each = json_copy(step);
        json_object_update_new(each, json_pack("{s[O], ss+}", "uploads", json_array_get(archives, i), "to",
                                               json_text(step, "to"), "/"));
        add_step(recipe, recipe->stage, "copy", each);
    }
    json_object_update_missing_new(step, json_pack("{sO, ss}", "uploads", uploads, "owner", "0:0"));
    if (json_array_size(uploads) > 0)
        add_step(recipe, recipe->stage, "copy", json_incref(step));
    return 0;
}

static int take_copy(Recipe *recipe, Error *err) {
    json_auto_t *known = variables(recipe), *step = NULL;
    _strv_ Strv words = {};
    _free_ char *from = NULL;
    TRY(operands(recipe, known, &words, err));
    TRY(flag(recipe, "from", &from, err));
    if (words.count < 2)
        return fail(err, -EINVAL, "%s needs a source and a destination", recipe->now->keyword);
    const Strv sources = {words.items, words.count - 1};
    TRY(describe_destination(recipe, words.items[sources.count], sources.count > 1, &step, err));
    return from ? copy_from_stage(recipe, from, &sources, step, err)
                : copy_from_context(recipe, &sources, step, err);
}

/* All its values see the variables as they were before it. */
static int take_env(Recipe *recipe, Error *err) {
    json_auto_t *known = variables(recipe);
    _strv_ Strv pairs = {};
    words_split(str_from(recipe->now->rest), recipe->file.escape, &pairs);
    if (pairs.count > 1 && !strchr(pairs.items[0], '=')) {
        _free_ char *name = xstrdup(pairs.items[0]);
        strv_free(&pairs);
        strv_addf(&pairs, "%s=%s", name, str_trim(str_from(recipe->now->rest + strlen(name))).ptr);
    }
    for (size_t i = 0; i < pairs.count; i++) {
        _free_ char *pair = NULL;
        Str name, value;
        TRY(expand_with(recipe, known, str_from(pairs.items[i]), &pair, err));
        if (!str_cut(str_from(pair), '=', &name, &value) || name.len == 0)
            return fail(err, -EINVAL, "ENV %.50s has no value; write NAME=VALUE", pair);
        json_object_setn_new(json_object_get(recipe->stage, "env"), name.ptr, name.len,
                             json_string(value.ptr));
    }
    return 0;
}

static int take_arg(Recipe *recipe, Error *err) {
    json_auto_t *known = variables(recipe);
    _strv_ Strv pairs = {};
    TRY(operands(recipe, known, &pairs, err));
    for (size_t i = 0; i < pairs.count; i++) {
        Str name, fallback;
        bool has_default = str_cut(str_from(pairs.items[i]), '=', &name, &fallback);
        if (name.len == 0)
            return fail(err, -EINVAL, "ARG has no name; write NAME, or NAME=DEFAULT");
        json_t *value = json_incref(json_object_getn(recipe->inputs->arguments, name.ptr, name.len));
        value = value
                    ?: has_default ? json_string(fallback.ptr)
                                   : json_incref(json_object_getn(recipe->global_args, name.ptr, name.len));
        json_object_setn_new(json_object_get(recipe->stage, "args") ?: recipe->global_args, name.ptr,
                             name.len, value);
    }
    return 0;
}

static int take_workdir(Recipe *recipe, Error *err) {
    _free_ char *path = NULL;
    TRY(expand(recipe, recipe->now->rest, &path, err));
    set_workdir(recipe, recipe->stage, path, true);
    return 0;
}

static int take_user(Recipe *recipe, Error *err) {
    _free_ char *user = NULL;
    TRY(expand(recipe, recipe->now->rest, &user, err));
    if (!str_is_word(str_from(user), "-_.:$"))
        return fail(err, -EINVAL, "\"%.50s\" is not a user; write USER or USER:GROUP", user);
    return json_object_set_new(recipe->stage, "user", json_string(user));
}

static int take_shell(Recipe *recipe, Error *err) {
    if (json_array_size(recipe->now->list) == 0)
        return fail(err, -EINVAL, "SHELL takes a list; write it like [\"/bin/bash\", \"-c\"]");
    return json_object_set(recipe->stage, "shell", recipe->now->list);
}

static int take_note(Recipe *recipe, Error *err) {
    return 0;
}

static int take_command(Recipe *recipe, Error *err) {
    return json_array_append_new(
        recipe->inputs->warnings,
        json_sprintf("line %u: %s is not run; give --start for a service that should be up",
                     recipe->now->line, recipe->now->keyword));
}

static const struct Keyword {
    const char *name;
    int (*take)(Recipe *recipe, Error *err);
    const char *flags; /* each between blanks */
} keywords[] = {
    {"FROM", take_from, " platform "},
    {"RUN", take_run, ""},
    {"COPY", take_copy, " from chown chmod link "},
    {"ADD", take_copy, " chown chmod link "},
    {"ENV", take_env, ""},
    {"ARG", take_arg, ""},
    {"WORKDIR", take_workdir, ""},
    {"USER", take_user, ""},
    {"SHELL", take_shell, ""},
    {"LABEL", take_note, ""},
    {"MAINTAINER", take_note, ""},
    {"EXPOSE", take_note, ""},
    {"CMD", take_command, ""},
    {"ENTRYPOINT", take_command, ""},
};

static const struct Keyword *keyword_of(const Instruction *instruction) {
    FOR_EACH(keyword, keywords)
        if (streq(keyword->name, instruction->keyword))
            return keyword;
    return NULL;
}

static bool has_heredoc(const Recipe *recipe) {
    _strv_ Strv words = {};
    words_split(str_from(recipe->now->list ? "" : recipe->now->rest), recipe->file.escape, &words);
    for (size_t i = 0; i < words.count; i++) {
        const char *word = words.items[i];
        if (strncmp(word, "<<", 2) == 0 && word[2] && word[2] != '<')
            return true;
    }
    return false;
}

static int check_support(Recipe *recipe, Error *err) {
    const Instruction *instruction = recipe->now;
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
    if ((keyword->take == take_run || keyword->take == take_copy) && has_heredoc(recipe))
        return fail(err, -EINVAL, "here-documents are not supported; COPY a script, and RUN that");
    return *instruction->rest ? 0 : fail(err, -EINVAL, "%s has nothing after it", keyword->name);
}

static int take_instruction(Recipe *recipe, Error *err) {
    const struct Keyword *keyword = keyword_of(recipe->now);
    const char *target = recipe->inputs->target;
    if (!recipe->stage && keyword->take != take_from && keyword->take != take_arg)
        return fail(err, -EINVAL, "%s comes before any FROM; begin with one", keyword->name);
    return keyword->take == take_from && target && find_stage(recipe, target) ? 1
                                                                              : keyword->take(recipe, err);
}

/* Stops when `visit` returns 1. */
static int visit_all(Recipe *recipe, int (*visit)(Recipe *, Error *), Error *err) {
    int r = 0;
    for (size_t i = 0; r == 0 && i < recipe->file.count; i++) {
        recipe->now = &recipe->file.instructions[i];
        r = visit(recipe, err);
    }
    return r < 0 ? fail_context(err, r, "%s line %u", recipe->name, recipe->now->line) : 0;
}

static Recipe recipe_new(const CompileOptions *inputs, const char *name) {
    return (Recipe){inputs, name, .planned = json_array(), .stages = json_array(),
                    .global_args =
                        json_pack("{ss+, ss+, ss, ss, ss, ss}", "TARGETPLATFORM", "linux/", arch.debian_name,
                                  "BUILDPLATFORM", "linux/", arch.debian_name, "TARGETOS", "linux", "BUILDOS",
                                  "linux", "TARGETARCH", arch.debian_name, "BUILDARCH", arch.debian_name)};
}

/* The plan's stages depend only on earlier ones, but one that a COPY brings in is added after its user. */
static int put_in_order(json_t *planned, size_t index, json_t *ordered, json_t *places, unsigned depth,
                        Error *err) {
    json_t *stage = json_array_get(planned, index), *steps = json_object_get(stage, "steps");
    if (json_is_integer(json_array_get(places, index)))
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
        TRY(put_in_order(planned, other, ordered, places, depth + 1, err));
        json_object_set(holder, key, json_array_get(places, other));
    }
    json_array_set_new(places, index, json_integer((json_int_t)json_array_size(ordered)));
    return json_array_append(ordered, stage);
}

static int finish(const Recipe *recipe, const json_t *stage, json_t *plan, Error *err) {
    json_auto_t *places = json_copy(recipe->planned), *ordered = json_array();
    TRY(put_in_order(recipe->planned, (size_t)json_integer_value(json_object_get(stage, "index")), ordered,
                     places, 0, err));
    return json_object_update_new(
        plan, json_pack("{sO, ss, ss, sO}", "stages", ordered, "user", json_text(stage, "user"), "workdir",
                        json_text(stage, "workdir"), "env", json_object_get(stage, "env")));
}

int compile_dockerfile(const CompileOptions *inputs, const char *name, Str text, json_t *plan, Error *err) {
    _cleanup_(recipe_free) Recipe recipe = recipe_new(inputs, name);
    Error why;
    int r = dockerfile_parse(text, &recipe.file, &why);
    if (r < 0)
        return fail(err, r, "%s %s", name, why.message);
    TRY(visit_all(&recipe, check_support, err));
    TRY(visit_all(&recipe, take_instruction, err));
    if (!recipe.stage)
        return fail(err, -EINVAL, "%s has no FROM; begin it with one", name);
    if (inputs->target && find_stage(&recipe, inputs->target) != recipe.stage)
        return fail(err, -EINVAL, "%s has no stage \"%.50s\"; give --target a name that follows AS", name,
                    inputs->target);
    return finish(&recipe, recipe.stage, plan, err);
}

int compile_image(const CompileOptions *inputs, const char *reference, json_t *plan, Error *err) {
    _cleanup_(recipe_free) Recipe recipe = recipe_new(inputs, reference);
    json_auto_t *stage = NULL;
    TRY(stage_from_image(&recipe, reference, &stage, err));
    return finish(&recipe, stage, plan, err);
}
