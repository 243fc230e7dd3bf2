/* The part of `airlock recover` that `airlock doctor` uses. */
#pragma once

#include "base/error.h"

/* For `doctor`: names the sandboxes that `airlock recover` would act on. The working folder must be the home.
 */
int check_records(Error *note);
