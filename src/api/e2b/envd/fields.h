/* The parts that several of envd's requests and replies share: the user, a path, and a file's description.
 * Nothing here yields. */
#pragma once

#include "api/request.h"
#include "guest_client/files.h"

/* Whether the request is for /files, which is plain HTTP. All other routes use the Connect protocol. */
bool envd_is_transfer(const Request *request);

typedef struct {
    char name[257];
} EnvdUser;

/* The user that the request acts as. */
int envd_user(const Request *request, EnvdUser *ret, Error *err);

/* Prepares a request with envd's rules: paths start at the user's home, and the user owns new files but is
 * not bound by permissions. `*ret` points into `path` and `user`. */
int envd_file_request(const Request *request, Str path, EnvdUser *user, FileRequest *ret, Error *err);

/* Each returns a new object. */
json_t *envd_describe_file(const FileInfo *file);
json_t *envd_describe_metadata(const FileInfo *file);

/* Adds KEY=VALUE to `object`. */
void envd_add_pair(json_t *object, Str pair);
