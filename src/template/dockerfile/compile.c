/* A stage is compiled when the target, or another stage that is being compiled, first needs it. So as in
 * BuildKit, a stage that nothing needs opens no image and reads no file. And each stage enters the definition
 * after all those that it depends on, which is the order that the server asks for. */
#include "template/dockerfile/compile.h"

#include <stdio.h>

#include "base/alloc.h"
#include "image/oci/reference.h"
#include "template/build/definition.h"
#include "template/dockerfile/copy.h"
#include "template/dockerfile/run.h"
#include "template/dockerfile/words.h"
#include "vmm/arch.h"

/* Only `base` has no working folder, as its commands start at home. */
#define BASE_HOME "/home/user"

/* A FROM, and the instructions up to the next one. */
typedef struct {
    const Instruction *from, *end;
    char *name;    /* what follows AS, or "" */
    json_t *stage; /* once it is compiled */
} Section;

/* Besides what scope.h lists, a stage has "template" or "parent" as in the definition, and once it is there,
 * its "index". */
typedef struct Compiler {
    const CompileOptions *options;
    const char *name;
    Dockerfile file;
    Section *sections;
    size_t n_sections;

    json_t *globals;  /* {"args"} from before the first FROM */
    json_t *output;   /* the definition's stages */
    json_t *external; /* by name, the stages of images and templates that files are taken from */
    unsigned depth;   /* of the stages that are being compiled */
    size_t work;
    bool has_placed_error; /* the message already says which line failed */
} Compiler;

static void compiler_free(Compiler *compiler) {
    FOR_EACH_OF(section, compiler->sections, compiler->n_sections) {
        free(section->name);
        json_decref(section->stage);
    }
    free(compiler->sections);
    dockerfile_free(&compiler->file);
    json_decref(compiler->globals);
    json_decref(compiler->output);
    json_decref(compiler->external);
}

static void move_to(Scope *scope, const Instruction *instruction) {
    scope->instruction = instruction;
    scope->escape = scope->compiler->file.escape;
    snprintf(scope->place, sizeof(scope->place), "%.100s line %u", scope->compiler->name, instruction->line);
}

static int place_error(const Scope *scope, int result, Error *err) {
    if (result >= 0 || scope->compiler->has_placed_error)
        return result;
    scope->compiler->has_placed_error = true;
    return fail_context(err, result, "%s", scope->place);
}

/* `path` is absolute. */
static void add_folder_step(const Scope *scope, const char *path, const char *user) {
    _free_ char *owner = owner_of_files(user);
    scope_add_step(scope, "copy", json_pack("{ss+, ss}", "to", path, path[1] ? "/" : "", "owner", owner));
}

static void set_workdir(const Scope *scope, const char *given, const char *user) {
    _free_ char *path = scope_resolve(scope, given);
    json_object_set_new(scope->stage, "workdir", json_string(path));
    if (!streq(path, "/"))
        add_folder_step(scope, path, user);
}

/* As in Docker, every value in one ENV sees the variables as they were before that instruction. */
static int compile_env(const Scope *scope, Error *err) {
    json_auto_t *added = json_object();
    for (Str rest = str_from(scope->instruction->rest), word; word_next(&rest, scope->escape, &word);) {
        _free_ char *pair = NULL, *spelled = NULL;
        Str name, value;
        if (!str_has(word, '=') && json_object_size(added) == 0 && rest.len > 0) { /* ENV NAME VALUE */
            word = str_from(spelled = xasprintf("%.*s=%s", (int)word.len, word.ptr, rest.ptr));
            rest = STR("");
        }
        TRY(scope_expand(scope, word, &pair, err));
        if (!str_cut(str_from(pair), '=', &name, &value) || name.len == 0)
            return fail(err, -EINVAL, "ENV %.50s has no value; write NAME=VALUE", pair);
        json_object_setn_new(added, name.ptr, name.len, json_string(value.ptr));
    }
    return json_object_update(json_object_get(scope->stage, "env"), added);
}

/* A default that is overridden is not expanded, so it may be like ${NAME:?}. */
static int compile_arg(const Scope *scope, Error *err) {
    const json_t *globals = json_object_get(scope->compiler->globals, "args");
    for (Str rest = str_from(scope->instruction->rest), word; word_next(&rest, scope->escape, &word);) {
        _free_ char *name = NULL, *fallback = NULL;
        Str before, after;
        bool has_default = str_cut(word, '=', &before, &after);
        TRY(scope_expand(scope, before, &name, err));
        if (!*name)
            return fail(err, -EINVAL, "ARG has no name; write NAME, or NAME=DEFAULT");
        json_t *given = json_object_get(scope->arguments, name);
        TRY(has_default && !given ? scope_expand(scope, after, &fallback, err) : 0);
        json_object_set_new(json_object_get(scope->stage, "args"), name,
                            fallback ? json_string(fallback)
                                     : json_incref(given ?: json_object_get(globals, name)));
    }
    return 0;
}

static int compile_workdir(const Scope *scope, Error *err) {
    _free_ char *path = NULL;
    TRY(scope_expand(scope, str_from(scope->instruction->rest), &path, err));
    set_workdir(scope, path, json_text(scope->stage, "user"));
    return 0;
}

static int compile_user(const Scope *scope, Error *err) {
    _free_ char *user = NULL;
    TRY(scope_expand(scope, str_from(scope->instruction->rest), &user, err));
    if (*user && !str_is_word(str_from(user), "-_.:$@"))
        return fail(err, -EINVAL, "\"%.50s\" is not a user; write USER or USER:GROUP", user);
    return json_object_set_new(scope->stage, "user", json_string(*user ? user : "root"));
}

static int compile_shell(const Scope *scope, Error *err) {
    if (json_array_size(scope->instruction->list) == 0)
        return fail(err, -EINVAL, "SHELL takes a list; write it like [\"/bin/bash\", \"-c\"]");
    return json_object_set(scope->stage, "shell", scope->instruction->list);
}

/* "volumes" maps each path to the text of the step that will make it. */
static void add_volume(const Scope *scope, const char *given) {
    _free_ char *absolute = xasprintf("/%s", given), *path = scope_resolve(scope, absolute),
                *text = xasprintf("%s: VOLUME %s", scope->place, path);
    if (!streq(path, "/"))
        json_object_set_new(json_object_get(scope->stage, "volumes"), path, json_sanitized(str_from(text)));
}

static int compile_volume(const Scope *scope, Error *err) {
    _strv_ Strv words = {};
    scope_operands(scope, &words);
    for (size_t i = 0; i < words.count; i++) {
        _free_ char *path = NULL;
        TRY(scope_expand(scope, str_from(words.items[i]), &path, err));
        if (!*path)
            return fail(err, -EINVAL, "VOLUME has an empty path; name a folder");
        add_volume(scope, path);
    }
    return 0;
}

/* Only the last of each kind counts, and only in the stage that becomes the template. */
static int note_not_run(const Scope *scope, Error *err) {
    const char *keyword = scope->instruction->keyword;
    json_t *notes = json_object_get(scope->stage, "not_run");
    _free_ char *text = xasprintf("%s: %s is not run; give %s", scope->place, keyword,
                                  streq(keyword, "HEALTHCHECK") ? "--ready to wait for a service"
                                                                : "--start for a service that should be up");
    return json_object_set_new(notes, keyword, json_sanitized(str_from(text)));
}

static int compile_healthcheck(const Scope *scope, Error *err) {
    Str rest = str_from(scope->instruction->rest), kind;
    word_next(&rest, scope->escape, &kind);
    if (!str_equal_nocase(kind, rest.len > 0 ? STR("CMD") : STR("NONE")))
        return fail(err, -EINVAL,
                    "HEALTHCHECK is malformed; write HEALTHCHECK CMD COMMAND, or HEALTHCHECK NONE");
    json_object_del(json_object_get(scope->stage, "not_run"), "HEALTHCHECK");
    return rest.len > 0 ? note_not_run(scope, err) : 0;
}

static int ignore_instruction(const Scope *scope, Error *err) {
    return 0;
}

static const struct Keyword {
    const char *name;
    int (*compile)(const Scope *scope, Error *err);
    const char
        *flags; /* that it accepts; one that takes a value ends in "=", and in "=..." if it may repeat */
} keywords[] = {
    {"FROM", NULL, "platform="},
    {"RUN", compile_run, "mount=... network= security= device=..."},
    {"COPY", compile_copy, "from= chown= chmod= link parents exclude=..."},
    {"ADD", compile_copy, "chown= chmod= link exclude=... checksum= keep-git-dir unpack"},
    {"ENV", compile_env},
    {"ARG", compile_arg},
    {"WORKDIR", compile_workdir},
    {"USER", compile_user},
    {"SHELL", compile_shell},
    {"VOLUME", compile_volume},
    {"CMD", note_not_run},
    {"ENTRYPOINT", note_not_run},
    {"HEALTHCHECK", compile_healthcheck, "interval= timeout= start-period= start-interval= retries="},
    {"LABEL", ignore_instruction},
    {"MAINTAINER", ignore_instruction},
    {"EXPOSE", ignore_instruction},
    {"STOPSIGNAL", ignore_instruction},
    {"ONBUILD"}, /* the parser leaves this keyword only where no other instruction follows it */
};

static const struct Keyword *keyword_of(const Instruction *instruction) {
    FOR_EACH(keyword, keywords)
        if (streq(keyword->name, instruction->keyword))
            return keyword;
    return NULL;
}

static int check_flag(const struct Keyword *keyword, const Instruction *instruction, size_t index,
                      Error *err) {
    Str given, value, name, repeats;
    bool has_value = str_cut(str_from(instruction->flags.items[index]), '=', &given, &value);
    _free_ char *wanted = str_dup(given);
    for (Str rest = str_from(keyword->flags), known; str_next(&rest, ' ', &known);) {
        bool takes_value = str_cut(known, '=', &name, &repeats);
        if (!str_equal(name, given))
            continue;
        if (takes_value && !has_value)
            return fail(err, -EINVAL, "--%s needs a value; write --%s=VALUE", wanted, wanted);
        if (!takes_value && has_value && !str_equal_nocase(value, STR("true")) &&
            !str_equal_nocase(value, STR("false")))
            return fail(err, -EINVAL, "--%s=%.*s is malformed; give true or false", wanted, STR_ARG(value));
        if (repeats.len == 0 && instruction_next_flag(instruction, wanted, &(size_t){index + 1}))
            return fail(err, -EINVAL, "--%s is given twice; keep one", wanted);
        return 0;
    }
    return fail(err, -EINVAL, "%s has no flag --%.50s; check its spelling", keyword->name, wanted);
}

/* What can be checked without compiling it. That is done even in stages that the build does not need. */
static int check_instruction(const Instruction *instruction, bool is_trigger, Error *err) {
    const struct Keyword *keyword = keyword_of(instruction);
    if (!keyword)
        return fail(err, -EINVAL,
                    "%s is not an instruction; check its spelling, and the end of the line before it",
                    instruction->keyword);
    if (is_trigger && (!keyword->compile || streq(keyword->name, "MAINTAINER")))
        return fail(err, -EINVAL, "%s cannot follow ONBUILD; leave one of them out", keyword->name);
    for (size_t i = 0; i < instruction->flags.count; i++)
        TRY(check_flag(keyword, instruction, i, err));
    if (keyword->compile == note_not_run) /* an empty one resets the image's */
        return 0;
    return *instruction->rest && (keyword->compile || streq(keyword->name, "FROM"))
               ? 0
               : fail(err, -EINVAL, "%s has nothing after it", keyword->name);
}

static int compile_instruction(const Scope *scope, Error *err) {
    const Instruction *instruction = scope->instruction;
    if (instruction->trigger)
        return json_array_append_new(json_object_get(scope->stage, "onbuild"),
                                     json_string(instruction->trigger));
    return keyword_of(instruction)->compile(scope, err) ?: scope_check_work(scope, err);
}

/* A trigger has the place of the FROM that sets it off. */
static int run_trigger(const Scope *from, const json_t *trigger, Error *err) {
    _cleanup_(dockerfile_free) Dockerfile file = {};
    Scope scope = *from;
    snprintf(scope.place, sizeof(scope.place), "%.140s: ONBUILD", from->place);
    int r = dockerfile_parse(json_str(trigger), &file, err);
    if (r >= 0 && (file.count != 1 || file.instructions->trigger))
        r = fail(err, -EINVAL, "a trigger of the base is not one instruction; use another base");
    scope.instruction = file.instructions;
    scope.escape = file.escape;
    return place_error(&scope, r ?: check_instruction(scope.instruction, true, err) ?: compile_instruction(&scope, err), err);
}

/* Runs the base's triggers, which the stage does not pass on. */
static int run_triggers(const Scope *scope, Error *err) {
    json_auto_t *triggers = json_incref(json_object_get(scope->stage, "onbuild"));
    json_object_set_new(scope->stage, "onbuild", json_array());
    for (size_t i = 0; i < json_array_size(triggers); i++)
        TRY(run_trigger(scope, json_array_get(triggers, i), err));
    return 0;
}

static json_t *new_stage(void) {
    return json_pack("{s[], s{ss}, s{}, ss, ss, s[ss], s{}, s[], s{}}", "steps", "env", "PATH", DEFAULT_PATH,
                     "args", "user", "root", "workdir", "/", "shell", "/bin/sh", "-c", "volumes", "onbuild",
                     "not_run");
}

static void inherit(json_t *stage, const json_t *from) {
    static const char *const keys[] = {"env",   "args",    "user",    "workdir",
                                       "shell", "volumes", "onbuild", "not_run"};
    FOR_EACH(key, keys)
        json_object_set_new(stage, *key, json_deep_copy(json_object_get(from, *key)));
}

static bool is_empty(const json_t *stage) {
    return json_array_size(json_object_get(stage, "steps")) == 0 && !json_object_get(stage, "template") &&
           !json_object_get(stage, "parent");
}

static int too_many_stages(Error *err) {
    return fail(err, -E2BIG, "the build needs more than %d stages; use fewer", MAX_STAGES);
}

/* Returns the stage's index in the definition, after adding it if need be. One that adds no step to its
 * parent has the parent's index. */
static int index_of(Compiler *compiler, json_t *stage, Error *err) {
    json_t *steps = json_object_get(stage, "steps"), *parent = json_object_get(stage, "parent");
    const json_t *known = json_object_get(stage, "index") ?: json_array_size(steps) == 0 ? parent : NULL;
    size_t index = json_array_size(compiler->output);
    if (known)
        return (int)json_integer_value(known);
    if (index == MAX_STAGES)
        return too_many_stages(err);
    json_object_set_new(stage, "index", json_integer((json_int_t)index));
    json_array_append_new(compiler->output,
                          json_pack("{sO*, sO*, sO}", "template", json_object_get(stage, "template"),
                                    "parent", parent, "steps", steps));
    return (int)index;
}

static void take_config(const Scope *scope, const json_t *config) {
    json_t *stage = scope->stage, *value;
    const char *path;
    size_t i;
    json_array_foreach(json_object_get(config, "Env"), i, value) {
        Str name, text;
        if (str_cut(str_from(json_string_value(value)), '=', &name, &text) && name.len > 0)
            json_object_setn_new(json_object_get(stage, "env"), name.ptr, name.len, json_string(text.ptr));
    }
    if (*json_text(config, "User"))
        json_object_set(stage, "user", json_object_get(config, "User"));
    if (json_array_size(json_object_get(config, "Shell")) > 0)
        json_object_set(stage, "shell", json_object_get(config, "Shell"));
    json_array_extend(json_object_get(stage, "onbuild"), json_object_get(config, "OnBuild"));
    json_object_foreach(json_object_get(config, "Volumes"), path, value)
        add_volume(scope, path);
    set_workdir(scope, json_text(config, "WorkingDir"), "");
}

/* With `is_base` the stage takes the image's settings too, and not only its files. */
static int start_from_image(const Scope *scope, const char *reference, bool is_base, Error *err) {
    json_auto_t *uploads = json_array();
    const json_t *config;
    TRY(build_inputs_add_image(scope->inputs, reference, scope->compiler->options->registries, uploads,
                               &config, err));
    if (json_array_size(uploads) > 0)
        scope_add_step(scope, "layers", json_pack("{sO}", "uploads", uploads));
    if (is_base)
        take_config(scope, config);
    return 0;
}

/* Returns 0 if there is no template of that name. An image's name need not be a valid one. */
static int start_from_template(const Scope *scope, const char *name, Error *err) {
    json_auto_t *template = NULL;
    int r = strchr(name, '/') ? -ENOENT : scope->compiler->options->find_template(name, &template, err);
    if (r < 0)
        return r == -ENOENT || r == -EINVAL ? 0 : r;
    if (json_is_true(json_object_get(template, "saved")))
        return fail(
            err, -EINVAL,
            "the template \"%s\" was saved from a sandbox, and cannot be built on; name one that was built",
            name);
    json_object_update_missing_new(template, json_pack("{ss}", "workdir", BASE_HOME));
    inherit(scope->stage, template);
    json_object_set_new(scope->stage, "template", json_string(name));
    return 1;
}

static const char *named_context(const Compiler *compiler, const char *name) {
    return json_string_value(json_object_get(compiler->options->contexts, name));
}

/* NULL if the context is a folder. The caller frees it. */
static char *image_of_context(const char *context) {
    Str rest = str_from(context);
    if (str_strip_prefix(&rest, STR("docker-image://")))
        return str_dup(rest);
    return str_strip_prefix(&rest, STR("oci-layout://")) ? xasprintf("oci:%s", rest.ptr) : NULL;
}

static int start_from_context(const Scope *scope, const char *context, bool is_base, Error *err) {
    _free_ char *image = image_of_context(context);
    if (image)
        return start_from_image(scope, image, is_base, err);
    json_auto_t *step = json_pack("{ss, ss}", "to", "/", "owner", "0:0");
    _strv_ Strv all = {};
    STRV_ADD(&all, ".");
    TRY(scope_select_files(scope, (FileOrigin){-1, context}, &(FileSelection){&all, &(Strv){}}, step, err));
    scope_add_step(scope, "copy", TAKE(step));
    return 0;
}

/* A Dockerfile may come from anyone. These names would read the caller's disk, or send its login in the
 * clear, so the caller has to give them. */
static int check_image_name(const Compiler *compiler, const char *name, Error *err) {
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)compiler->options->arguments, key, value)
        if (str_equal(json_str(value), str_from(name)))
            return 0;
    if (!image_is_on_disk(name) && strncmp(name, "http://", strlen("http://")) != 0)
        return 0;
    return fail(err, -EACCES,
                "a Dockerfile cannot name an image on your disk or without TLS; if you trust it, add "
                "--build-arg 'IMAGE=%.200s'",
                name);
}

/* A named context, `scratch`, a template or an image, in that order. */
static int start_from_outside(const Scope *scope, const char *name, bool is_base, Error *err) {
    const char *context = named_context(scope->compiler, name);
    if (context)
        return start_from_context(scope, context, is_base, err);
    if (streq(name, "scratch") || TRY(start_from_template(scope, name, err)))
        return 0;
    return check_image_name(scope->compiler, name, err) ?: start_from_image(scope, name, is_base, err);
}

/* The last of that name among the first `count`. A named context takes the place of such a stage. */
static Section *find_section(const Compiler *compiler, const char *name, size_t count) {
    while (*name && !named_context(compiler, name) && count-- > 0)
        if (str_equal_nocase(str_from(compiler->sections[count].name), str_from(name)))
            return &compiler->sections[count];
    return NULL;
}

/* It is [OS/]ARCHITECTURE[/VARIANT], or the OS alone. */
static int check_platform(const char *platform, Error *err) {
    Str rest = str_from(platform), part = {};
    const char *other_name = streq(arch.debian_name, "amd64") ? "x86_64" : "aarch64";
    str_next(&rest, '/', &part);
    if (str_equal_nocase(part, STR("linux")) && !str_next(&rest, '/', &part))
        return 0;
    if (str_equal_nocase(part, str_from(arch.debian_name)) || str_equal_nocase(part, str_from(other_name)))
        return 0;
    return fail(err, -EINVAL, "the platform \"%.50s\" is not supported; a guest has its host's, linux/%s",
                platform, arch.debian_name);
}

static int compile_section(const Scope *outer, Section *section, Error *err);

/* A FROM sees only the ARGs from before the first one. */
static int compile_from(const Scope *scope, Error *err) {
    Compiler *compiler = scope->compiler;
    _free_ char *base = NULL, *platform = NULL;
    Scope global = *scope;
    Str rest = str_from(scope->instruction->rest), word;
    global.stage = compiler->globals;
    word_next(&rest, scope->escape, &word);
    TRY(scope_expand(&global, word, &base, err));
    TRY(scope_expand_flag(&global, "platform", &platform, err));
    TRY(platform ? check_platform(platform, err) : 0);
    if (!*base)
        return fail(err, -EINVAL, "%.*s names no image; give its value with --build-arg", STR_ARG(word));

    Section *parent = find_section(compiler, base, scope->number);
    if (!parent)
        return start_from_outside(scope, base, true, err);
    TRY(compile_section(scope, parent, err));
    inherit(scope->stage, parent->stage);
    return is_empty(parent->stage)
               ? 0
               : json_object_set_new(scope->stage, "parent",
                                     json_integer(TRY(index_of(compiler, parent->stage, err))));
}

static int compile_section(const Scope *outer, Section *section, Error *err) {
    Compiler *compiler = outer->compiler;
    if (section->stage)
        return 0;
    if (++compiler->depth > MAX_STAGES)
        return too_many_stages(err);
    Scope scope = *outer;
    scope.number = (size_t)(section - compiler->sections);
    scope.stage = section->stage = new_stage();
    move_to(&scope, section->from);
    TRY(place_error(&scope, compile_from(&scope, err) ?: run_triggers(&scope, err), err));
    for (const Instruction *instruction = section->from + 1; instruction < section->end; instruction++) {
        move_to(&scope, instruction);
        TRY(place_error(&scope, compile_instruction(&scope, err), err));
    }
    compiler->depth--;
    return 0;
}

/* As index_of(), for a stage that files are taken from. The server needs a step even in an empty one. */
static int index_of_source(const Scope *outer, json_t *stage, Error *err) {
    Scope scope = *outer;
    scope.stage = stage;
    if (is_empty(stage))
        add_folder_step(&scope, "/", "");
    return index_of(scope.compiler, stage, err);
}

static int find_origin(const Scope *outer, const char *name, FileOrigin *ret, Error *err) {
    Compiler *compiler = outer->compiler;
    const char *context = named_context(compiler, name);
    _free_ char *image = context ? image_of_context(context) : NULL;
    if (context && !image) {
        *ret = (FileOrigin){-1, context};
        return 0;
    }

    uint64_t number;
    Section *section = find_section(compiler, name, outer->number);
    bool is_number = !section && str_to_u64(str_from(name), INT32_MAX, &number) == 0;
    if (is_number ? number >= outer->number : !section && find_section(compiler, name, compiler->n_sections))
        return fail(err, -EINVAL, "\"%.50s\" is not an earlier stage; name one", name);
    section = is_number ? &compiler->sections[number] : section;

    Scope scope = *outer;
    if (section) {
        TRY(compile_section(outer, section, err));
        scope.stage = section->stage;
    } else if (!(scope.stage = json_object_get(compiler->external, name))) {
        json_object_set_new(compiler->external, name, scope.stage = new_stage());
        TRY(start_from_outside(&scope, name, false, err));
    }
    *ret = (FileOrigin){TRY(index_of_source(outer, scope.stage, err))};
    return 0;
}

/* Its key among the external stages has a blank, which no name in a --from can have and be found. */
static int find_template_stage(const Scope *outer, const char *name, Error *err) {
    Compiler *compiler = outer->compiler;
    _free_ char *key = xasprintf("template %s", name);
    Scope scope = *outer;
    if (!(scope.stage = json_object_get(compiler->external, key))) {
        json_object_set_new(compiler->external, key, scope.stage = new_stage());
        if (!TRY(start_from_template(&scope, name, err)))
            return fail(err, -ENOENT,
                        "this needs the template \"%s\"; run `sudo airlock setup` on the server's host",
                        name);
    }
    return index_of(compiler, scope.stage, err);
}

static int add_section(Compiler *compiler, const Instruction *from, Error *err) {
    _strv_ Strv words = {};
    words_split(str_from(from->rest), compiler->file.escape, &words);
    if (words.count != 1 && (words.count != 3 || !str_equal_nocase(str_from(words.items[1]), STR("AS"))))
        return fail(err, -EINVAL, "FROM is malformed; write FROM IMAGE, or FROM IMAGE AS NAME");
    *APPEND(compiler->sections, compiler->n_sections) =
        (Section){from, .name = xstrdup(words.count == 3 ? words.items[2] : "")};
    return 0;
}

static int sort_instruction(Compiler *compiler, const Instruction *instruction, Error *err) {
    TRY(check_instruction(instruction, instruction->trigger, err));
    if (streq(instruction->keyword, "FROM"))
        TRY(add_section(compiler, instruction, err));
    if (compiler->n_sections > 0)
        compiler->sections[compiler->n_sections - 1].end = instruction + 1;
    else if (!streq(instruction->keyword, "ARG") || instruction->trigger)
        return fail(err, -EINVAL, "%s comes before any FROM; begin with one",
                    instruction->trigger ? "ONBUILD" : instruction->keyword);
    return 0;
}

static int find_target(const Compiler *compiler, Section **ret, Error *err) {
    const char *target = compiler->options->target;
    if (compiler->n_sections == 0)
        return fail(err, -EINVAL, "%s has no FROM; begin it with one", compiler->name);
    *ret = target ? find_section(compiler, target, compiler->n_sections)
                  : &compiler->sections[compiler->n_sections - 1];
    return *ret ? 0
                : fail(err, -EINVAL, "%s has no stage \"%.50s\"; give --target a name that follows AS",
                       compiler->name, target);
}

/* The automatic ARGs come first. A value that is given for one replaces it. */
static int compile_globals(Scope *scope, const Section *target, Error *err) {
    static const char *const sides[] = {"BUILD", "TARGET"};
    const Compiler *compiler = scope->compiler;
    json_t *args = json_object_get(compiler->globals, "args");
    FOR_EACH(side, sides)
        json_object_update_new(args, json_pack("{s+s+, s+s, s+s, s+s, s+s}", *side, "PLATFORM", "linux/",
                                               arch.debian_name, *side, "OS", "linux", *side, "OSVERSION", "",
                                               *side, "ARCH", arch.debian_name, *side, "VARIANT", ""));
    json_object_set_new(args, "TARGETSTAGE", json_string(*target->name ? target->name : "default"));
    json_object_update_existing(args, (json_t *)scope->arguments);
    for (const Instruction *arg = compiler->file.instructions; arg < compiler->sections->from; arg++) {
        move_to(scope, arg);
        TRY(place_error(scope, compile_arg(scope, err), err));
    }
    return 0;
}

/* Docker makes a VOLUME's folder when a container starts, so no RUN sees it. */
static int finish(const Scope *scope, json_t *definition, Error *err) {
    json_t *stage = scope->stage, *triggers = json_object_get(stage, "onbuild"), *text;
    const char *key;
    json_object_foreach(json_object_get(stage, "volumes"), key, text)
        json_array_append_new(json_object_get(stage, "steps"),
                              json_pack("{ss, sO, ss+}", "kind", "copy", "text", text, "to", key, "/"));
    json_object_foreach(json_object_get(stage, "not_run"), key, text)
        json_array_append(scope->warnings, text);
    TRY(index_of(scope->compiler, stage, err));
    return json_object_update_new(definition,
                                  json_pack("{sO, ss, ss, sO, sO*}", "stages", scope->compiler->output,
                                            "user", json_text(stage, "user"), "workdir",
                                            json_text(stage, "workdir"), "env", json_object_get(stage, "env"),
                                            "onbuild", json_array_size(triggers) > 0 ? triggers : NULL));
}

static Compiler compiler_new(const CompileOptions *options, const char *name) {
    return (Compiler){options, name, .globals = json_pack("{s{}}", "args"), .output = json_array(),
                      .external = json_object()};
}

static Scope scope_new(Compiler *compiler) {
    const CompileOptions *options = compiler->options;
    Scope scope = {options->inputs, options->arguments,  options->warnings, &compiler->work,
                   find_origin,     find_template_stage, compiler,          .stage = compiler->globals};
    STR_COPY(scope.place, str_from(compiler->name));
    return scope;
}

int compile_dockerfile(const CompileOptions *options, const char *name, Str text, json_t *definition,
                       Error *err) {
    _cleanup_(compiler_free) Compiler compiler = compiler_new(options, name);
    Scope scope = scope_new(&compiler);
    Section *target;
    Error why;
    int r = dockerfile_parse(text, &compiler.file, &why);
    if (r < 0)
        return fail(err, r, "%s %s", name, why.message);
    if (compiler.file.syntax && !strstr(compiler.file.syntax, "docker/dockerfile"))
        scope_warn(&scope,
                   "its syntax directive names another frontend, but it is read as Docker's own would");
    FOR_EACH_OF(instruction, compiler.file.instructions, compiler.file.count) {
        move_to(&scope, instruction);
        TRY(place_error(&scope, sort_instruction(&compiler, instruction, err), err));
    }
    TRY(find_target(&compiler, &target, err));
    TRY(compile_globals(&scope, target, err));
    TRY(compile_section(&scope, target, err));
    scope.stage = target->stage;
    return finish(&scope, definition, err);
}

int compile_image(const CompileOptions *options, const char *reference, json_t *definition, Error *err) {
    _cleanup_(compiler_free) Compiler compiler = compiler_new(options, reference);
    json_auto_t *stage = new_stage();
    Scope scope = scope_new(&compiler);
    scope.stage = stage;
    TRY(start_from_image(&scope, reference, true, err));
    return finish(&scope, definition, err);
}
