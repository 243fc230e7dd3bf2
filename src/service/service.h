/* The service: everything that a caller can ask of Airlock, whichever API the request came through.
 *
 * /v1, E2B, MCP and the console translate requests into the calls in this folder. Each call checks the
 * caller's role, finds only what that caller may see, applies the quotas, and does the work. Arguments and
 * results are ids, plain values and opaque handles, never pointers into the node, so the same interface can
 * be served from another machine.
 *
 * These rules hold for every header here:
 *  - A call that takes an Error may yield, unless it says otherwise. One that takes none does not.
 *  - `id` is a sandbox's id, or its name in the caller's tenant. A sandbox that the caller may not see gives
 *    the same -ENOENT as one that does not exist.
 *  - Arguments are borrowed. Results belong to the caller, who must not change the JSON nested inside them.
 *  - A handle must be closed before the service is. The functions that close one accept NULL.
 *
 * backend.h says how one interface serves both one machine and a fleet. This header has the life cycle of the
 * service itself, for the process that hosts it. */
#pragma once

#include "async/fiber.h"
#include "config/config.h"
#include "vmm/vmm.h"

typedef struct Service Service;

/* Opens the stored state. Needs no other host process. */
int service_open(const Config *config, const VmmDriver *driver, Service **ret, Error *err);

/* Called with the id of each API key that expires, or that another control server has removed, so that its
 * connections can be closed. Must not yield. */
typedef void (*KeyExpiredHook)(void *context, const char *key_id);

/* Adopts what an earlier server left running, and starts the background work. */
int service_start(Service *service, KeyExpiredHook key_expired, void *context, Error *err);

/* Running sandboxes are left running. service_close() yields. */
void service_stop(Service *service);
void service_close(Service *service);
bool service_is_stopping(const Service *service);

const Config *service_config(const Service *service);

/* Whether no guest is in memory and no operation is under way. */
bool service_is_idle(const Service *service);
bool service_has_suspended_sandboxes(const Service *service);

/* Yields until one of the three conditions above may have changed, or service_notify() is called. */
int service_wait(Service *service, usec_t deadline);
void service_notify(Service *service);

/* Whether saves are being moved from the home to the store. Nothing announces the end of that. */
bool service_is_moving_saves(const Service *service);

/* Returns a read-only memfd with the current TLS key and certificates of the API, in PEM. */
int service_open_tls_identity(Service *service, Error *err);
