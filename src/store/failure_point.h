/* Named places at which a test can crash the server, to check what the next one makes of what is left.
 *
 * A test arms a point by creating the file state/crash-at-NAME in the home. The server deletes the file when
 * it gets there, so a point fires once. Only the test build has them: elsewhere they compile to nothing.
 * tests/system/test_failure_points.py must list each name. */
#pragma once

#ifdef AIRLOCK_FAILURE_POINTS

#include <signal.h>
#include <unistd.h>

#include "base/home.h"

#define FAILURE_POINT(name) (unlink(HOME_STATE "/crash-at-" name) == 0 ? (void)raise(SIGKILL) : (void)0)

#else

#define FAILURE_POINT(name) ((void)0)

#endif
