/* What the launcher does for the vault, which has no network and cannot read the operator's files: it
 * reads secrets from files and commands, and fetches OAuth tokens.
 *
 * The vault names a file or a command only by an id. The path or the command line is in a file that only
 * root can write. Requests to a token endpoint run under a uid that owns nothing. */
#pragma once

#include "launcher/context.h"

/* Answers the one request on `fd`, if it comes from the vault's uid. Call it in a forked child: it blocks,
 * and may change the process's uid. */
void launcher_answer_vault(const Launcher *launcher, int fd);
