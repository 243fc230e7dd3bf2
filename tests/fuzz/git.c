/* The start of a push, from a guest. */
#include "fuzz.h"

#include "policy/git.h"

static void fuzz(Str input) {
    GitPush push = {};
    _buf_ Buf refusal = {};
    bool is_read = git_parse_push(input, true, &push);
    assert(is_read);
    for (size_t i = 0; i < push.refs.count; i++)
        assert(git_is_ref(str_from(push.refs.items[i])));
    git_write_refusal(&refusal, &push, "no");
    strv_free(&push.refs);
}
