/* What the launcher does for the mover, which cannot read the operator's files. No request names a path.
 *
 *     settings                is answered with {"settings", "source"}, as in aws_settings.h, and a memfd with
 *                             the CA certificates to trust
 *     folder {"may_create"}   is answered with the folder that holds a folder store's objects */
#pragma once

#include "launcher/context.h"

/* Answers the one request on `fd`, if it comes from the mover's uid. Call it in a forked child: it blocks. */
void launcher_answer_mover(const Launcher *launcher, int fd);
