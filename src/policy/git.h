/* Git's smart HTTP protocol, as far as rules need it. See gitprotocol-http(5) and gitprotocol-pack(5). No
 * I/O. */
#pragma once

#include "base/strv.h"
#include "http/head.h"

enum {
    GIT_MAX_COMMANDS = 1 * MIB
};

typedef enum {
    GIT_NONE,
    GIT_FETCH,
    GIT_PUSH,
} GitService;

/* What a request asks for, if it has exactly the shape that git gives it. `*repository` is the path to it,
 * with no ".git". */
GitService git_service(Str method, Str path, Str query, Str *repository);

/* Whether any server might take the request for a push. */
bool git_may_push(const HttpHead *request);

/* Starts zeroed. The caller frees `refs`. */
typedef struct {
    Strv refs;
    size_t parsed;
    bool wants_report, wants_sideband;
    const char *unreadable; /* if set, why the refs cannot be read */
} GitPush;

/* Parses the commands at the start of a push. Returns false if it needs more of the body. Call it again
 * with the longer body, and it resumes where it stopped. */
bool git_parse_push(Str body, bool is_whole, GitPush *push);

/* Appends a response that makes git show each ref as rejected, for that reason. */
void git_write_refusal(Buf *out, const GitPush *push, const char *reason);

bool git_is_ref(Str name);

/* A pattern names a branch unless it begins with "refs/". Its "*" spans slashes, as in a refspec. */
bool git_ref_matches(const char *pattern, const char *ref, bool any_case);
