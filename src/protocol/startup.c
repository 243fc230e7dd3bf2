#include "protocol/startup.h"

#include <unistd.h>

#include "async/fiber.h"
#include "base/fs.h"
#include "base/log.h"

#define START_TIMEOUT (5 * MINUTE)
#define READY "\n"

static bool reported;

static void report(Str text) {
    if (write_all(STARTUP_FD_READY, text) < 0 && text.len > 1)
        log_line("%.*s", (int)text.len, text.ptr);
    close(STARTUP_FD_READY);
    reported = true;
}

void startup_ready(void) {
    report(STR(READY));
}

void startup_failed(const Error *err) {
    if (reported)
        log_line("%s", err->message);
    else
        report(str_from(err->message));
}

int startup_await(int fd, const char *name, Error *err) {
    char text[sizeof(err->message)] = {};
    int r = fd_wait(fd, POLLIN, after(START_TIMEOUT));
    if (r < 0 || read(fd, text, sizeof(text) - 1) <= 0)
        return fail(err, -EIO, "the %s did not start; `airlock doctor` may say why", name);
    return streq(text, READY) ? 0 : fail(err, -EIO, "%s", text);
}
