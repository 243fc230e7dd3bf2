/* What a guest's memory depends on outside the guest: {"vmm", "vmm_version", "machine", "cpu",
 * "cpu_features", "host_kernel"}. Every snapshot and every save records the platform that it was made on. */
#pragma once

#include "base/json.h"
#include "vmm/vmm.h"

/* That a VMM would have if it were started now. */
int platform_get(const VmmDriver *driver, json_t **ret, Error *err);

/* ERR_INCOMPATIBLE if what was made on `then` cannot be restored on `now`. Another host kernel, or another
 * patch level of the VMM, is worth a try. */
int platform_check(const json_t *then, const json_t *now, Error *err);

/* As that, against the present one. */
int platform_check_now(const json_t *then, const VmmDriver *driver, Error *err);
