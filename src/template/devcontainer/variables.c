#include "template/devcontainer/variables.h"

#include "base/alloc.h"
#include "crypto/primitives.h"

enum {
    MAX_EXPANDED = 16 * MIB, /* in all the files of one dev container */
    MAX_NESTING = 16,
    ID_LENGTH = 52, /* as the specification has it */
};

static int append_value(Project *checkout, Str value, Buf *out, Error *err) {
    if ((checkout->expanded += value.len) > MAX_EXPANDED)
        return fail(err, -E2BIG, "the dev container's variables expand to more than 16 MiB; shorten them");
    buf_append(out, value);
    return 0;
}

static void warn_not_read(const Project *checkout, Str name) {
    checkout_warn(checkout,
                  "the host's variable %.*s is not read; give a value with --build-arg, or use --secret",
                  STR_ARG(name));
}

static Str last_part(const char *path) {
    return str_from(strrchr(path, '/') + 1);
}

/* `variable` is what stands between the braces. An unknown one is left, as it may be meant for a shell. */
static int substitute_variable(const Substitution *with, Str variable, Buf *out, Error *err) {
    Str kind, name, fallback;
    str_cut(variable, ':', &kind, &name);
    bool has_fallback = str_cut(name, ':', &name, &fallback);
    bool is_local = str_equal(kind, STR("localEnv")) || str_equal(kind, STR("env"));
    if (is_local || (str_equal(kind, STR("containerEnv")) && with->container_env)) {
        const json_t *value =
            json_object_getn(is_local ? with->given : with->container_env, name.ptr, name.len);
        if (is_local && !value && !has_fallback)
            warn_not_read(with->checkout, name);
        return append_value(with->checkout, value ? json_str(value) : fallback, out, err);
    }
    if (str_equal(kind, STR("devcontainerId"))) {
        Sha256 id = sha256(str_from(with->checkout->path));
        return append_value(with->checkout, str_head(str_from(id.hex), ID_LENGTH), out, err);
    }

    bool wants_name = str_strip_suffix(&kind, STR("Basename"));
    const char *folder = str_equal(kind, STR("localWorkspaceFolder"))       ? with->local_folder
                         : str_equal(kind, STR("containerWorkspaceFolder")) ? with->container_folder
                                                                            : NULL;
    if (folder && wants_name) /* the checkout keeps its name, wherever it is copied to */
        return append_value(with->checkout, last_part(kind.ptr[0] == 'l' ? with->checkout->path : folder),
                            out, err);
    if (folder)
        return append_value(with->checkout, str_from(folder), out, err);
    buf_printf(out, "${%.*s}", (int)variable.len, variable.ptr);
    return 0;
}

static int substitute_text(const Substitution *with, Str text, json_t **ret, Error *err) {
    _buf_ Buf out = {};
    for (const char *start; (start = memmem(text.ptr, text.len, "${", 2));) {
        size_t before = (size_t)(start - text.ptr);
        Str variable, rest;
        if (!str_cut(str_skip(text, before + 2), '}', &variable, &rest))
            break;
        buf_append(&out, str_head(text, before));
        TRY(substitute_variable(with, variable, &out, err));
        text = rest.len ? rest : STR("");
    }
    buf_append(&out, text);
    *ret = json_lossy(buf_str(&out));
    return 0;
}

int substitute(const Substitution *with, const json_t *value, json_t **ret, Error *err) {
    if (json_is_string(value))
        return substitute_text(with, json_str(value), ret, err);
    json_auto_t *copy = json_copy((json_t *)value);
    const char *key;
    json_t *item;
    for (size_t i = 0; i < json_array_size(value); i++) {
        TRY(substitute(with, json_array_get(value, i), &item, err));
        json_array_set_new(copy, i, item);
    }
    json_object_foreach((json_t *)value, key, item) {
        json_auto_t *replaced = NULL;
        TRY(substitute(with, item, &replaced, err));
        if (json_string_length(item) > 0 && json_string_length(replaced) == 0)
            json_object_del(copy, key);
        else
            json_object_set(copy, key, replaced);
    }
    *ret = TAKE(copy);
    return 0;
}

size_t variable_name_length(Str text) {
    size_t length = 0;
    while (length < text.len && (is_alnum(text.ptr[length]) || text.ptr[length] == '_'))
        length++;
    return length > 0 && is_digit(text.ptr[0]) ? 0 : length;
}

static Str take_name(Str *text) {
    Str name = str_head(*text, variable_name_length(*text));
    *text = str_skip(*text, name.len);
    return name;
}

/* In these three, `out` is NULL for a word that is only skipped, and `depth` counts the open braces. */
static int interpolate_word(const Interpolation *with, Str *text, unsigned depth, Buf *out, Error *err);

static int interpolate_name(const Interpolation *with, Str name, Buf *out, Error *err) {
    const json_t *value = json_object_getn(with->known, name.ptr, name.len);
    if (out && !value && with->stands_for_host)
        warn_not_read(with->checkout, name);
    return out ? append_value(with->checkout, json_str(value), out, err) : 0;
}

static int interpolate_braces(const Interpolation *with, Str *text, unsigned depth, Buf *out, Error *err) {
    Str name = take_name(text);
    if (name.len > 0 && str_strip_prefix(text, STR("}")))
        return interpolate_name(with, name, out, err);

    const json_t *value = json_object_getn(with->known, name.ptr, name.len);
    bool is_set = str_strip_prefix(text, STR(":")) ? json_string_length(value) > 0 : value != NULL;
    bool is_default = str_strip_prefix(text, STR("-")),
         is_alternative = !is_default && str_strip_prefix(text, STR("+"));
    bool is_required = !is_default && !is_alternative;
    if (name.len == 0 || depth > MAX_NESTING || (is_required && !str_strip_prefix(text, STR("?"))))
        return fail(err, -EINVAL,
                    "that form of ${%.*s} is not supported; use :-, :+ or :?, or write $$ for a dollar",
                    STR_ARG(name));
    if (out && is_required && !is_set)
        return fail(err, -EINVAL, "it needs the variable %.*s; give a value with --build-arg", STR_ARG(name));
    bool uses_word = is_default ? !is_set : is_alternative && is_set;
    TRY(interpolate_word(with, text, depth, uses_word ? out : NULL, err));
    return is_set && !uses_word ? interpolate_name(with, name, out, err) : 0;
}

static int interpolate_word(const Interpolation *with, Str *text, unsigned depth, Buf *out, Error *err) {
    while (text->len > 0) {
        if (depth > 0 && str_strip_prefix(text, STR("}")))
            return 0;
        if (str_strip_prefix(text, STR("${"))) {
            TRY(interpolate_braces(with, text, depth + 1, out, err));
            continue;
        }
        Str first = str_head(*text, 1);
        *text = str_skip(*text, 1);
        Str name = first.ptr[0] == '$' && !str_strip_prefix(text, STR("$")) ? take_name(text) : STR("");
        if (name.len > 0)
            TRY(interpolate_name(with, name, out, err));
        else if (out)
            buf_append(out, first);
    }
    return depth > 0 ? fail(err, -EINVAL, "a variable's closing } is missing; add it") : 0;
}

int interpolate(const Interpolation *with, Str text, Buf *out, Error *err) {
    return interpolate_word(with, &text, 0, out, err);
}

int interpolate_into(const Interpolation *with, Str text, json_t *object, Str key, Error *err) {
    _buf_ Buf value = {};
    TRY(interpolate(with, text, &value, err));
    if (buf_len(&value) > 0 || text.len == 0)
        json_object_setn_new(object, key.ptr, key.len, json_lossy(buf_str(&value)));
    return 0;
}

/* What a backslash and `c` stand for between these quotes, ready for interpolation. NULL if they stay. */
static const char *unescaped(char quote, char c) {
    static const char *const escapes[][2] = {{"n", "\n"},  {"r", "\r"},  {"t", "\t"},
                                             {"\\", "\\"}, {"\"", "\""}, {"$", "$$"}};
    if (quote == '\'')
        return c == quote ? "'" : NULL;
    FOR_EACH(escape, escapes)
        if ((*escape)[0][0] == c)
            return (*escape)[1];
    return NULL;
}

/* Takes a value, which in quotes may have several lines, and the rest of its last line. */
static int take_value(Str *text, Buf *value, Error *err) {
    Str line;
    char quote = (char)(text->len > 0 ? text->ptr[0] : 0);
    if (quote != '"' && quote != '\'') {
        str_cut(*text, '\n', &line, text);
        const char *comment = memmem(line.ptr, line.len, " #", 2);
        buf_append(value, str_trim(comment ? str_head(line, (size_t)(comment - line.ptr)) : line));
        return 0;
    }
    for (size_t i = 1; i < text->len; i++) {
        char c = text->ptr[i];
        if (c == quote) {
            str_cut(str_skip(*text, i), '\n', &line, text);
            return 0;
        }
        const char *meaning = c == '\\' && i + 1 < text->len ? unescaped(quote, text->ptr[i + 1]) : NULL;
        buf_append(value, meaning ? str_from(meaning) : c == '$' && quote == '\'' ? STR("$$") : (Str){&c, 1});
        i += meaning != NULL;
    }
    return fail(err, -EINVAL, "a closing %c is missing; add it", quote);
}

/* Takes a line, or an assignment of several lines, off `text`. Gives the name that it set, if any. */
static int take_assignment(const Interpolation *with, Str *text, bool is_raw, json_t *env, Str *name,
                           Error *err) {
    Str whole = *text, line, value;
    str_cut(whole, '\n', &line, text);
    bool has_value = str_cut(line, '=', name, &value);
    Str after_sign = str_skip(whole, name->len + 1);
    *name = str_trim(*name);
    if (str_strip_prefix(name, STR("export ")))
        *name = str_trim(*name);
    if (name->len == 0 || name->ptr[0] == '#')
        return 0;
    if (!has_value || is_raw) {
        json_t *given = json_object_getn(with->known, name->ptr, name->len);
        json_object_setn_new(env, name->ptr, name->len, has_value ? json_lossy(value) : json_incref(given));
        return 0;
    }
    _buf_ Buf unquoted = {};
    for (*text = after_sign; text->len > 0 && is_blank(text->ptr[0]);)
        *text = str_skip(*text, 1);
    return take_value(text, &unquoted, err) ?: interpolate_into(with, buf_str(&unquoted), env, *name, err);
}

/* A value may use earlier ones, but what was known before the file wins. */
int env_file_parse(const Interpolation *with, Str text, bool is_raw, json_t *env, Error *err) {
    json_auto_t *known = json_copy((json_t *)with->known) ?: json_object();
    for (Str name; text.len > 0;) {
        int r =
            take_assignment(&(Interpolation){with->checkout, known, true}, &text, is_raw, env, &name, err);
        if (r < 0)
            return fail_context(err, r, "%.*s", STR_ARG(name));
        if (!json_object_getn(with->known, name.ptr, name.len))
            json_object_setn(known, name.ptr, name.len, json_object_getn(env, name.ptr, name.len));
    }
    return 0;
}

int env_file_read(const Interpolation *with, const char *path, bool is_raw, json_t *env, Error *err) {
    const Project *checkout = with->checkout;
    const char *label = project_label(checkout, path);
    _free_ char *located = NULL;
    _buf_ Buf text = {};
    int r = project_locate(checkout, path, &located, NULL);
    if (r < 0 || project_ignores(checkout, located)) {
        checkout_warn(checkout, "left out the variables of %.200s, as %s; give them with --env or --secret",
                      label,
                      r == -EXDEV ? "it lies outside the checkout"
                      : r < 0     ? "there is no such file"
                                  : "git ignores it");
        return 0;
    }
    TRY(project_read(checkout, path, &text, err));
    r = env_file_parse(with, buf_str(&text), is_raw, env, err);
    return r < 0 ? fail_context(err, r, "%.200s", label) : 0;
}
