#include "cli/common/hidden_input.h"

#include <termios.h>
#include <unistd.h>

#include "base/fs.h"
#include "secret/secret.h"

/* Ctrl-C ends the line instead of the process, so that echo is restored. */
int hidden_input_read(int terminal, int output, const char *prompt, Buf *line) {
    struct termios normal;
    if (tcgetattr(terminal, &normal) < 0)
        return negative_errno();
    struct termios quiet = normal;
    quiet.c_lflag = (quiet.c_lflag & ~(tcflag_t)(ECHO | ISIG)) | ECHONL;
    quiet.c_cc[VEOL] = normal.c_cc[VINTR];
    tcsetattr(terminal, TCSAFLUSH, &quiet);
    write_all(output, str_from(prompt));
    ssize_t n = read(terminal, buf_reserve(line, SECRET_MAX_VALUE), SECRET_MAX_VALUE);
    int r = n < 0 ? negative_errno() : 0;
    tcsetattr(terminal, TCSAFLUSH, &normal);
    buf_commit(line, (size_t)MAX(n, 0));
    return str_has(buf_str(line), (char)normal.c_cc[VINTR]) ? -EINTR : r;
}
