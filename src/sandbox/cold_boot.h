/* Cold boots. One never becomes a sandbox itself: it ends in a snapshot, so that every sandbox is a restore.
 */
#pragma once

#include "base/json.h"
#include "guest_client/call.h"
#include "store/folder.h"

typedef struct {
    const VmmDriver *driver;
    VmSize size;
    int image;
    const json_t *settings; /* a template's; NULL for a disk that is about to be built on */
} ColdBoot;

/* Boots the draft's PART_DISK, and adds its PART_MEMORY and PART_STATE. */
int cold_boot(const ColdBoot *boot, const Folder *draft, Error *err);

/* Makes the guest trust the gateway's CA. `flags` are those of REQ_TRUST. */
int install_gateway_ca(Channel *channel, uint64_t flags, Error *err);

/* Runs a command that does nothing, so that the next one finds in memory what every command needs. */
void rehearse_command(Channel *channel, json_t *env, const char *user);
