/* The templates that come with Airlock. `airlock setup` builds them on the host, and all tenants share them.
 *
 * Each is Debian with some packages, and then with templates/common/ and templates/NAME/ applied in turn:
 * `files/` is copied over the tree, and `customize` is run on the host with the tree as $1. */
#pragma once

#include <sys/types.h>

#include "base/str.h"

#define BASE_TEMPLATE "base"

typedef struct {
    const char *name;
    const char *suite;    /* Debian's name for the release */
    const char *packages; /* separated by commas */
    const char *settings; /* JSON, merged into the defaults; see template.h */
} StockTemplate;

/* Ends with an empty entry. */
extern const StockTemplate stock_templates[];

/* NULL if there is none of that name. */
const StockTemplate *stock_find(const char *name);

typedef struct {
    const char *path; /* below templates/ */
    mode_t mode;
    Str content;
} StockFile;

/* The files of templates/, which scripts/embed-templates compiles into the program. Ends with an empty entry.
 */
extern const StockFile stock_files[];

/* The content of one of those, which must exist. */
Str stock_file(const char *path);
