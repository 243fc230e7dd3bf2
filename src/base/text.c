#include "base/text.h"

#include <iconv.h>

#include "base/fd.h"
#include "base/fs.h"

#define BYTE_ORDER_MARK STR("\xef\xbb\xbf")

/* Windows PowerShell's `>` writes this. */
static bool is_utf16(Str bytes) {
    return str_strip_prefix(&bytes, STR("\xff\xfe")) || str_strip_prefix(&bytes, STR("\xfe\xff"));
}

static int convert_utf16(Str bytes, Buf *out, Error *err) {
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1)
        return fail(err, -EILSEQ, "it is UTF-16, which this host cannot convert; save it as UTF-8");
    size_t size = 2 * bytes.len, room = size;
    char *from = (char *)bytes.ptr, *to = buf_reserve(out, size);
    size_t result = iconv(converter, &from, &bytes.len, &to, &room);
    iconv_close(converter);
    buf_commit(out, size - room);
    return result == (size_t)-1 ? fail(err, -EILSEQ, "it is damaged UTF-16; save it as UTF-8") : 0;
}

int text_decode(Str bytes, Buf *out, Error *err) {
    _buf_ Buf converted = {}, text = {};
    if (is_utf16(bytes)) {
        TRY(convert_utf16(bytes, &converted, err));
        bytes = buf_str(&converted);
    }

    /* Where lines end in LF, a CR on its own is content, as in a command that removes CRs. */
    char line_end = str_has(bytes, '\n') ? '\n' : '\r';
    for (size_t number = 1; bytes.len > 0; number++) {
        Str line;
        bool is_ended = str_cut(bytes, line_end, &line, &bytes);

        /* Not only on the first line, since files get joined with cat. */
        str_strip_prefix(&line, BYTE_ORDER_MARK);
        str_strip_suffix(&line, STR("\r"));
        if (!str_is_utf8(line) || str_has(line, '\0'))
            return fail(err, -EILSEQ, "line %zu is not text in UTF-8; save it as UTF-8", number);
        buf_append(&text, line);
        buf_append(&text, is_ended ? STR("\n") : STR(""));
    }
    buf_move(out, &text);
    return 0;
}

int text_read(int fd, size_t limit, Buf *out, Error *err) {
    _buf_ Buf bytes = {};
    int r = read_all(fd, limit, &bytes);
    if (r == -EFBIG)
        return fail(err, r, "it exceeds %zu bytes; check that it is the right file", limit);
    return r < 0 ? fail(err, r, "%s", error_text(r)) : text_decode(buf_str(&bytes), out, err);
}

int text_read_file(const char *path, size_t limit, Buf *out, Error *err) {
    _close_ int fd = open_at(AT_FDCWD, path, O_RDONLY, 0);
    return fd < 0 ? fail(err, fd, "%s", error_text(fd)) : text_read(fd, limit, out, err);
}
