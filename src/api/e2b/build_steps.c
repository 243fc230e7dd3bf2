#include "api/e2b/build_steps.h"

#include "base/alloc.h"
#include "base/fs.h"
#include "image/stock.h"
#include "template/dockerfile/compile.h"
#include "template/dockerfile/words.h"

#define DEFAULT_USER "user"
#define WILDCARDS "*?[{"

/* A login shell, as at E2B. Debian's profile would otherwise drop what the template has put on the PATH. */
#define RUN_IN_LOGIN_SHELL "PATH=$1:$PATH; eval \"set --; $2\""

enum {
    MAX_ARGUMENTS = 4096,
    MAX_VARIABLES = 1 * MIB,
    MAX_VARIABLE_COUNT = 1000,
    MAX_HANDLED = 64 * MIB, /* each step has all the variables, so their size counts once for each */
    MAX_SHOWN = 500,
};

typedef struct {
    json_t *definition; /* whose "user", "workdir" and "env" are as of the current step */
    json_t *steps;
    bool has_default_user;
    const char *text;     /* of the current step */
    const json_t *theirs; /* that step, as the client gave it */
    size_t *handled;      /* bytes of variables so far, for MAX_HANDLED */
} Translation;

static json_t *variables(const Translation *translation) {
    return json_object_get(translation->definition, "env");
}

/* Consumes `fields`. */
static int add_step(const Translation *translation, const char *kind, json_t *fields) {
    json_object_update_new(
        fields, json_pack("{ss, so}", "kind", kind, "text", json_sanitized(str_from(translation->text))));
    return json_array_append_new(translation->steps, fields);
}

/* Adds a step that runs one of the scripts in templates/e2b/ as root. `argument` may be NULL. */
static int add_script(const Translation *translation, const char *path, const char *argument) {
    const StockFile *file = stock_files;
    while (!streq(file->path, path))
        file++;
    return add_step(translation, "run",
                    json_pack("{s[s, s, s%, s, s*], ss, s{ss}}", "argv", "/bin/sh", "-c", file->content.ptr,
                              file->content.len, "sh", argument, "user", "root", "env", "PATH",
                              DEFAULT_PATH));
}

static json_t *shell_command(const Translation *translation, const char *command) {
    return json_pack("[s, s, s, s, s, s, s]", "/bin/bash", "-l", "-c", RUN_IN_LOGIN_SHELL, "bash",
                     json_text(variables(translation), "PATH"), command);
}

static char *current_home(const Translation *translation) {
    const char *user = json_text(translation->definition, "user");
    int length = (int)strcspn(user, ":");
    bool is_root = str_equal((Str){user, (size_t)length}, STR("root")) || *user == '0';
    return is_root ? xstrdup("/root") : xasprintf("/home/%.*s", length, user);
}

/* Makes `path` absolute, and returns it without a slash at either end. */
static char *resolve(const Translation *translation, const char *path) {
    const char *workdir = json_text(translation->definition, "workdir");
    bool is_at_home = streq(path, "~") || strncmp(path, "~/", 2) == 0;
    _free_ char *home = current_home(translation);
    const char *start = is_at_home || !*workdir ? home : workdir;
    _free_ char *whole = xasprintf("%s/%s", *path == '/' ? "" : start, path + is_at_home);
    return path_clean(str_from(whole));
}

static const char *argument(const Strv *arguments, size_t index, const char *fallback) {
    return index < arguments->count && *arguments->items[index] ? arguments->items[index] : fallback;
}

static int translate_run(Translation *translation, const Strv *arguments, Error *err) {
    const json_t *definition = translation->definition;
    return add_step(translation, "run",
                    json_pack("{so, so, ss, ss}", "argv", shell_command(translation, arguments->items[0]),
                              "env", json_copy(variables(translation)), "user",
                              argument(arguments, 1, json_text(definition, "user")), "cwd",
                              json_text(definition, "workdir")));
}

/* The folders of a glob pattern before its first wildcard. The client has already matched the pattern, and
 * the files are copied with their paths relative to this. */
static char *literal_part(const char *pattern) {
    size_t length = strcspn(pattern, WILDCARDS);
    while (pattern[length] && pattern[length] != '/' && length > 0)
        length--;
    return path_clean((Str){pattern, length});
}

static int translate_copy(Translation *translation, const Strv *arguments, Error *err) {
    const char *hash = json_text(translation->theirs, "filesHash"), *mode = argument(arguments, 3, NULL);
    if (!*hash)
        return fail(err, -EINVAL, "it has no filesHash; upload its files first");
    if (mode && (strlen(mode) > 4 || strspn(mode, "01234567") != strlen(mode)))
        return fail(err, -EINVAL, "its mode is not supported; give octal digits, like 755");

    _free_ char *within = literal_part(arguments->items[0]), *to = resolve(translation, arguments->items[1]);
    const char *slash = strrchr(arguments->items[1], '/'), *last = slash ? slash + 1 : arguments->items[1];
    bool is_folder = *to && (!*last || streq(last, "."));
    return add_step(translation, "copy",
                    json_pack("{so, s[s+], ss, ss, so*}", "to",
                              json_sprintf("/%s%s", to, is_folder ? "/" : ""), "uploads", E2B_UPLOAD_PREFIX,
                              hash, "within", *within ? within : ".", "owner",
                              argument(arguments, 2, json_text(translation->definition, "user")), "mode",
                              mode ? json_integer(strtol(mode, NULL, 8)) : NULL));
}

/* Expands variables as a Dockerfile would, except that quotes, "$$" and the like are ordinary characters. */
static int expand(const char *value, const json_t *known, size_t *handled, Buf *out, Error *err) {
    _buf_ Buf word = {};
    for (const char *c = value; *c; c++) {
        bool is_plain =
            *c == '$' && c[1] && strchr(SPECIAL_PARAMETERS, c[1]) && (c == value || c[-1] != '\\');
        buf_printf(&word, is_plain || *c == '"' || *c == '\'' || (*c == '\\' && c[1] != '$') ? "\\%c" : "%c",
                   *c);
    }
    *handled += (size_t)TRY(word_expand(buf_str(&word), '\\', known, out, err));
    return 0;
}

static int translate_env(Translation *translation, const Strv *arguments, Error *err) {
    json_auto_t *known = json_copy(variables(translation));
    size_t size = json_dumpb(known, NULL, 0, JSON_COMPACT);
    if (arguments->count % 2)
        return fail(err, -EINVAL, "a variable has no value; give names and values in turn");
    for (size_t i = 0; i < arguments->count; i += 2) {
        _buf_ Buf value = {};
        TRY(expand(arguments->items[i + 1], known, translation->handled, &value, err));
        if ((size += buf_len(&value)) > MAX_VARIABLES || *translation->handled > MAX_HANDLED)
            return fail(err, -E2BIG, "the variables take more than 1 MiB; give fewer");
        json_object_set_new(variables(translation), arguments->items[i], json_string(buf_cstr(&value)));
    }
    return 0;
}

static int translate_workdir(Translation *translation, const Strv *arguments, Error *err) {
    _free_ char *path = resolve(translation, arguments->items[0]);
    json_object_set_new(translation->definition, "workdir", json_sprintf("/%s", path));
    return *path ? add_step(translation, "copy",
                            json_pack("{so, ss}", "to", json_sprintf("/%s/", path), "owner",
                                      json_text(translation->definition, "user")))
                 : 0;
}

static int translate_user(Translation *translation, const Strv *arguments, Error *err) {
    const char *user = arguments->items[0];
    _free_ char *name = str_dup((Str){user, strcspn(user, ":")});
    if (!str_is_word(str_from(user), "-_.:") || !(is_alnum(*name) || *name == '_'))
        return fail(err, -EINVAL, "that is not a user; write USER or USER:GROUP");
    json_object_set_new(translation->definition, "user", json_string(user));
    bool exists = streq(name, "root") || strspn(name, "0123456789") == strlen(name) ||
                  (translation->has_default_user && streq(name, DEFAULT_USER));
    return exists ? 0 : add_script(translation, "e2b/add-user", name);
}

static const struct Kind {
    const char *type;
    size_t least, most; /* arguments */
    int (*translate)(Translation *translation, const Strv *arguments, Error *err);
} kinds[] = {
    {"RUN", 1, 2, translate_run},
    {"COPY", 2, 4, translate_copy},
    {"ENV", 2, MAX_ARGUMENTS, translate_env},
    {"WORKDIR", 1, 1, translate_workdir},
    {"USER", 1, 1, translate_user},
};

static int apply_step(Translation *translation, const Strv *arguments, Error *err) {
    *translation->handled += json_dumpb(variables(translation), NULL, 0, JSON_COMPACT);
    if (json_object_size(variables(translation)) > MAX_VARIABLE_COUNT || *translation->handled > MAX_HANDLED)
        return fail(
            err, -E2BIG,
            "the variables number more than %d, or take more than 64 MiB in all steps together; give fewer",
            MAX_VARIABLE_COUNT);
    FOR_EACH(kind, kinds)
        if (streq(kind->type, json_text(translation->theirs, "type")))
            return arguments->count < kind->least || arguments->count > kind->most
                       ? fail(err, -EINVAL, "it takes %zu to %zu arguments", kind->least, kind->most)
                       : kind->translate(translation, arguments, err);
    return fail(err, -EOPNOTSUPP, "Airlock does not support that step; use RUN, COPY, ENV, WORKDIR and USER");
}

static int translate_step(Translation *translation, const json_t *theirs, size_t number, Error *err) {
    _strv_ Strv arguments = {};
    _buf_ Buf text = {};
    int r = json_to_strv(json_object_get(theirs, "args"), "args", MAX_ARGUMENTS, &arguments, err);
    buf_printf(&text, "[%zu] %.20s", number, json_text(theirs, "type"));
    for (size_t i = 0; i < arguments.count && i < (streq(json_text(theirs, "type"), "COPY") ? 2 : 1); i++)
        buf_printf(&text, " %.*s", MAX_SHOWN, arguments.items[i]);
    Translation step = *translation;
    step.theirs = theirs;
    step.text = buf_cstr(&text);
    r = r ?: apply_step(&step, &arguments, err);
    return r < 0 ? fail_context(err, r, "%.200s", step.text) : 0;
}

static void begin_with_image(Translation *translation, const BuildOrigin *origin) {
    _free_ char *text = xasprintf("[base] FROM %s", origin->name);
    Translation step = *translation;
    for (size_t i = 0; i < json_array_size(origin->env); i++) {
        Str name, value;
        if (str_cut(str_from(json_string_value(json_array_get(origin->env, i))), '=', &name, &value) &&
            name.len)
            json_object_setn_new(variables(translation), name.ptr, name.len, json_string(value.ptr));
    }
    step.text = text;
    if (json_array_size(origin->layers) > 0)
        add_step(&step, "layers", json_pack("{sO}", "uploads", origin->layers));
    step.text = "[base] adding what E2B's clients need";
    add_script(&step, "e2b/add-tools", NULL);
    step.text = "[base] adding the user \"" DEFAULT_USER "\"";
    add_script(&step, "e2b/add-user", DEFAULT_USER);
}

static void begin_with_template(Translation *translation, const json_t *settings) {
    static const char *const inherited[] = {"user", "workdir", "start", "ready"};
    FOR_EACH(key, inherited)
        json_object_set(translation->definition, *key, json_object_get(settings, *key));
    json_object_update(variables(translation), json_object_get(settings, "env"));
    translation->has_default_user = streq(json_text(settings, "user"), DEFAULT_USER);
}

static void translate_start_and_ready(const Translation *translation, const json_t *body) {
    const char *start = json_text(body, "startCmd"), *ready = json_text(body, "readyCmd");
    if (*start) {
        json_object_del(translation->definition, "ready");
        json_object_set_new(translation->definition, "start", shell_command(translation, start));
    }
    if (*ready)
        json_object_set_new(translation->definition, "ready", shell_command(translation, ready));
}

int steps_to_definition(const json_t *body, const BuildOrigin *origin, json_t *definition, Error *err) {
    const json_t *theirs = json_object_get(body, "steps");
    if (theirs && (!json_is_array(theirs) || json_array_size(theirs) > E2B_MAX_STEPS))
        return fail(err, -EINVAL, "the steps are malformed; give a list of up to %d", E2B_MAX_STEPS);

    json_t *stage = json_pack("{ss*, s[]}", "template", origin->settings ? origin->name : NULL, "steps");
    json_object_update_new(definition,
                           json_pack("{s[o], ss, s{ss}, sb, ss}", "stages", stage, "user", DEFAULT_USER,
                                     "env", "PATH", DEFAULT_PATH, "no_cache",
                                     json_is_true(json_object_get(body, "force")), "ready_timeout", "10m"));
    Translation translation = {definition, json_object_get(stage, "steps"), .has_default_user = true,
                               .handled = &(size_t){0}};
    origin->settings ? begin_with_template(&translation, origin->settings)
                     : begin_with_image(&translation, origin);

    for (size_t i = 0; i < json_array_size(theirs); i++) {
        const json_t *step = json_array_get(theirs, i);
        if (json_is_true(json_object_get(step, "force")))
            json_object_update_missing_new(
                stage, json_pack("{sI}", "no_cache_from", (json_int_t)json_array_size(translation.steps)));
        TRY(translate_step(&translation, step, i + 1, err));
    }
    translate_start_and_ready(&translation, body);
    return 0;
}

Str step_label(const char *text) {
    Str rest = str_from(text), label;
    return str_strip_prefix(&rest, STR("[")) && str_cut(rest, ']', &label, &rest) ? label : STR("");
}
