#include "cli/common/options.h"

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
