/* Linked into the sanitized airlock. A role has no environment of ours and may have no stderr, so its reports
 * go to a file that it opens while it is still root. */
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    OUT_OF_THE_WAY = 900
};

static int reports = -1;

const char *__asan_default_options(void);
void __sanitizer_on_print(const char *text);

/* The leak checker has to trace the process, which no role allows. */
const char *__asan_default_options(void) {
    return "detect_leaks=0:quarantine_size_mb=1:symbolize=0:use_sigaltstack=0";
}

/* ASan asks before each call that does not return, and gives up if the gateway's filter refuses. */
int sigaltstack(const stack_t *stack, stack_t *former) {
    (void)stack;
    if (former)
        *former = (stack_t){.ss_flags = SS_DISABLE};
    return 0;
}

/* ASan's shadow is far beyond the puller's limit on address space. It calls this before it has a shadow. */
__attribute__((no_sanitize("address"))) int setrlimit(__rlimit_resource_t resource,
                                                      const struct rlimit *limit) {
    return resource == RLIMIT_AS ? 0 : prlimit(0, resource, limit, NULL);
}

void __sanitizer_on_print(const char *text) {
    if (write(reports, text, strlen(text)) < 0)
        reports = -1;
}

__attribute__((constructor)) static void open_reports(void) {
    int fd = open(REPORTS_PATH, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
    if (fd < 0)
        return;
    reports = fcntl(fd, F_DUPFD_CLOEXEC, OUT_OF_THE_WAY);
    close(fd);
}
