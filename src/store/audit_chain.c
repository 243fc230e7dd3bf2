#include "store/audit_chain.h"

#include <inttypes.h>
#include <unistd.h>

#include "async/fiber.h"
#include "base/fd.h"
#include "base/fs.h"
#include "store/audit_index.h"

/* A link is one record's entry in the chain file. A step is the most that one log is read before other
 * work gets the thread. */
enum {
    LINK_SIZE = 16, /* as in AUDIT_SEALED_SIZE */
    STEP_RECORDS = 64 * 1024,
    STEP_BYTES = 16 * MIB,
};

static uint64_t number_in(const json_t *row, const char *column) {
    return (uint64_t)json_integer_value(json_object_get(row, column));
}

/* Returns 1 if the sandbox has been removed, after which its log may not grow. */
static int load_head(sqlite3 *database, const char *id, AuditHead *ret, Error *err) {
    json_auto_t *rows = NULL;
    TRY(database_query(database,
                       "SELECT audit_count, audit_length, audit_hash, removed FROM sandboxes WHERE id = ?",
                       json_pack("[s]", id), &rows, err));
    const json_t *row = json_array_get(rows, 0);
    *ret = (AuditHead){number_in(row, "audit_count"), number_in(row, "audit_length")};
    STR_COPY(ret->hash.hex, str_from(json_text(row, "audit_hash")));
    return !row || json_object_get(row, "removed");
}

/* Returns 0 if the stored head is no longer `from`. */
static int store_head(sqlite3 *database, const char *id, const AuditHead *from, const AuditHead *to,
                      Error *err) {
    json_auto_t *rows = NULL;
    TRY(database_query(database,
                       "UPDATE sandboxes SET audit_count = ?, audit_length = ?, audit_hash = ? "
                       "WHERE id = ? AND audit_count = ? AND removed IS NULL RETURNING id",
                       json_pack("[I, I, s, s, I]", (json_int_t)to->count, (json_int_t)to->length,
                                 to->hash.hex, id, (json_int_t)from->count),
                       &rows, err));
    return json_array_size(rows) > 0;
}

static int open_links(const char *id, int flags) {
    return open_at(AT_FDCWD, audit_path(id, AUDIT_CHAIN_SUFFIX).path, flags, 0600);
}

static bool is_within_step(const AuditHead *from, const AuditHead *head) {
    return head->count - from->count < STEP_RECORDS && head->length - from->length < STEP_BYTES;
}

typedef struct {
    const char *id;
    AuditHead from, to;
    Error *err;
} SealJob;

/* Returns 1 if there may be more. */
static int hash_and_flush(void *argument) {
    SealJob *job = argument;
    _audit_reader_ AuditReader reader;
    _buf_ Buf links = {}, index = {};
    int r = audit_reader_open(job->id, &reader, job->err);
    if (r < 0)
        return r == -ENOENT ? 0 : r;

    int more = 1;
    reader.head = job->from;
    reader.head.length = MAX(reader.head.length, reader.span.start);
    while (is_within_step(&job->from, &reader.head) &&
           (more = TRY(audit_reader_take(&reader, &(Str){}, job->err)))) {
        buf_append(&links, (Str){reader.head.hash.hex, LINK_SIZE});
        audit_index_collect(&index, &reader.head);
        job->to = reader.head;
    }
    if (buf_len(&links) == 0)
        return 0;

    /* Flush after reading, so that the flush covers every byte that was read, including the separator that
     * ends a truncated record. */
    if ((r = audit_segments_sync(job->id, job->from.length)) < 0)
        return fail_code(job->err, r, "cannot flush the audit log of %s", job->id);
    _close_ int fd = open_links(job->id, O_WRONLY | O_CREAT);
    write_all_at(fd, buf_str(&links), job->from.count * LINK_SIZE);
    audit_index_store(job->id, job->from.count, buf_str(&index));
    return more;
}

int audit_chain_extend(sqlite3 *database, const char *id, uint64_t *size, Error *err) {
    SealJob job = {id, .err = err};
    if (TRY(load_head(database, id, &job.from, err)))
        return 0;
    int more = TRY(fiber_offload(hash_and_flush, &job));
    if (job.to.count == 0)
        return 0;
    if (TRY(store_head(database, id, &job.from, &job.to, err)) == 0)
        return 1;
    *size += job.to.length - job.from.length + (job.to.count - job.from.count) * LINK_SIZE;
    return more;
}

typedef struct {
    json_t *rows;
    Strv *ids;
} UnsealedSearch;

static int pick_unsealed(void *argument) {
    const UnsealedSearch *job = argument;
    size_t i;
    const json_t *row;
    json_array_foreach(job->rows, i, row) {
        const char *id = json_text(row, "id");
        TRY(offload_check());
        if (audit_total_length(id) > number_in(row, "audit_length") || audit_segment_has_next(id))
            STRV_ADD(job->ids, id);
    }
    return 0;
}

int audit_chain_list_unsealed(sqlite3 *database, Strv *out, Error *err) {
    json_auto_t *rows = NULL;
    TRY(database_query(database, "SELECT id, audit_length FROM sandboxes WHERE state != 'removed'", NULL,
                       &rows, err));
    return fiber_offload(pick_unsealed, &(UnsealedSearch){rows, out});
}

/* The links are never flushed, so a power cut may have left zeroes among them. */
static bool differs_from_link(int links, const AuditHead *head) {
    char link[LINK_SIZE];
    return pread(links, link, LINK_SIZE, (off_t)((head->count - 1) * LINK_SIZE)) == LINK_SIZE &&
           !memchr(link, 0, LINK_SIZE) && memcmp(link, head->hash.hex, LINK_SIZE) != 0;
}

typedef struct {
    AuditHead sealed;
    bool is_final;
    AuditReader *reader;
    int links;
    uint64_t first_changed;
    bool has_addition;
    Error *err;
} Verification;

/* Returns 1 if there is more to read. */
static int check_step(void *argument) {
    Verification *check = argument;
    const AuditHead *head = &check->reader->head, from = *head;
    while (head->count < check->sealed.count) {
        if (!is_within_step(&from, head))
            return 1;
        if (TRY(audit_reader_take(check->reader, &(Str){}, check->err)) == 0)
            return 0;
        if (!check->first_changed && differs_from_link(check->links, head))
            check->first_changed = head->count;
    }

    /* A truncated last line does not count as an addition, since readers of the log never see it. */
    AuditHead last = *head;
    check->has_addition = check->is_final && TRY(audit_reader_take(check->reader, &(Str){}, check->err));
    check->reader->head = last;
    return 0;
}

static void describe_problem(const Verification *check, Error *problem) {
    const AuditHead *sealed = &check->sealed, *head = &check->reader->head;
    if (streq(head->hash.hex, sealed->hash.hex)) {
        if (check->has_addition)
            error_format(problem, "something has been added after record %" PRIu64 ", the last",
                         sealed->count - 1);
    } else if (check->first_changed) {
        error_format(problem, "record %" PRIu64 " has been edited or removed", check->first_changed - 1);
    } else if (head->count < sealed->count) {
        error_format(problem, "it has been cut off at record %" PRIu64 " of %" PRIu64, head->count,
                     sealed->count - 1);
    } else {
        error_format(problem, "some record has been edited");
    }
}

int audit_chain_verify(sqlite3 *database, const char *id, json_t **ret, Error *err) {
    _audit_reader_ AuditReader reader = {.fd = -1};
    _close_ int links = open_links(id, O_RDONLY);
    Verification check = {.reader = &reader, .links = links, .err = err};
    Error problem = {};
    check.is_final = TRY(load_head(database, id, &check.sealed, err));

    int r = audit_reader_open(id, &reader, &problem);
    if (r == -ENOENT && check.sealed.count == 0)
        problem = (Error){}; /* a power cut took it before anything was sealed */
    if (r == 0) {
        while (TRY(fiber_offload(check_step, &check)))
            TRY(fiber_maybe_yield());
        describe_problem(&check, &problem);
    }
    *ret = json_pack("{sb, sI, ss, ss*}", "intact", !problem.message[0], "records",
                     (json_int_t)MAX(check.sealed.count, 1) - 1, "hash", check.sealed.hash.hex, "problem",
                     problem.message[0] ? problem.message : NULL);
    return 0;
}
