#include "base/strv.h"

#include <stdarg.h>

#include "base/alloc.h"
#include "base/buf.h"

void strv_add(Strv *list, Str item) {
    list->items = xrealloc(list->items, list->count + 2, sizeof(char *));
    list->items[list->count++] = str_dup(item);
    list->items[list->count] = NULL;
}

void strv_addf(Strv *list, const char *format, ...) {
    _buf_ Buf item = {};
    va_list args;
    va_start(args, format);
    buf_vprintf(&item, format, args);
    va_end(args);
    strv_add(list, buf_str(&item));
}

void strv_extend(Strv *list, const char *const *items) {
    for (; items && *items; items++)
        strv_add(list, str_from(*items));
}

static int compare_items(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void strv_sort(Strv *list) {
    if (list->count > 1)
        qsort(list->items, list->count, sizeof(char *), compare_items);
}

bool strv_contains(const Strv *list, const char *item) {
    for (size_t i = 0; i < list->count; i++)
        if (streq(list->items[i], item))
            return true;
    return false;
}

void strv_free(Strv *list) {
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i]);
    free(list->items);
    *list = (Strv){};
}
