/* Git's protocols and those of Git LFS, over HTTP and SSH, as far as rules need them. See
 * gitprotocol-http(5), gitprotocol-pack(5) and the API documents of Git LFS. No I/O. */
#pragma once

#include "base/json.h"
#include "http/head.h"

enum {
    GIT_MAX_COMMANDS = 1 * MIB,
    GIT_MAX_LFS_BATCH = 1 * MIB,
};

typedef enum {
    GIT_NONE,
    GIT_FETCH,
    GIT_PUSH,
    GIT_LFS_DOWNLOAD,
    GIT_LFS_UPLOAD, /* or a change of locks */
    GIT_LFS_BATCH,  /* either of those, as its body says */
} GitService;

/* What a request asks for, if it has exactly the shape that git gives it. `*repository` is the path to it,
 * with no ".git". */
GitService git_service(Str method, Str path, Str query, Str *repository);

/* Whether any server might take the request for a push. */
bool git_may_push(const HttpHead *request);

/* Whether every server would take this request to LFS's batch API for a download. */
bool git_batch_only_downloads(const HttpHead *request, Str body);

/* What git or git-lfs runs on a server over SSH. */
typedef struct {
    GitService service; /* never GIT_LFS_BATCH */
    Str repository;     /* as the command has it, with no "/" or "~/" in front */
    bool is_rooted;     /* it may have folders in front that the repository's usual name lacks */
} GitCommand;

/* The service is GIT_NONE unless a shell would take `text` for just one such command. */
GitCommand git_parse_command(Str text);

/* Starts zeroed. */
typedef struct {
    Strv refs;
    Buf is_deletion; /* a byte for each ref */
    size_t parsed;
    bool wants_report, wants_sideband;
    const char *unreadable; /* if set, why the refs cannot be read */
} GitPush;

void git_push_free(GitPush *push);

static inline bool git_push_deletes(const GitPush *push, size_t index) {
    return index < buf_len(&push->is_deletion) && buf_str(&push->is_deletion).ptr[index];
}

/* Returns {"refs", "deletes"} with up to `limit` of each, and without a list that is empty. The caller owns
 * it. */
json_t *git_push_describe(const GitPush *push, size_t limit);

/* Parses the commands at the start of a push. Returns false if it needs more of the body. Call it again
 * with the longer body, and it resumes where it stopped. */
bool git_parse_push(Str body, bool is_whole, GitPush *push);

/* Appends a response that makes git show each ref as rejected, for that reason. */
void git_write_refusal(Buf *out, const GitPush *push, const char *reason);

bool git_is_ref(Str name);

/* A pattern names a branch unless it begins with "refs/". Its "*" spans slashes, as in a refspec. */
bool git_ref_matches(const char *pattern, const char *ref, bool any_case);
