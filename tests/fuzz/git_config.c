/* Git's settings on their way in, and a guest's config and names on their way out. */
#include "fuzz.h"

#include "copy/file_name.h"
#include "copy/git_config.h"

static void fuzz(Str input) {
    _buf_ Buf public = {}, format = {}, stripped = {};
    git_config_write_public(input, &public);
    assert(!strstr(buf_cstr(&public), "\n[credential") && !strstr(buf_cstr(&public), "\n[http"));

    git_config_write_format(input, &format);
    assert(buf_len(&format) < 128);

    urls_strip_credentials(input, &stripped);
    assert(buf_len(&stripped) <= input.len);
    free(file_name_fold(input));
}
