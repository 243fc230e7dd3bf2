/* Booting a kernel on a disk, and taking a snapshot of the result.
 *
 * The VM that boots never becomes a sandbox, and has no network. Every sandbox is restored from a snapshot,
 * so there is only one way to start one. All of these yield. */
#pragma once

#include "base/json.h"
#include "guest_client/call.h"
#include "store/folder.h"

typedef struct {
    const VmmDriver *driver;
    VmSize size;
    int image;              /* borrowed */
    const json_t *settings; /* a template's; NULL for a disk that is about to be built on */
    bool is_stock;
} ColdBoot;

/* Boots the draft's PART_DISK, runs the template's start and ready commands if it has any, and adds
 * PART_MEMORY and PART_STATE to the draft. */
int cold_boot(const ColdBoot *boot, const Folder *draft, Error *err);

/* Makes the guest trust the gateway's CA. `search` is as for guest_trust_ca(). */
int install_gateway_ca(Channel *channel, bool search, Error *err);

/* Runs a command that does nothing, so that the next one finds in memory what every command needs. */
void warm_up_commands(Channel *channel, json_t *env, const char *user);
