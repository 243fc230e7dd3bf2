/* The files of one audit log. A log is one stream of bytes, cut into segments:
 *
 *     audit/ID                      the newest, to which the gateway and the server append
 *     audit/ID.segments/START-END   the finished ones, named by their offsets in the stream
 *     audit/ID.next                 the one to come, while the gateway is changing over to it
 *     audit/ID.chain                see audit_chain.h
 *
 * A gateway cannot open a file, and it outlives the server. So a change of segment has three steps, and a new
 * server can carry on after any of them: make ID.next, hand it to the gateway, and rename both files once the
 * gateway has answered. A finished segment's name fixes its length, so a gateway that kept the old descriptor
 * cannot add to the middle of the log.
 *
 * These calls block. Those that change names are for the event loop, which keeps them apart from the server's
 * own appending; those that only read are safe beside them on any thread. */
#pragma once

#include "store/folder.h"

#define AUDIT_SEGMENT_SIZE (64 * MIB) /* past which the next one is due */

#define AUDIT_CHAIN_SUFFIX ".chain"

/* All the names that a log may have in HOME_AUDIT are its id and one of these. */
extern const char *const audit_suffixes[4];
Folder audit_path(const char *id, const char *suffix);

typedef struct {
    uint64_t start, end; /* `end` is 0 for the newest */
} AuditSpan;

/* Returns a descriptor for reading the segment that holds `offset`, or else the first one after it. */
int audit_segment_open(const char *id, uint64_t offset, AuditSpan *ret);

/* These two return a descriptor that can only append, and make the file if need be. */
int audit_segment_open_newest(const char *id);
int audit_segment_open_next(const char *id);

bool audit_segment_has_next(const char *id);

/* Finishes the newest, and puts the next in its place. Nobody may be appending to the former any more. */
int audit_segment_advance(const char *id);

/* Whether some process still has the last finished one open for writing. */
bool audit_segment_is_held(const char *id);

uint64_t audit_newest_length(const char *id);
uint64_t audit_total_length(const char *id);

/* Makes the bytes from `offset` on survive a power cut, with the names that lead to them. */
int audit_segments_sync(const char *id, uint64_t offset);

/* With its chain. */
int audit_segments_remove(const char *id);
