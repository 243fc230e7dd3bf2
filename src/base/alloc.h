/* Allocation that aborts on failure, so callers need not check. That is safe because every size that a peer
 * can influence is bounded before it gets here, and a host process that dies is restarted. */
#pragma once

#include "base/macro.h"

void *xcalloc(size_t count, size_t size) __attribute__((returns_nonnull));
void *xrealloc(void *memory, size_t count, size_t size) __attribute__((returns_nonnull));
char *xstrdup(const char *text) __attribute__((returns_nonnull));
char *xasprintf(const char *format, ...) _printf_(1, 2) __attribute__((returns_nonnull));

#define NEW(type) ((type *)xcalloc(1, sizeof(type)))

/* Grows `array` by one zeroed item and evaluates to its address. */
#define APPEND(array, count)                                                    \
    ({                                                                          \
        (array) = xrealloc((array), (count) + 1, sizeof(__typeof__(*(array)))); \
        __builtin_memset(&(array)[count], 0, sizeof(__typeof__(*(array))));     \
        &(array)[(count)++];                                                    \
    })

/* free(), for memory that may have held a secret. */
void free_wiped(void *memory);
DEFINE_CLEANUP(char *, free_wiped)
#define _wiped_ _cleanup_(free_wipedp)

/* An array for many items, which grows by doubling. Zero is a valid initial state. The owner frees `items`.
 */
#define ARRAY_OF(type)          \
    struct {                    \
        type *items;            \
        size_t count, capacity; \
    }

#define ARRAY_PUSH(array, ...)                                                                         \
    ({                                                                                                 \
        __auto_type grown = (array);                                                                   \
        if (!grown->items || grown->count == grown->capacity) {                                        \
            grown->capacity = 2 * grown->capacity + 8;                                                 \
            grown->items = xrealloc(grown->items, grown->capacity, sizeof(__typeof__(*grown->items))); \
        }                                                                                              \
        grown->items[grown->count++] = (__VA_ARGS__);                                                  \
    })

#define ARRAY_FOR_EACH(item, array) FOR_EACH_OF(item, (array)->items, (array)->count)
