#include "guest/module_index.h"

#include <fnmatch.h>

#include "base/alloc.h"

/* Takes what follows the last `separator` off the end of `*text`, or else all of it. */
static Str take_last(Str *text, char separator) {
    const char *found = text->len ? memrchr(text->ptr, separator, text->len) : NULL;
    Str last = str_skip(*text, found ? (size_t)(found + 1 - text->ptr) : 0);
    text->len -= last.len + (found != NULL);
    return last;
}

/* In a module's name, a hyphen and an underscore are the same. */
static bool is_file_of(Str path, Str module) {
    Str name, extension;
    str_cut(take_last(&path, '/'), '.', &name, &extension);
    if (name.len != module.len)
        return false;
    for (size_t i = 0; i < name.len; i++)
        if ((name.ptr[i] == '-' ? '_' : name.ptr[i]) != (module.ptr[i] == '-' ? '_' : module.ptr[i]))
            return false;
    return true;
}

static void add_once(Strv *files, Str path) {
    _free_ char *copy = str_dup(path);
    if (*copy && !strv_contains(files, copy))
        STRV_ADD(files, copy);
}

/* A line is `FILE: FILE...`. It lists indirect dependencies too, and they load from right to left. */
static bool add_module(Str dependencies, Str module, Strv *files) {
    for (Str line, path, needed; str_next(&dependencies, '\n', &line);) {
        if (!str_cut(line, ':', &path, &needed) || !is_file_of(path, module))
            continue;
        while (needed.len > 0)
            add_once(files, take_last(&needed, ' '));
        add_once(files, path);
        return true;
    }
    return false;
}

/* A line of the aliases is `alias PATTERN MODULE`. */
void module_index_find(const ModuleIndex *index, const char *wanted, Strv *files) {
    if (add_module(index->dependencies, str_from(wanted), files))
        return;
    for (Str rest = index->aliases, line; str_next(&rest, '\n', &line);) {
        char pattern[256];
        if (!str_strip_prefix(&line, STR("alias ")))
            continue;
        Str module = take_last(&line, ' ');
        if (STR_COPY(pattern, line) && fnmatch(pattern, wanted, 0) == 0)
            add_module(index->dependencies, module, files);
    }
}
