/* The processor that Firecracker's guests get on this host: what KVM offers, less what the operator's CPU
 * template hides.
 *
 * Only root can ask KVM or read the template's file. So the launcher describes the processor once, when it
 * starts, and passes the description to the server. Under QEMU the description is empty. */
#pragma once

#include "vmm/driver.h"
#include "vmm/kvm.h"

typedef struct {
    const char *host_features;  /* all that KVM offers, as cpu_features_list() writes them */
    const char *guest_features; /* those that a guest booted now sees */
    json_t *template;           /* or NULL */
    uint64_t max_memory;        /* that a guest can address */
} GuestCpu;

/* For root: appends the description to `out`. `template_path` may be NULL. It blocks. */
int guest_cpu_describe(const VmmDriver *driver, const char *template_path, Buf *out, Error *err);

/* The same, from given facts. `template` may be NULL. */
int guest_cpu_describe_host(const KvmHost *host, json_t *template, Buf *out, Error *err);

/* For the server: takes in that description. */
int guest_cpu_set(Str description, Error *err);

/* Valid until the next guest_cpu_set(). */
GuestCpu guest_cpu_get(void);
