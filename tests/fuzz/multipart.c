/* An upload: a line with its Content-Type, then its body. */
#include "fuzz.h"

#include "http/multipart.h"

static void fuzz(Str input) {
    _multipart_ Multipart parser = {};
    Str type, data;
    str_cut(input, '\n', &type, &input);
    if (multipart_start(&parser, type, &(Error){}) <= 0)
        return;
    int used;
    while ((used = multipart_decode(&parser, input, &data, &(Error){})) > 0) {
        assert((size_t)used <= input.len && data.len <= (size_t)used);
        assert(!memmem(data.ptr, data.len, parser.delimiter, strlen(parser.delimiter)));
        input = str_skip(input, (size_t)used);
    }
    assert(used < 0 || parser.state == MULTIPART_DONE || input.len < MULTIPART_MAX_HEAD);
}
