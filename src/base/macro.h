/* The macros that every file uses: cleanup attributes, loops, and passing errors up. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/queue.h>

#define _cleanup_(function) __attribute__((cleanup(function)))
#define _printf_(format_at, args_at) __attribute__((format(printf, format_at, args_at)))

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

#define KIB UINT64_C(1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)

#define FOR_EACH(item, array) \
    for (__typeof__(&(array)[0]) item = (array), item##_end = item + COUNT(array); item < item##_end; item++)

/* For an array on the heap, which is NULL while it is empty. */
#define FOR_EACH_OF(item, array, count) \
    for (__typeof__((array)[0]) *item = (array); item && item < (array) + (count); item++)

/* Walks a TAILQ whose current item the body may free. */
#define FOR_EACH_SAFE(item, head, link)                                 \
    for (__typeof__(TAILQ_FIRST(head)) item = TAILQ_FIRST(head), next_; \
         item && (next_ = TAILQ_NEXT(item, link), true); item = next_)

/* Returns a failure to the caller at once, and evaluates to any other result. */
#define TRY(expression)                        \
    ({                                         \
        __auto_type try_result = (expression); \
        if (try_result < 0)                    \
            return (int)try_result;            \
        try_result;                            \
    })

/* Moves a pointer out of a variable that has a cleanup attribute. */
#define TAKE(pointer)                  \
    ({                                 \
        __auto_type taken = (pointer); \
        (pointer) = NULL;              \
        taken;                         \
    })

/* Defines `destructor##p`, for use with _cleanup_. */
#define DEFINE_CLEANUP(type, destructor)           \
    static inline void destructor##p(type *slot) { \
        if (*slot)                                 \
            destructor(*slot);                     \
    }

static inline void freep(void *slot) {
    free(*(void **)slot);
}
#define _free_ _cleanup_(freep)

/* The failure of the libc call just made. Never zero, even if that call forgot to set errno. */
static inline int negative_errno(void) {
    int code = -errno;
    return code < 0 ? code : -EIO;
}
