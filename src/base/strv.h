/* A growing list of owned strings, always ended by NULL so that it can serve as an argv. Zero is a valid
 * initial state. */
#pragma once

#include "base/str.h"

typedef struct {
    char **items;
    size_t count;
} Strv;

/* A constant list, ended by NULL. */
#define ARGV(...) ((const char *const[]){__VA_ARGS__, NULL})

/* These copy their strings. */
void strv_add(Strv *list, Str item);
void strv_addf(Strv *list, const char *format, ...) _printf_(2, 3);
void strv_extend(Strv *list, const char *const *items);
#define STRV_ADD(list, ...) strv_extend((list), ARGV(__VA_ARGS__))

void strv_sort(Strv *list);
bool strv_contains(const Strv *list, const char *item);
void strv_free(Strv *list);
#define _strv_ _cleanup_(strv_free)
