#include "template/build/output.h"

enum {
    MAX_LINE = 16 * KIB
};

/* A package's install script must not control the terminal. Of a line that redraws itself with "\r", as a
 * progress bar does, only the last state is shown. */
void output_take_lines(Buf *output, bool is_complete, void (*show)(void *context, const char *line),
                       void *context) {
    for (Str line, rest;
         str_cut(buf_str(output), '\n', &line, &rest) || line.len > (is_complete ? 0 : MAX_LINE);) {
        str_strip_suffix(&line, STR("\r"));
        const char *redrawn = memrchr(line.ptr, '\r', line.len);
        _free_ char *text = str_dup(str_skip(line, redrawn ? (size_t)(redrawn + 1 - line.ptr) : 0));
        for (char *tab = text; (tab = strchr(tab, '\t'));)
            *tab = ' ';
        text_sanitize(text);
        show(context, text);
        buf_consume(output, buf_len(output) - rest.len);
    }
}
