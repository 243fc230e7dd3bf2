/* Committing the volumes that a sandbox writes to. It takes three steps, so that they fit around the pause of
 * a capture, and each does nothing for a sandbox that has no such volume. They are only for the owner and its
 * operations, and all of them yield.
 *
 * A volume is committed before the save that it goes with. After a crash between the two, the guest carries
 * on with its own copy, and the volume has merely been committed early. */
#pragma once

#include "sandbox/sandbox.h"
#include "store/ranges.h"

typedef struct {
    Call freeze;  /* open while the guest holds back writes */
    Ranges freed; /* what its filesystem does not use */
    Folder snapshot;
} VolumeCapture;

/* Starts zeroed, and must not move. It has an item for each of the spec's volumes. */
typedef struct {
    VolumeCapture of[MAX_MOUNTS];
} VolumeCommit;

void volume_commit_free(VolumeCommit *commit);
#define _volume_commit_ _cleanup_(volume_commit_free)

/* Asks a guest that is running to flush and freeze them. If it does not, they are committed as a power cut
 * would leave them, which their journals allow for. */
int volume_commit_begin(Sandbox *sandbox, VolumeCommit *commit);

/* Clones them. The guest must be frozen or gone. */
int volume_commit_take(Sandbox *sandbox, VolumeCommit *commit, Error *err);

/* Stores the clones, and makes them the committed states. The guest may be running again. */
int volume_commit_finish(Sandbox *sandbox, VolumeCommit *commit, Error *err);

/* For a guest that has stayed frozen since: notes in the manifest of its save which committed state is in
 * which drive, so that volumes_prepare() can put it back. */
void volume_commit_note(const Sandbox *sandbox, json_t *manifest);

/* The steps for a sandbox that is being removed. Ask the first before its state changes. The second cuts the
 * guest off from the network, and has it flush. The third commits, once the VMM is gone. Either of those two
 * can be repeated after a failure. */
bool volumes_need_last_flush(const Sandbox *sandbox);
int volumes_flush_for_removal(Sandbox *sandbox, Error *err);
int volumes_commit_for_removal(Sandbox *sandbox, Error *err);

/* Writes a snapshot of the volume to the draft's PART_SAVE. `save` is as for save_write(), with no manifest.
 */
int volume_save(const Config *config, const Volume *volume, const Folder *snapshot, const Folder *draft,
                Save *save, Error *err);
