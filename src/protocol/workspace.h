/* Where a workspace is in a guest. The CLI lays it out, and the server's routes read it.
 *
 * A sandbox's description has the rest, as "workspace":
 *
 *   base     the id of a git tree that holds the files as they were sent, byte for byte
 *   head     the commit that was checked out, if there was one
 *   source   the folder that it came from
 *   origin   a digest by which the CLI knows that folder again
 *   user     who owns the files, if not the template's user */
#pragma once

#define WORKSPACE_PATH "/workspace"

/* A git directory with the objects of the base. It is outside the checkout, so a task may do as it likes with
 * its own ".git". */
#define WORKSPACE_STORE "/var/lib/airlock-workspace"
