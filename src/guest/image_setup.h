/* Adapts any image to running as a sandbox, by adding to its files. */
#pragma once

#include "base/str.h"

/* Holds the PATH that a command was started with, for its login shells to restore. */
#define LOGIN_PATH_VARIABLE "AIRLOCK_LOGIN_PATH"

/* Where distributions keep their trusted certificates, with Debian's first. Ends with NULL. */
extern const char *const system_bundles[];

/* Makes the gateway its name server, keeps login shells from losing its PATH, and adds the gateway's CA to
 * the system's trust stores. With `search`, it adds the CA to those of certifi, conda and Java too, wherever
 * they are. It writes only what is missing. */
int image_setup(Str certificate, bool search);
