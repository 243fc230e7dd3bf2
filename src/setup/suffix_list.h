/* Installs the public suffix list, which says what domains are shared among strangers, and so may have no
 * wildcard rule. These calls block, and work in the home that is the working folder. */
#pragma once

#include "base/error.h"

bool suffix_list_is_installed(void);

/* Whether it is installed, and was fetched within the last week. */
bool suffix_list_is_fresh(void);

/* These return 1 if the home's list has changed. */
int suffix_list_download(Error *err);
int suffix_list_copy(const char *path, Error *err);
