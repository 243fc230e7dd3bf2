#include "store/audit_index.h"

#include <unistd.h>

#include "base/fd.h"
#include "base/fs.h"

enum {
    INTERVAL = 256
};

/* The nth, from 1, is for the first n * INTERVAL records. */
typedef struct {
    uint64_t length;
    usec_t time; /* none of those records is later, even if the clock has been set back */
    char hash[2 * SHA256_SIZE];
} Entry;

static int open_index(const char *id, int flags) {
    return open_at(AT_FDCWD, audit_path(id, AUDIT_INDEX_SUFFIX).path, flags, 0600);
}

/* The file is never flushed, so a power cut may have left zeroes at either end of an entry. */
static bool read_entry(int index, uint64_t number, Entry *ret) {
    return number > 0 &&
           pread(index, ret, sizeof(*ret), (off_t)((number - 1) * sizeof(*ret))) == sizeof(*ret) &&
           ret->length > 0 && ret->hash[sizeof(ret->hash) - 1];
}

void audit_index_collect(Buf *out, const AuditHead *head) {
    if (head->count % INTERVAL != 0)
        return;
    Entry entry = {head->length};
    memcpy(entry.hash, head->hash.hex, sizeof(entry.hash));
    buf_append(out, (Str){(const char *)&entry, sizeof(entry)});
}

void audit_index_store(const char *id, uint64_t count, Str collected) {
    if (collected.len == 0)
        return;
    _close_ int index = open_index(id, O_RDWR | O_CREAT);
    _buf_ Buf entries = {};
    Entry entry;
    usec_t time = MAX(clock_wall(), read_entry(index, count / INTERVAL, &entry) ? entry.time : 0);
    for (; collected.len > 0; collected = str_skip(collected, sizeof(entry))) {
        memcpy(&entry, collected.ptr, sizeof(entry));
        entry.time = time;
        buf_append(&entries, (Str){(const char *)&entry, sizeof(entry)});
    }
    write_all_at(index, buf_str(&entries), count / INTERVAL * sizeof(entry));
}

/* The last entry, up to `number`, that is whole and older than `time`. Each that it passes over stands for
 * records that will be read anyway. */
static AuditHead search_back(int index, uint64_t number, usec_t time) {
    for (Entry entry; number > 0; number--) {
        if (read_entry(index, number, &entry) && entry.time < time) {
            AuditHead head = {number * INTERVAL, entry.length};
            memcpy(head.hash.hex, entry.hash, sizeof(entry.hash));
            return head;
        }
    }
    return (AuditHead){};
}

bool audit_index_find(const char *id, AuditStart start, AuditHead *ret) {
    _close_ int index = open_index(id, O_RDONLY);
    uint64_t n_entries = (uint64_t)MAX(lseek(index, 0, SEEK_END), 0) / sizeof(Entry),
             count = n_entries * INTERVAL;
    AuditHead after = search_back(index, MIN(start.after, count) / INTERVAL, NEVER),
              since = search_back(index, start.since ? n_entries : 0, start.since),
              tail = search_back(index, start.tail ? (count - MIN(start.tail, count)) / INTERVAL : 0, NEVER);
    bool is_tail = tail.count > MAX(after.count, since.count);
    *ret = is_tail ? tail : after.count > since.count ? after : since;
    return is_tail;
}
