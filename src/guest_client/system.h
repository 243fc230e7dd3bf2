/* Requests about the guest as a whole: its identity, the CA that it trusts, its disk and its load. Every
 * function yields. */
#pragma once

#include "guest_client/call.h"

typedef struct {
    const char *hostname;
    const char *workdir; /* empty for each user's home */
    uint64_t flags;      /* FLAG_NEW_GATEWAY, FLAG_DISOWN */
} GuestIdentity;

/* Also sets the guest's clock and reseeds its random numbers, so it must be the first request after every
 * boot, resume and fork. `kernel` gets the release that the guest claims to run, cut to fit. */
int guest_set_identity(Channel *channel, const GuestIdentity *identity, char *kernel, size_t kernel_size,
                       Error *err);

/* Adds the gateway's CA certificate to the system's trust store. With `search`, also to the stores that
 * programs such as Java keep for themselves. */
int guest_trust_ca(Channel *channel, const char *pem, bool search, usec_t timeout, Error *err);

/* Flushes the guest's filesystems to its disk. */
int guest_sync(Channel *channel, usec_t timeout, Error *err);

/* Calls `visit` with the byte ranges that are free on a volume's `drive`, or with -1 on the writable disk, in
 * order. `held` is how much of that disk the host holds; the guest lists nothing if it uses nearly as much.
 */
int guest_list_free_ranges(Channel *channel, int drive, uint64_t held, usec_t timeout,
                           void (*visit)(void *context, uint64_t start, uint64_t end), void *context,
                           Error *err);

/* For how long no command has run. `ret` may be NULL, and is left alone on failure. */
int guest_idle_time(Channel *channel, usec_t timeout, usec_t *ret, Error *err);

/* The guest's own measurement of its load at one moment. */
typedef struct {
    usec_t time;                   /* on its wall clock */
    uint64_t values[SAMPLE_ITEMS]; /* by SampleItem; each at most INT64_MAX */
} GuestSample;

/* Makes the guest start taking samples, which otherwise begins with the first request for them. It waits at
 * most a second, and ignores failure. */
void guest_start_sampling(Channel *channel);

/* Calls `visit` for up to GUEST_MAX_SAMPLES, oldest first. */
int guest_list_samples(Channel *channel, void (*visit)(void *context, const GuestSample *sample),
                       void *context, Error *err);
