#include "sandbox/browser_actions.h"

#include "base/alloc.h"
#include "sandbox/command.h"
#include "sandbox/lifecycle.h"

#define PROGRAM "/usr/local/bin/airlock-browser"
#define ACTION_TIMEOUT (5 * MINUTE)
#define PNG_SIGNATURE STR("\x89PNG\r\n\x1a\n")

enum {
    MAX_ERROR_OUTPUT = 400,
    MAX_ENDPOINT = 128,
};

int browser_require(const Sandbox *sandbox, Error *err) {
    return browser_is_present(&sandbox->spec) ? 0 : browser_is_missing(err);
}

int browser_is_missing(Error *err) {
    return fail(err, -EINVAL, "this sandbox has no browser; create one with `--template browser`");
}

static void add_arguments(Strv *argv, const json_t *arguments) {
    const char *name;
    json_t *value;
    json_object_foreach((json_t *)arguments, name, value) {
        _free_ char *written = json_dumps(value, JSON_ENCODE_ANY);
        strv_addf(argv, "%s=%s", name, json_string_value(value) ?: written);
    }
}

static int report_failure(const CommandEvent *exit, Str errors, Error *err) {
    _free_ char *text = str_dup(str_trim(errors));
    text_sanitize(text);
    if (exit->timed_out)
        return fail(err, -ETIMEDOUT,
                    "the browser did not answer in %d minutes; see whether the sandbox is busy",
                    (int)(ACTION_TIMEOUT / MINUTE));
    return *text ? fail(err, -EINVAL, "%s", text)
                 : fail(err, -EINVAL, PROGRAM " exited with %d; try again", exit->status);
}

static int gather(Command *command, size_t limit, Buf *out, Error *err) {
    _buf_ Buf errors = {};
    CommandEvent event;
    while (TRY(command_next(command, &event, err))) {
        if (event.kind == COMMAND_STDOUT)
            buf_append(out, event.data);
        else if (event.kind == COMMAND_STDERR)
            buf_append(&errors, str_head(event.data, MAX_ERROR_OUTPUT - buf_len(&errors)));
        if (buf_len(out) > limit)
            return fail(err, -EFBIG, "the browser's answer is over %zu KiB; ask for less of the page",
                        (size_t)(limit / KIB));
    }
    Str said = buf_str(&errors);
    str_strip_suffix(&said, STR("\n"));
    return event.status == 0 ? 0 : report_failure(&event, said, err);
}

int browser_ask(Sandbox *sandbox, const char *action, const json_t *arguments, size_t limit, Buf *out,
                Error *err) {
    _strv_ Strv argv = {};
    _command_ Command command = {};
    TRY(browser_require(sandbox, err));
    TRY(sandbox_wake(sandbox, err));
    STRV_ADD(&argv, PROGRAM, action);
    add_arguments(&argv, arguments);
    const CommandSpec spec = {.argv = argv, .timeout = ACTION_TIMEOUT, .flags = FLAG_OWN | FLAG_FOLLOW};
    TRY(command_start(sandbox, &spec, &command, err));
    return gather(&command, limit, out, err);
}

static int invalid_answer(Error *err) {
    return fail(err, ERR_PORT_CLOSED,
                PROGRAM " in the sandbox gave a garbled answer; create another sandbox");
}

int browser_screenshot(Sandbox *sandbox, const json_t *arguments, size_t limit, Buf *png, Error *err) {
    TRY(browser_ask(sandbox, "screenshot", arguments, limit, png, err));
    return str_equal(str_head(buf_str(png), PNG_SIGNATURE.len), PNG_SIGNATURE) ? 0 : invalid_answer(err);
}

int browser_endpoint(Sandbox *sandbox, Buf *path, Error *err) {
    TRY(browser_ask(sandbox, "endpoint", NULL, KIB, path, err));
    return buf_len(path) <= MAX_ENDPOINT && str_is_word(buf_str(path), "/-") ? 0 : invalid_answer(err);
}
