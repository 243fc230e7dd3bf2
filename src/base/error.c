#include "base/error.h"

#include <stdio.h>

#include "base/buf.h"

static const struct {
    int result;
    const char *name, *text;
} meanings[] = {
    {ERR_CANNOT_START, "cannot_start", "the server cannot start"},
    {ERR_COMMAND_FAILED, "command_failed", "the command failed"},
    {ERR_DAMAGED, "damaged", "stored data is damaged"},
    {ERR_DATA_LOST, "data_lost", "some output or events were dropped"},
    {ERR_HEADERS_TOO_LARGE, "headers_too_large", "the headers are too large"},
    {ERR_HOST_FULL, "host_full", "the host has no room for more"},
    {ERR_INCOMPATIBLE, "incompatible", "it was made for another kind of host"},
    {ERR_LIMIT_REACHED, "limit_reached", "a fixed limit has been reached"},
    {ERR_METHOD_NOT_ALLOWED, "method_not_allowed", "that path does not take that method"},
    {ERR_NOT_RUNNING, "not_running", "the sandbox is not running"},
    {ERR_NOT_SET_UP, "not_set_up", "something that Airlock needs is not installed"},
    {ERR_PORT_CLOSED, "port_closed", "nothing in the sandbox listens on that port"},
    {ERR_QUOTA_EXCEEDED, "quota_exceeded", "the tenant's quota is used up"},
    {ERR_REFUSED, "refused", "the server refused the request"},
    {ERR_REQUEST_TIMEOUT, "request_timeout", "the request came too slowly"},
    {ERR_UNAUTHENTICATED, "unauthenticated", "the key or token was not accepted"},
    {ERR_UNAVAILABLE, "unavailable", "a part of Airlock is not running"},
    {ERR_UNKNOWN_USER, "unknown_user", "the sandbox has no such user"},

    /* The system's own words for these mean nothing to a user. */
    {-EBADF, NULL, "a connection or file was closed unexpectedly"},
    {-EBADMSG, NULL, "the data is malformed"},
    {-ECANCELED, NULL, "the operation was cancelled"},
    {-EDQUOT, NULL, "the disk is full; free some space on it, and try again"},
    {-ENODATA, NULL, "the data ended early"},
    {-ENOSPC, NULL, "the disk is full; free some space on it, and try again"},
    {-EPIPE, NULL, "the other end has closed"},
    {-EPROTO, NULL, "the other end broke the protocol"},
};

static void compose(Error *err, const char *format, va_list args, const char *suffix) _printf_(2, 0);

static void compose(Error *err, const char *format, va_list args, const char *suffix) {
    _buf_ Buf text = {};
    buf_vprintf(&text, format, args);
    if (suffix)
        buf_printf(&text, ": %s", suffix);
    STR_COPY(err->message, buf_str(&text));
    text_sanitize(err->message);
}

const char *error_text(int result) {
    FOR_EACH(meaning, meanings)
        if (meaning->result == result)
            return meaning->text;
    return strerror(-result);
}

const char *error_message(int result, const Error *err) {
    return err && err->message[0] ? err->message : error_text(result);
}

const char *error_code_name(int result) {
    FOR_EACH(meaning, meanings)
        if (meaning->result == result)
            return meaning->name;
    return NULL;
}

int error_code_from_name(const char *name) {
    FOR_EACH(meaning, meanings)
        if (meaning->name && streq(meaning->name, name))
            return meaning->result;
    return 0;
}

void error_format(Error *err, const char *format, ...) {
    va_list args;
    va_start(args, format);
    if (err)
        compose(err, format, args, NULL);
    va_end(args);
}

void error_format_errno(Error *err, int code, const char *format, ...) {
    va_list args;
    va_start(args, format);
    if (err)
        compose(err, format, args, error_text(code));
    va_end(args);
}

void error_prepend(Error *err, const char *format, ...) {
    va_list args;
    va_start(args, format);
    if (err)
        compose(err, format, args, err->message);
    va_end(args);
}
