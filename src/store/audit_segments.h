/* The files of one audit log. A log is a single stream of bytes, split into segments:
 *
 *     audit/ID                      the newest segment; the gateway and the server append to it
 *     audit/ID.segments/START-END   finished segments, named by their offsets in the stream
 *     audit/ID.next                 the next segment, while the gateway is switching to it
 *     audit/ID.chain                see audit_chain.h
 *     audit/ID.index                see audit_index.h
 *
 * A gateway cannot open files, and it keeps running while the server restarts. So rotation takes three
 * steps, and a new server can continue after any of them: create ID.next, pass it to the gateway, and
 * rename both files once the gateway has confirmed. The name of a finished segment fixes its length, so a
 * gateway that kept the old descriptor cannot insert records into the middle of the log.
 *
 * These calls block and never yield. Calls that rename or create files must run on the event loop, so that
 * they cannot overlap the server's own appends. Calls that only read are safe on any thread. */
#pragma once

#include "store/folder.h"

#define AUDIT_SEGMENT_SIZE (64 * MIB) /* a log is rotated once its newest segment is larger */

#define AUDIT_CHAIN_SUFFIX ".chain"
#define AUDIT_INDEX_SUFFIX ".index"

/* Every file or folder of a log is named by the sandbox's id plus one of these suffixes. */
extern const char *const audit_suffixes[5];
Folder audit_path(const char *id, const char *suffix);

/* Makes `inotify` report each append to any log. The name in an event is the sandbox's id and a suffix. */
int audit_watch_all(int inotify);

typedef struct {
    uint64_t start, end; /* `end` is 0 for the newest */
} AuditSpan;

/* Opens the segment that holds `offset` for reading, or else the first one after it. Returns a descriptor. */
int audit_segment_open(const char *id, uint64_t offset, AuditSpan *ret);

/* These return an append-only descriptor, and create the file if it is missing. */
int audit_segment_open_newest(const char *id);
int audit_segment_open_next(const char *id);

bool audit_segment_has_next(const char *id);

/* Finishes the newest segment and makes ID.next the newest. All writers must have switched already. */
int audit_segment_advance(const char *id);

/* Whether any process still has the last finished segment open for writing. */
bool audit_segment_is_held(const char *id);

uint64_t audit_newest_length(const char *id);
uint64_t audit_total_length(const char *id);

/* Makes the log from `offset` on survive a power cut, including the folder entries that lead to it. */
int audit_segments_sync(const char *id, uint64_t offset);

/* Gives another home, at `root`, the log as it is now, up to `limit` bytes. With `is_final`, which says that
 * it will never change, all of its files are linked. A missing log is no error. Safe on any thread. */
int audit_segments_copy(const char *id, const char *root, uint64_t limit, bool is_final);

/* Deletes the whole log, including its chain file and its index. */
int audit_segments_remove(const char *id);
