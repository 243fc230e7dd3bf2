/* `airlock cp`, and the options --copy and --out. The tar stream is made or read here, never in the server,
 * and the filters in copy/ decide what may pass. Every call that copies yields. */
#pragma once

#include "cli/common/args.h"

/* With `merge` a folder becomes the destination itself. Without, it goes inside one that exists, as with cp.
 */
typedef struct {
    const char *sandbox, *user;
    const char *guest_path, *host_path;
    bool merge;
} Copy;

int copy_in(const Copy *copy, Error *err);
int copy_out(const Copy *copy, Error *err);

/* Checks each FROM:TO of --copy and --out before a sandbox is made for them. */
int copy_options_check(const Args *args, Error *err);
int copy_options_in(const Args *args, const char *sandbox, Error *err);
int copy_options_out(const Args *args, const char *sandbox, Error *err);
