/* Gives a new sandbox its workspace.
 *
 * The files are hashed before the sandbox is asked for, since the id of their tree goes into its record. The
 * history is packed while the sandbox starts and the files are sent. Both calls yield. */
#pragma once

#include "base/json.h"

typedef struct WorkspaceUpload WorkspaceUpload;

/* Reads `folder`, and adds "workspace" to the body of a create request. `user` is to own the files, and is
 * NULL for the template's user. */
int workspace_prepare(const char *folder, const char *user, json_t *request, WorkspaceUpload **ret,
                      Error *err);

/* Does nothing if `upload` is NULL. After a failure the caller removes the sandbox. */
int workspace_send(WorkspaceUpload *upload, const char *sandbox, Error *err);

/* Yields. */
void workspace_upload_free(WorkspaceUpload *upload);
DEFINE_CLEANUP(WorkspaceUpload *, workspace_upload_free)
#define _workspace_upload_ _cleanup_(workspace_upload_freep)
