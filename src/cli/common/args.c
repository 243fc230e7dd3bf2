#include "cli/common/args.h"

bool command_takes_rest(const CliCommand *command) {
    return strstr(command->operands, "-- ");
}

static void count_operands(const CliCommand *command, size_t *least, size_t *most) {
    *least = *most = 0;
    for (Str rest = str_from(command->operands), word; str_next(&rest, ' ', &word) && !str_has(word, '-');) {
        *least += word.ptr[0] != '[';
        *most = memmem(word.ptr, word.len, "...", 3) ? SIZE_MAX : *most + 1;
    }
}

static const Option *find_option(const CliCommand *command, Str name, char letter) {
    FOR_EACH(table, command->options)
        for (const Option *option = *table; option && option->name; option++)
            if (letter ? option->letter == letter : str_equal(name, str_from(option->name)))
                return option;
    return NULL;
}

/* `attached` is a value given in the same word, as in --cpus=2. Without it, the value is the next word. */
static int take_option(Args *args, const Option *option, const char *attached, char ***argv, Error *err) {
    if (!option->value && attached)
        return fail(err, -EINVAL, "--%s takes no value", option->name);
    if (option->value && !attached && !(*argv)[1])
        return fail(err, -EINVAL, "--%s needs a value (%s)", option->name, option->value);
    STRV_ADD(&args->names, option->name);
    STRV_ADD(&args->values, !option->value ? "" : attached ?: *++*argv);
    return 0;
}

static int take_long_option(Args *args, char ***argv, Error *err) {
    Str name, value;
    bool has_value = str_cut(str_from(**argv + 2), '=', &name, &value);
    const Option *option = find_option(args->command, name, 0);
    if (!option)
        return fail(err, -EINVAL, "there is no option --%.*s", STR_ARG(name));
    return take_option(args, option, has_value ? value.ptr : NULL, argv, err);
}

static int take_short_options(Args *args, char ***argv, Error *err) {
    for (const char *letter = **argv + 1; *letter; letter++) {
        const Option *option = find_option(args->command, STR(""), *letter);
        if (!option)
            return fail(err, -EINVAL, "there is no option -%c", *letter);
        TRY(take_option(args, option, option->value && letter[1] ? letter + 1 : NULL, argv, err));
        if (option->value)
            break;
    }
    return 0;
}

static int parse(Args *args, char **argv, Error *err) {
    size_t least, most;
    bool options_ended = false, takes_rest = command_takes_rest(args->command);
    count_operands(args->command, &least, &most);
    for (; *argv && !args->wants_help && args->rest.count == 0; argv++) {
        bool is_option = !options_ended && (*argv)[0] == '-' && (*argv)[1];
        if (is_option && streq(*argv, "--"))
            options_ended = true;
        else if (is_option && (streq(*argv, "--help") || streq(*argv, "-h")))
            args->wants_help = true;
        else if (is_option)
            TRY((*argv)[1] == '-' ? take_long_option(args, &argv, err)
                                  : take_short_options(args, &argv, err));
        else if (args->operands.count < most && !(options_ended && takes_rest))
            STRV_ADD(&args->operands, *argv);
        else if (takes_rest)
            strv_extend(&args->rest, (const char *const *)argv);
        else /* not quoted, as it may be a secret that belongs on stdin */
            return fail(err, -EINVAL, "there are too many arguments");
    }
    bool needs_rest = takes_rest && !strstr(args->command->operands, "[-- ");
    if (!args->wants_help && (args->operands.count < least || (needs_rest && args->rest.count == 0)))
        return fail(err, -EINVAL, "missing arguments; expected %s", args->command->operands);
    return 0;
}

int args_parse(const CliCommand *command, char **argv, Args *ret, Error *err) {
    Error why;
    *ret = (Args){.command = command};
    if (parse(ret, argv, &why) < 0)
        return fail(err, -EINVAL, "%s: %s; see `airlock %s --help`", command->name, why.message,
                    command->name);
    return 0;
}

void args_free(Args *args) {
    strv_free(&args->operands);
    strv_free(&args->rest);
    strv_free(&args->names);
    strv_free(&args->values);
}

const char *args_get(const Args *args, const char *name) {
    for (size_t i = args->names.count; i > 0; i--)
        if (streq(args->names.items[i - 1], name))
            return args->values.items[i - 1];
    return NULL;
}

Strv args_all(const Args *args, const char *name) {
    Strv values = {};
    for (size_t i = 0; i < args->names.count; i++)
        if (streq(args->names.items[i], name))
            STRV_ADD(&values, args->values.items[i]);
    return values;
}

static int not_text(const char *what, Error *err) {
    return fail(err, -EINVAL, "%s is not UTF-8 text; pass other bytes on stdin or in a file", what);
}

int text_list(const Strv *items, const char *what, json_t **ret, Error *err) {
    for (size_t i = 0; i < items->count; i++)
        if (!str_is_utf8(str_from(items->items[i])))
            return not_text(what, err);
    *ret = json_from_strv(items);
    return 0;
}

int option_to_text(const Args *args, const char *option, json_t *object, const char *key, Error *err) {
    const char *value = args_get(args, option);
    return value && json_object_set_new(object, key, json_string(value)) < 0
               ? not_text("an option's value", err)
               : 0;
}

int option_to_number(const Args *args, const char *option, json_t *object, const char *key, Error *err) {
    const char *text = args_get(args, option);
    uint64_t number;
    if (text && str_to_u64(str_from(text), INT32_MAX, &number) < 0)
        return fail(err, -EINVAL, "--%s \"%.50s\" is not a count; give a whole number", option, text);
    return text ? json_object_set_new(object, key, json_integer((json_int_t)number)) : 0;
}

int option_to_list(const Args *args, const char *option, json_t *object, const char *key, Error *err) {
    _strv_ Strv values = args_all(args, option);
    json_auto_t *list = NULL;
    TRY(text_list(&values, "an option's value", &list, err));
    return json_array_extend(json_object_get(object, key), list);
}

int option_to_pairs(const Args *args, const char *option, json_t *object, const char *key, Error *err) {
    _strv_ Strv pairs = args_all(args, option);
    json_auto_t *map = json_object();
    for (size_t i = 0; i < pairs.count; i++) {
        Str name, value;
        if (!str_cut(str_from(pairs.items[i]), '=', &name, &value))
            return fail(err, -EINVAL, "--%s %.*s has no value; write K=V", option, STR_ARG(name));
        if (json_object_setn_new(map, name.ptr, name.len, json_string(value.ptr)) < 0)
            return not_text("an option's value", err);
    }
    return pairs.count ? json_object_set(object, key, map) : 0;
}
