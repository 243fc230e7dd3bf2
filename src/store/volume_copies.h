/* The files through which a sandbox uses its volumes, in its folder on the work filesystem:
 *
 *     drives/N            the file behind the guest's Nth drive for volumes; empty while that has none
 *     volumes/NAME/disk   the sandbox's own copy of a volume
 *     volumes/NAME/last/  the snapshot that the copy was made from, or was last committed as
 *
 * A copy is in a drive exactly while both names are links to one file. So nothing else records which volume
 * is where, and a writer's copy outlives the VMM and its drives. All calls but the first four yield. */
#pragma once

#include "crypto/primitives.h"
#include "store/folder.h"

/* These take the sandbox's work folder. */
Folder volume_copy_folder(const Folder *work, const char *name);
Folder volume_last_folder(const Folder *copy);

/* The drive that the copy is in, or -ENOENT. */
int volume_copy_find_drive(const Folder *work, const Folder *copy);

/* The digest of the save that its last snapshot was stored as. It is empty if there is none. */
Sha256 volume_copy_state(const Folder *copy);

/* Replaces the drive's file, for a VMM that is about to start, and opens it. The file is the copy's, or if
 * `copy` is NULL a new one with `size` bytes of zeroes. */
int volume_drive_new(const Folder *work, unsigned drive, const Folder *copy, uint64_t size, Error *err);

/* Makes the copy from its last snapshot. A crash leaves all of it, or none. */
int volume_copy_make(const Folder *copy, Error *err);

/* Moves the copy into a drive of a VMM that is running, and has not been told of any size for that drive. */
int volume_copy_move_to_drive(const Folder *work, const Folder *copy, unsigned drive, Error *err);

/* Whether the copy is known to have just what its last snapshot has. */
bool volume_copy_is_unchanged(const Folder *copy);
