/* A platform is everything outside a guest that its memory depends on. Every save records the platform
 * that it was made on, and a restore first checks that record against the present host. It is a JSON
 * object of strings:
 *
 *     vmm, vmm_version     the VMM
 *     machine              the revision of the set of devices that Airlock gives a guest
 *     cpu, cpu_vendor      the host's processor
 *     cpu_features         a digest of the host's flags in /proc/cpuinfo
 *     host_kernel          the host's Linux release
 *     boot_arguments       the guest kernel's command line
 *     guest_cpu_features   under KVM, the features that the guest saw when it booted
 *     cpu_template         a digest of the CPU template that it booted with, if any
 *     volume_drives        the number of drives for volumes that it booted with
 *
 * The name of a template's snapshot is derived from the whole platform, so any change rebuilds the
 * snapshot. Release 0.1.0 recorded neither cpu_vendor nor the last four.
 *
 * The calls that take a driver yield. The caller owns the platforms that it is given. */
#pragma once

#include "base/json.h"
#include "vmm/vmm.h"

/* The platform of a guest that is booted now. */
int platform_get(const VmmDriver *driver, json_t **ret, Error *err);

/* The platform of a guest that is restored now, from memory that was saved on `origin`. Such a guest keeps
 * the processor features, the boot arguments and the drives that it had. If `origin` is NULL, this is
 * platform_get(). */
int platform_get_restored(const VmmDriver *driver, const json_t *origin, json_t **ret, Error *err);

bool platform_has_volume_drives(const json_t *platform);

/* Fails with ERR_INCOMPATIBLE if memory that was saved on `then` cannot be restored on the host that `now`
 * describes. Another host kernel, or another patch level of the VMM, is accepted. So is another processor
 * model of the same vendor, if `then` lists the guest's features and KVM offers them all here. */
int platform_check(const json_t *then, const json_t *now, Error *err);

/* The same for another host, on which KVM offers those features. */
int platform_check_elsewhere(const json_t *then, const json_t *now, const char *offered, Error *err);

/* The same, against the present host. */
int platform_check_now(const json_t *then, const VmmDriver *driver, Error *err);

/* A stricter test: whether the VMM, the processor, its template and the host's kernel are all unchanged. */
bool platform_is_same(const json_t *then, const json_t *now);
