/* The start of a push, a command over SSH, and a request to the batch API of LFS, all from a guest. */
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
    assert(buf_len(&push.is_deletion) == push.refs.count);
    git_push_free(&push);

    GitCommand command = git_parse_command(input);
    assert(command.service == GIT_NONE || (!str_has_control(input) && !str_has(command.repository, '\'')));
    _head_ HttpHead request = {};
    http_add_field(&request, STR("Content-Type"), STR("application/vnd.git-lfs+json"));
    git_batch_only_downloads(&request, input);
    git_service(STR("POST"), input, STR(""), &(Str){});
}
