/* A mover for each of the two stores. A mover serves one store, and finds its sockets from its working
 * folder, so each is a process with a folder of its own. */
#pragma once

#include "config/config.h"
#include "store/folder.h"

/* Zero is one that has not been started. */
typedef struct {
    const char *location;
    Folder folder;
    pid_t pid, helper;
} Mover;

/* `config` is parsed from `text`, the config.yaml of `home`, and is borrowed. It forks, so call it before any
 * fiber runs. */
int mover_start(Mover *mover, const char *name, const char *home, Str text, const Config *config, Error *err);
void mover_stop(Mover *mover);

/* The rest yield. */

/* Returns the descriptor of a file with just those bytes, or -ENODATA if the store lacks them. */
int mover_read(const Mover *mover, const char *name, uint64_t offset, uint64_t length, Error *err);

/* Borrows `file`. */
int mover_write(const Mover *mover, const char *name, int file, Error *err);

/* Fails unless the store answers, and accepts the credentials. */
int mover_check(const Mover *mover, Error *err);
