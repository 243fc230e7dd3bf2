/* Text files, in whatever encoding. */
#include "fuzz.h"

#include "base/text.h"

static void fuzz(Str input) {
    _buf_ Buf text = {};
    if (text_decode(input, &text, NULL) < 0)
        assert(buf_len(&text) == 0);
    assert(str_is_utf8(buf_str(&text)) && !str_has(buf_str(&text), '\0'));
}
