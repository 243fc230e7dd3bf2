/* Linked into the sanitized airlock. A role has no environment of ours and may have no stderr, so its reports
 * go to a file that it opens while it is still root. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

enum {
    OUT_OF_THE_WAY = 900
};

static int reports = -1;

const char *__asan_default_options(void);
void __sanitizer_on_print(const char *text);

/* The leak checker has to trace the process, which no role allows. */
const char *__asan_default_options(void) {
    return "detect_leaks=0:quarantine_size_mb=1:symbolize=0";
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
