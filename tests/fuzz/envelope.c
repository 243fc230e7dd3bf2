/* The request of a Connect stream. */
#include "fuzz.h"

#include "api/e2b/envd/connect.h"

static void fuzz(Str input) {
    Str message;
    for (int used; (used = envelope_parse(input, &message, &(Error){})) > 0;
         input = str_skip(input, (size_t)used)) {
        assert((size_t)used <= input.len && message.ptr + message.len == input.ptr + used);
        assert(envelope_parse(str_head(input, (size_t)used - 1), &message, NULL) == 0);
    }
}
