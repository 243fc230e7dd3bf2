#include "store/audit_chain.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fiber.h"
#include "base/fs.h"
#include "base/home.h"
#include "store/audit_log.h"

enum {
    LINK_SIZE = 16,
    STEP_RECORDS = 1024,
    STEP_BYTES = 512 * KIB,
};

/* Returns 1 if the sandbox has been removed, after which its log may not grow. */
static int load_head(sqlite3 *database, const char *id, AuditHead *ret, Error *err) {
    json_auto_t *rows = NULL;
    TRY(database_query(database,
                       "SELECT audit_count, audit_length, audit_hash, removed FROM sandboxes WHERE id = ?",
                       json_pack("[s]", id), &rows, err));
    const json_t *row = json_array_get(rows, 0);
    *ret = (AuditHead){(uint64_t)json_integer_value(json_object_get(row, "audit_count")),
                       (uint64_t)json_integer_value(json_object_get(row, "audit_length"))};
    STR_COPY(ret->hash.hex, str_from(json_text(row, "audit_hash")));
    return !row || json_object_get(row, "removed");
}

static int open_links(const char *id, int flags) {
    _free_ char *path = xasprintf(HOME_AUDIT "/%s" AUDIT_CHAIN_SUFFIX, id);
    return open_at(AT_FDCWD, path, flags, 0600);
}

int audit_chain_extend(sqlite3 *database, const char *id, Error *err) {
    AuditHead from;
    if (TRY(load_head(database, id, &from, err)))
        return 0;
    _audit_reader_ AuditReader reader;
    _buf_ Buf links = {};
    TRY(audit_reader_open(id, &reader, err));
    AuditHead *head = &reader.head;
    *head = from;

    int more = 1;
    while (head->count - from.count < STEP_RECORDS && head->length - from.length < STEP_BYTES &&
           (more = TRY(audit_reader_take(&reader, &(Str){}, err))))
        buf_append(&links, (Str){head->hash.hex, LINK_SIZE});
    if (buf_len(&links) == 0)
        return 0;

    _close_ int fd = open_links(id, O_WRONLY | O_CREAT);
    if (fd >= 0 && lseek(fd, (off_t)(from.count * LINK_SIZE), SEEK_SET) >= 0)
        write_all(fd, buf_str(&links));
    TRY(database_query(
        database, "UPDATE sandboxes SET audit_count = ?, audit_length = ?, audit_hash = ? WHERE id = ?",
        json_pack("[I, I, s, s]", (json_int_t)head->count, (json_int_t)head->length, head->hash.hex, id),
        NULL, err));
    return more;
}

int audit_chain_catch_up(sqlite3 *database, const char *id, Error *err) {
    while (TRY(audit_chain_extend(database, id, err)))
        TRY(fiber_sleep(0));
    return 0;
}

static bool differs_from_link(int links, const AuditHead *head) {
    char link[LINK_SIZE];
    return pread(links, link, LINK_SIZE, (off_t)((head->count - 1) * LINK_SIZE)) == LINK_SIZE &&
           memcmp(link, head->hash.hex, LINK_SIZE) != 0;
}

/* Leaves `problem` empty if there is none. */
static int compare(const char *id, const AuditHead *sealed, bool is_final, Error *problem, Error *err) {
    _audit_reader_ AuditReader reader;
    _close_ int links = open_links(id, O_RDONLY);
    if (audit_reader_open(id, &reader, problem) < 0)
        return 0;

    uint64_t first_changed = 0;
    while (reader.head.count < sealed->count && TRY(audit_reader_take(&reader, &(Str){}, err))) {
        if (!first_changed && differs_from_link(links, &reader.head))
            first_changed = reader.head.count;
        TRY(fiber_share());
    }
    if (streq(reader.head.hash.hex, sealed->hash.hex)) {
        if (is_final && (uint64_t)lseek(reader.fd, 0, SEEK_END) > sealed->length)
            error_format(problem, "something has been added after record %" PRIu64 ", the last",
                         sealed->count - 1);
    } else if (first_changed) {
        error_format(problem, "record %" PRIu64 " has been edited or removed", first_changed - 1);
    } else if (reader.head.count < sealed->count) {
        error_format(problem, "it has been cut off at record %" PRIu64 " of %" PRIu64, reader.head.count,
                     sealed->count - 1);
    } else {
        error_format(problem, "some record has been edited");
    }
    return 0;
}

int audit_chain_verify(sqlite3 *database, const char *id, json_t **ret, Error *err) {
    AuditHead sealed;
    Error problem = {};
    audit_chain_extend(database, id, NULL);
    bool is_final = TRY(load_head(database, id, &sealed, err));
    TRY(compare(id, &sealed, is_final, &problem, err));
    *ret = json_pack("{sb, sI, ss, ss*}", "intact", !problem.message[0], "records",
                     (json_int_t)MAX(sealed.count, 1) - 1, "hash", sealed.hash.hex, "problem",
                     problem.message[0] ? problem.message : NULL);
    return 0;
}
