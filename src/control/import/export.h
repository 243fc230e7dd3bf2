/* Has the home's own processes write protocol/home_export.h, so that root opens none of their saves and logs.
 */
#pragma once

#include "base/error.h"
#include "base/str.h"

/* Lends them the home's `lock`, and maps the records. Yields. */
int export_make(int lock, Str *ret, Error *err);

/* Deletes the file too. */
void export_close(Str *records);
