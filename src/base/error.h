/* How a function reports a failure.
 *
 * It returns a negative number that says what went wrong. That is a negative errno where the system has the
 * right word (-ENOENT, -EINVAL, -ENOSPC), and an ErrorCode where it has none. The number passes unchanged
 * through TRY and through calls between host processes, and the API turns it into its public code.
 *
 * A function that takes an Error also leaves one line there for the user: the cause, then the cure after a
 * semicolon. The line is always safe to print. A NULL Error is accepted everywhere. */
#pragma once

#include "base/macro.h"

/* All are below every negative errno. error.c says what each means. */
typedef enum {
    ERR_CANNOT_START = -5000,
    ERR_COMMAND_FAILED,
    ERR_DAMAGED,
    ERR_DATA_LOST,
    ERR_HEADERS_TOO_LARGE,
    ERR_HOST_FULL,
    ERR_INCOMPATIBLE,
    ERR_LIMIT_REACHED,
    ERR_METHOD_NOT_ALLOWED,
    ERR_NOT_RUNNING,
    ERR_NOT_SET_UP,
    ERR_PORT_CLOSED,
    ERR_QUOTA_EXCEEDED,
    ERR_REFUSED,
    ERR_REQUEST_TIMEOUT,
    ERR_UNAUTHENTICATED,
    ERR_UNAVAILABLE,
    ERR_UNKNOWN_USER,
} ErrorCode;

typedef struct {
    char message[768];
} Error;

/* What a result means, as a phrase for users. Use this in place of strerror, which knows no ErrorCode. */
const char *error_text(int result);

/* The line in `err`, or else error_text. */
const char *error_message(int result, const Error *err);

/* Other processes may be of another release, so an ErrorCode reaches them by name. These give NULL for an
 * errno, and 0 for an unknown name. */
const char *error_code_name(int result);
int error_code_from_name(const char *name);

void error_format(Error *err, const char *format, ...) _printf_(2, 3);
void error_format_errno(Error *err, int code, const char *format, ...) _printf_(3, 4);
void error_prepend(Error *err, const char *format, ...) _printf_(2, 3);

/* Each of these evaluates to `code`, to be returned. */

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
