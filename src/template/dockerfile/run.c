#include "template/dockerfile/run.h"

#include "base/alloc.h"
#include "base/units.h"

#define ALL_TYPES "bind cache tmpfs secret ssh"

static bool is_listed(const char *list, Str word) {
    for (Str rest = str_from(list), item; str_next(&rest, ' ', &item);)
        if (str_equal_nocase(item, word))
            return true;
    return false;
}

/* Takes a value off a list with commas. A value in double quotes may hold commas. */
static bool next_field(Str *list, Str *ret) {
    if (!str_strip_prefix(list, STR("\"")))
        return str_next(list, ',', ret);
    str_cut(*list, '"', ret, list);
    str_strip_prefix(list, STR(","));
    return true;
}

static json_t *parse_text(const char *text) {
    return json_string(text);
}

static json_t *parse_word(const char *text, const char *words) {
    _buf_ Buf lower = {};
    for (const char *c = text; *c; c++)
        buf_printf(&lower, "%c", to_lower(*c));
    return is_listed(words, str_from(text)) ? json_string(buf_cstr(&lower)) : NULL;
}

static json_t *parse_type(const char *text) {
    return parse_word(text, ALL_TYPES);
}

static json_t *parse_sharing(const char *text) {
    return parse_word(text, "shared private locked");
}

static json_t *parse_switch(const char *text) {
    return is_listed("1 t true", str_from(text))    ? json_true()
           : is_listed("0 f false", str_from(text)) ? json_false()
                                                    : NULL;
}

static json_t *parse_opposite(const char *text) {
    const json_t *value = parse_switch(text);
    return value ? json_boolean(json_is_false(value)) : NULL;
}

static json_t *parse_id(const char *text) {
    uint64_t id;
    return str_to_u64(str_from(text), UINT32_MAX - 1, &id) == 0 ? json_integer((json_int_t)id) : NULL;
}

static json_t *parse_mode(const char *text) {
    unsigned long mode = strtoul(text, NULL, 8);
    return *text && !text[strspn(text, "01234567")] && mode <= 07777 ? json_integer((json_int_t)mode) : NULL;
}

/* To Docker, "MB" is binary too. */
static json_t *parse_bytes(const char *text) {
    Str number = str_from(text);
    uint64_t size;
    while (number.len > 0 && str_has(STR("bBiI"), number.ptr[number.len - 1]))
        number.len--;
    return parse_size(number, &size, NULL) == 0 ? json_integer((json_int_t)size) : NULL;
}

static const struct MountOption {
    const char *name;
    const char *spellings;
    json_t *(*parse)(const char *text); /* NULL for a bad value */
    const char *example;
    const char *types; /* that accept it */
} mount_options[] = {
    {"type", "type", parse_type, "bind, cache, tmpfs, secret or ssh", ALL_TYPES},
    {"target", "target dst destination", parse_text, "a path", ALL_TYPES},
    {"source", "source src", parse_text, "a path", "bind cache tmpfs secret"},
    {"from", "from", parse_text, "a name", "bind cache tmpfs"},
    {"id", "id", parse_text, "a name", ALL_TYPES},
    {"env", "env", parse_text, "a name", ALL_TYPES},
    {"read_only", "ro readonly", parse_switch, "true or false", ALL_TYPES},
    {"read_only", "rw readwrite", parse_opposite, "true or false", ALL_TYPES},
    {"required", "required", parse_switch, "true or false", "secret ssh"},
    {"sharing", "sharing", parse_sharing, "shared, private or locked", "cache"},
    {"size", "size", parse_bytes, "a size, like 512m", "tmpfs"},
    {"mode", "mode", parse_mode, "octal digits", "cache secret ssh"},
    {"uid", "uid", parse_id, "a number", "cache secret ssh"},
    {"gid", "gid", parse_id, "a number", "cache secret ssh"},
    {},
};

static int parse_mount_option(const Scope *scope, Str field, json_t *options, Error *err) {
    const struct MountOption *option = mount_options;
    _free_ char *text = NULL;
    Str name, value;
    bool has_value = str_cut(field, '=', &name, &value);
    while (option->name && !is_listed(option->spellings, name))
        option++;
    if (!option->name)
        return fail(err, -EINVAL, "--mount has no option \"%.*s\"; check its spelling", STR_ARG(name));
    TRY(scope_expand(scope, has_value ? value : STR("true"), &text, err));
    json_t *parsed = has_value || option->parse == parse_switch || option->parse == parse_opposite
                         ? option->parse(text)
                         : NULL;
    if (!parsed)
        return fail(err, -EINVAL, "\"%.*s\" in --mount is malformed; give %.*s %s", STR_ARG(field),
                    STR_ARG(name), option->example);
    return json_object_set_new(options, option->name, parsed);
}

static int parse_mount(const Scope *scope, const char *flag, json_t *options, Error *err) {
    json_object_set_new(options, "type", json_string("bind"));
    for (Str rest = str_from(flag), field; next_field(&rest, &field);)
        TRY(parse_mount_option(scope, field, options, err));
    const char *type = json_text(options, "type");
    for (const struct MountOption *option = mount_options; option->name; option++)
        if (json_object_get(options, option->name) && !is_listed(option->types, str_from(type)))
            return fail(err, -EINVAL, "a %s mount takes no %s; leave it out", type, option->name);
    return 0;
}

static int set_target(const Scope *scope, const char *given, json_t *mount, Error *err) {
    _free_ char *target = scope_resolve(scope, given);
    if (!*given || streq(target, "/"))
        return fail(err, -EINVAL, "a mount needs a target other than /; give it one");
    return json_object_set_new(mount, "target", json_string(target));
}

/* A mount's source is a path, in which the characters of a pattern are plain. */
static int add_source(const Scope *scope, const json_t *options, json_t *mount, Error *err) {
    const char *source = json_text(options, "source"), *from = json_text(options, "from");
    _strv_ Strv patterns = {};
    _buf_ Buf pattern = {};
    FileOrigin origin = {-1};
    for (const char *c = source; *c; c++)
        buf_printf(&pattern, strchr("*?[", *c) ? "[%c]" : "%c", *c);
    STRV_ADD(&patterns, *source ? buf_cstr(&pattern) : ".");
    TRY(*from ? scope->find_origin(scope, from, &origin, err) : 0);
    if (!TRY(scope_select_files(scope, origin, &(FileSelection){&patterns, &(Strv){}}, mount, err)))
        return fail(err, -ENOENT, "there is no %.200s to mount; check its path", source);
    return 0;
}

static int describe_cache(const Scope *scope, const json_t *options, json_t *mount, Error *err) {
    const char *id = json_text(options, "id");
    json_object_set_new(mount, "id",
                        json_sprintf("%s/%s", json_text(scope->arguments, "BUILDKIT_CACHE_MOUNT_NS"),
                                     *id ? id : json_text(mount, "target")));
    return *json_text(options, "from") ? add_source(scope, options, mount, err) : 0;
}

static const char *base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* With `env` it is a variable, and also a file only if it has a target. */
static int describe_secret(const Scope *scope, const json_t *options, json_t *mount, Error *err) {
    const char *id = json_text(options, "id"), *target = json_text(options, "target"),
               *variable = json_string_value(json_object_get(options, "env"));
    id = *id ? id : *json_text(options, "source") ? json_text(options, "source") : base_name(target);
    if (!*id)
        return fail(err, -EINVAL, "a secret mount needs an id or a target; give it one");
    json_object_update_new(mount, json_pack("{ss, ss*, sO*}", "id", id, "env",
                                            variable && !*variable ? id : variable, "required",
                                            json_object_get(options, "required")));
    _free_ char *usual = xasprintf("/run/secrets/%s", base_name(id));
    return *target || !variable ? set_target(scope, *target ? target : usual, mount, err) : 0;
}

static int add_mount(const Scope *scope, const char *flag, json_t *mounts, Error *err) {
    static const char *const as_given[] = {"type", "size", "mode", "uid", "gid"};
    json_auto_t *options = json_object(), *mount = json_object();
    TRY(parse_mount(scope, flag, options, err));
    const char *type = json_text(options, "type");
    if (streq(type, "ssh")) {
        scope_warn(
            scope,
            "an ssh mount has no agent, as no key enters a VM; give the build a --secret for the host");
        return 0;
    }

    FOR_EACH(key, as_given)
        json_object_set(mount, *key, json_object_get(options, *key));
    const json_t *read_only = json_object_get(options, "read_only");
    if (streq(type, "secret") || (read_only ? json_is_true(read_only) : streq(type, "bind")))
        json_object_set_new(mount, "read_only", json_true());
    TRY(streq(type, "secret") ? describe_secret(scope, options, mount, err)
                              : set_target(scope, json_text(options, "target"), mount, err));
    TRY(streq(type, "bind") ? add_source(scope, options, mount, err) : 0);
    TRY(streq(type, "cache") ? describe_cache(scope, options, mount, err) : 0);
    return json_array_append(mounts, mount);
}

/* What the shell is to run. A here-document that stands alone is the script itself. If that names its own
 * interpreter it is mounted as a program, where BuildKit puts it. Any others are left to the shell. */
static void make_script(const Instruction *instruction, json_t *mounts, Buf *script) {
    const HereDocument *first = instruction->documents;
    if (instruction->n_documents != 1 || !streq(instruction->rest, first->marker)) {
        buf_append(script, str_from(instruction->rest));
        FOR_EACH_OF(document, instruction->documents, instruction->n_documents)
            buf_printf(script, "\n%s%s", document->body, document->name);
        return;
    }
    here_document_text(first, script);
    if (strncmp(buf_cstr(script), "#!", 2) != 0)
        return;
    _free_ char *path =
        xasprintf("/dev/pipes/%s", str_is_word(str_from(first->name), "-_") ? first->name : "script");
    json_array_append_new(mounts, json_pack("{ss, ss, ss, si, sb}", "type", "file", "target", path, "content",
                                            buf_cstr(script), "mode", 0755, "read_only", true));
    buf_clear(script);
    buf_append(script, str_from(path));
}

/* No VM has a device of the host's. */
static int check_devices(const Instruction *instruction, Error *err) {
    size_t index = 0;
    for (const char *flag; (flag = instruction_next_flag(instruction, "device", &index));)
        for (Str rest = str_from(flag), field; next_field(&rest, &field);)
            if (is_listed("required required=true required=t required=1", field))
                return fail(err, -EINVAL, "a build has no devices of the host's; leave out --device=%.50s",
                            flag);
    return 0;
}

static int check_choice(const Scope *scope, const char *flag, const char *choices, Error *err) {
    const char *value = instruction_flag(scope->instruction, flag);
    return !value || is_listed(choices, str_from(value))
               ? 0
               : fail(err, -EINVAL, "--%s=%.50s is not known; give one of: %s", flag, value, choices);
}

/* These reach a RUN with no ARG, and then stay out of its key in the cache. */
static json_t *proxy_variables(const Scope *scope, const json_t *declared) {
    json_auto_t *found = json_object();
    const char *name;
    json_t *value;
    json_object_foreach((json_t *)scope->arguments, name, value) {
        const char *names = "http_proxy https_proxy ftp_proxy no_proxy all_proxy";
        json_auto_t *lower = parse_word(name, names);
        _buf_ Buf upper = {};
        buf_append_upper(&upper, str_from(name));
        if (lower) {
            json_object_set(found, json_string_value(lower), value);
            json_object_set(found, buf_cstr(&upper), value);
        }
    }
    json_object_foreach((json_t *)declared, name, value)
        json_object_del(found, name);
    return json_object_size(found) > 0 ? TAKE(found) : NULL;
}

int compile_run(const Scope *scope, Error *err) {
    const Instruction *instruction = scope->instruction;
    json_auto_t *mounts = json_array(), *env = scope_variables(scope),
                *argv = json_copy(instruction->list ?: json_object_get(scope->stage, "shell"));
    _buf_ Buf script = {};
    size_t index = 0;
    TRY(check_choice(scope, "network", "default none host", err));
    TRY(check_choice(scope, "security", "sandbox insecure", err));
    TRY(check_devices(instruction, err));
    for (const char *flag; (flag = instruction_next_flag(instruction, "mount", &index));)
        TRY(add_mount(scope, flag, mounts, err));
    if (!instruction->list) {
        make_script(instruction, mounts, &script);
        json_array_append_new(argv, json_string(buf_cstr(&script)));
    }
    if (json_array_size(argv) == 0)
        return fail(err, -EINVAL, "RUN has an empty list; name a program");

    bool is_offline = is_listed("none", str_from(instruction_flag(instruction, "network")));
    scope_add_step(scope, "run",
                   json_pack("{sO, sO, ss, ss, sO*, so*, so*}", "argv", argv, "env", env, "user",
                             json_text(scope->stage, "user"), "cwd", json_text(scope->stage, "workdir"),
                             "mounts", json_array_size(mounts) > 0 ? mounts : NULL, "offline",
                             is_offline ? json_true() : NULL, "uncached_env", proxy_variables(scope, env)));
    return 0;
}
