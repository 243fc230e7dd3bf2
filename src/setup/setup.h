/* Prepares a home: Firecracker, the guest kernel, a stock template and its snapshot, the package groups and
 * the public suffix list. Each step works in a scratch folder and ends with one rename, so it has either been
 * done or not, and running setup again is always safe. */
#pragma once

#include "base/error.h"
#include "image/stock.h"

/* All borrowed. Paths are absolute, as setup moves into the home. */
typedef struct {
    const StockTemplate *template;
    bool rebuilds; /* the template and the suffix list, even if they are current */
    const char *firecracker_folder, *firecracker_url, *firecracker_sha256;
    const char *suffix_list; /* a file to use in place of Debian's */

    /* Has the server boot the template. Returns 1 if that made a new snapshot. */
    int (*take_snapshot)(const char *template, Error *err);
} SetupOptions;

/* As root. Makes the home the working folder, waits for any other setup of it, and logs its progress. Blocks.
 */
int setup_run(const SetupOptions *options, Error *err);
