#include "copy/left_out.h"

#include <unistd.h>

#include "base/log.h"
#include "copy/file_name.h"

enum {
    MAX_NAMES = 10,
    MAX_NAME = 160,
};

void left_out_add(LeftOut *list, const char *path) {
    if (++list->count > MAX_NAMES)
        return;
    _free_ char *here = getcwd(NULL, 0);
    Str name = str_from(path), below = name;
    if (str_strip_prefix(&below, str_from(here)) && str_strip_prefix(&below, STR("/")))
        name = below;

    /* A long path keeps its end, which says the most. log_line() replaces control characters. */
    buf_printf(&list->names, "%s%s", list->count > 1 ? ", " : "", name.len > MAX_NAME ? "..." : "");
    name = str_skip(name, name.len - MIN(name.len, MAX_NAME));
    for (size_t length; name.len > 0; name = str_skip(name, MAX(length, 1))) {
        uint32_t point;
        length = utf8_decode(name, &point);
        buf_append(&list->names, length > 0 && !is_invisible(point) ? str_head(name, length) : STR("?"));
    }
}

const char *left_out_names(LeftOut *list) {
    if (list->count > MAX_NAMES)
        buf_printf(&list->names, " and %zu more", list->count - MAX_NAMES);
    return buf_cstr(&list->names);
}

void left_out_report(LeftOut *list, const char *what) {
    if (list->count > 0)
        log_line("left out %s: %s; name a file itself to copy it as it is", what, left_out_names(list));
}

void left_out_free(LeftOut *list) {
    buf_free(&list->names);
}
