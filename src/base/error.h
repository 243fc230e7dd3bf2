/* A failing function returns a negative errno and, if it takes an Error, leaves one line there for
 * the user: the cause, then the cure after a semicolon. The line is always safe to print. A NULL Error
 * is accepted everywhere. */
#pragma once

#include "base/macro.h"

typedef struct {
    char message[768];
} Error;

void error_format(Error *err, const char *format, ...) _printf_(2, 3);
void error_format_errno(Error *err, int code, const char *format, ...) _printf_(3, 4);
void error_prepend(Error *err, const char *format, ...) _printf_(2, 3);

/* Each of these yields the negative errno, to be returned. */

#define fail(err, code, ...) (error_format((err), __VA_ARGS__), (code))

/* Adds what `code` means to the message. */
#define fail_code(err, code, ...)                        \
    ({                                                   \
        int failure = (int)(code);                       \
        error_format_errno((err), failure, __VA_ARGS__); \
        failure;                                         \
    })

#define fail_errno(err, ...) fail_code((err), negative_errno(), __VA_ARGS__)

/* Puts context in front of the message that a callee left. */
#define fail_context(err, code, ...) (error_prepend((err), __VA_ARGS__), (code))
