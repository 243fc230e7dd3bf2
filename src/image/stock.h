/* The templates that come with Airlock. `setup` builds them on the host, and they are common to all tenants.
 *
 * Each is Debian with some packages, and then with templates/common/ and templates/NAME/ applied in turn:
 * `files/` is copied over the tree, and `customize` is run on the host with the tree as $1. */
#pragma once

#include <sys/types.h>

#include "base/str.h"

#define BASE_TEMPLATE "base"

typedef struct {
    const char *name;
    const char *packages; /* separated by commas */
    const char *settings; /* JSON, laid over those that all share; see template.h */
} StockTemplate;

/* Ends with an empty entry. */
extern const StockTemplate stock_templates[];

const StockTemplate *stock_find(const char *name);

typedef struct {
    const char *path; /* below templates/ */
    mode_t mode;
    Str content;
} StockFile;

/* Written by scripts/embed-templates. Ends with an empty entry. */
extern const StockFile stock_files[];
