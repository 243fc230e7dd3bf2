#include "test.h"

#include <unistd.h>

#include "async/fiber.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "protocol/audit_record.h"
#include "store/audit_chain.h"
#include "store/audit_log.h"
#include "store/audit_retention.h"
#include "store/sandboxes.h"

static sqlite3 *database;

static void run_with_database(int (*test)(void *)) {
    enter_scratch_folder();
    assert_ok(mkdir(HOME_STATE, 0700));
    assert_ok(database_open(DATABASE_PATH, &database, NULL));
    assert_ok(fiber_main(test, NULL));
    database_close(database);
}

static void add_row(const char *id) {
    assert_ok(database_query(
        database, "INSERT INTO sandboxes (id, tenant, state, spec) VALUES (?, 'acme', 'running', '{}')",
        json_pack("[s]", id), NULL, NULL));
}

static void note_removal(const char *id, usec_t wall) {
    assert_ok(database_query(database, "UPDATE sandboxes SET state = 'removed', removed = ? WHERE id = ?",
                             json_pack("[I, s]", (json_int_t)wall, id), NULL, NULL));
}

static void append_number(const char *id, size_t number) {
    _close_ int fd = audit_log_open(id, NULL);
    assert_ok(audit_append(fd, "test", json_pack("{si}", "number", (int)number)));
}

static void append_torn(const char *id, Str bytes) {
    _close_ int fd = audit_log_open(id, NULL);
    assert_ok(write_all(fd, bytes));
}

static void advance(const char *id) {
    _close_ int next = audit_segment_open_next(id);
    assert_ok(next);
    assert_ok(audit_segment_advance(id));
}

static uint64_t seal(const char *id) {
    uint64_t size = 0;
    assert_int_equal(audit_chain_extend(database, id, &size, NULL), 0);
    return size;
}

/* Returns the number of sealed records. With no `problem`, the log must be intact. */
static size_t verify(const char *id, const char *problem) {
    json_auto_t *result = NULL;
    assert_ok(audit_chain_verify(database, id, &result, NULL));
    assert_string_equal(json_text(result, "problem"), problem ?: "");
    return (size_t)json_integer_value(json_object_get(result, "records"));
}

static void read_on(AuditReader *reader, size_t *next_number) {
    for (json_t *record; audit_reader_next(reader, &record, NULL) > 0; json_decref(record))
        if (!streq(json_text(record, "kind"), "damaged"))
            assert_int_equal(json_integer_value(json_object_get(record, "number")), (*next_number)++);
}

static void take_any_step(const char *id, size_t *written) {
    switch (any_below(6)) {
    case 0:
        append_torn(id, any_below(2) ? STR(AUDIT_SEPARATOR "{\"ti") : STR("\0\0\0\0"));
        break;
    case 1:
        advance(id);
        break;
    case 2:
        /* A server that dies between the two renames leaves this, and the next record repairs it. */
        advance(id);
        assert_ok(rename(audit_path(id, "").path, audit_path(id, ".next").path));
        append_number(id, (*written)++);
        break;
    default:
        append_number(id, (*written)++);
    }
}

static int write_follow_and_seal(void *unused) {
    FOR_EACH_CASE(20) {
        RandomHex id = random_hex(6);
        size_t written = 0, followed = 0, read = 0;
        uint64_t size = 0;
        add_row(id.text);
        append_number(id.text, written++);
        _audit_reader_ AuditReader follower;
        assert_ok(audit_reader_open(id.text, &follower, NULL));
        for (int step = 0; step < 30; step++) {
            take_any_step(id.text, &written);
            if (any_below(3) == 0)
                read_on(&follower, &followed);
            if (any_below(8) == 0) {
                size += seal(id.text);
                verify(id.text, NULL);
            }
        }
        append_number(id.text, written++);
        size += seal(id.text);

        _audit_reader_ AuditReader reader;
        assert_ok(audit_reader_open(id.text, &reader, NULL));
        read_on(&reader, &read);
        read_on(&follower, &followed);
        assert_int_equal(read, written);
        assert_int_equal(followed, written);
        assert_string_equal(follower.head.hash.hex, reader.head.hash.hex);
        assert_int_equal(verify(id.text, NULL), reader.head.count - 1);
        assert_int_equal(size, audit_total_length(id.text) + 16 * reader.head.count);
    }
    return 0;
}

TEST(an_audit_log_reads_follows_and_verifies_the_same_wherever_its_segments_end) {
    run_with_database(write_follow_and_seal);
}

static Folder first_segment(const char *id) {
    _strv_ Strv names = {};
    Folder folder = audit_path(id, ".segments");
    assert_ok(list_folder(AT_FDCWD, folder.path, &names));
    return folder_at("%s/%s", folder.path, names.items[0]);
}

static int lose_what_was_not_sealed(void *unused) {
    add_row("id");
    assert_int_equal(verify("id", NULL), 0); /* the file itself was lost */
    append_number("id", 0);
    seal("id");
    uint64_t sealed = audit_total_length("id");

    /* A segment's name lasted, but not all of its bytes. */
    append_number("id", 1);
    advance("id");
    assert_ok(truncate(first_segment("id").path, (off_t)sealed + 5));
    assert_int_equal(verify("id", NULL), 1);
    append_number("id", 2);
    seal("id");
    assert_int_equal(verify("id", NULL), 3);

    append_torn("id", STR(AUDIT_SEPARATOR "{\"ti"));
    seal("id");
    note_removal("id", 1);
    assert_int_equal(verify("id", NULL), 3);
    append_number("id", 3);
    verify("id", "something has been added after record 3, the last");
    return 0;
}

TEST(an_audit_log_that_lost_only_unsealed_bytes_is_intact) {
    run_with_database(lose_what_was_not_sealed);
}

static int meddle_with_a_finished_segment(void *unused) {
    add_row("id");
    append_number("id", 0);
    _close_ int kept = audit_log_open("id", NULL);
    advance("id");
    append_number("id", 1);

    /* A gateway that keeps its old descriptor is noticed, and adds nothing to the log with it. */
    assert_true(audit_segment_is_held("id"));
    assert_ok(audit_append(kept, "late", json_object()));
    fd_close(&kept);
    assert_false(audit_segment_is_held("id"));
    seal("id");
    assert_int_equal(verify("id", NULL), 2);

    _buf_ Buf text = {};
    Folder segment = first_segment("id");
    assert_ok(read_file(AT_FDCWD, segment.path, MIB, &text));
    *strstr(buf_cstr(&text), "test") = 'b';
    assert_ok(write_file(AT_FDCWD, segment.path, buf_str(&text), 0600));
    verify("id", "record 1 has been edited or removed");
    assert_ok(unlink(segment.path));
    verify("id", "record 0 has been edited or removed");
    return 0;
}

TEST(an_audit_logs_finished_segments_are_verified_too) {
    run_with_database(meddle_with_a_finished_segment);
}

static void seal_and_count(void *size) {
    while (audit_chain_extend(database, "id", size, NULL) > 0) {
    }
}

static int seal_side_by_side(void *unused) {
    uint64_t size = 0;
    FiberGroup sealers = {};
    add_row("id");
    append_number("id", 0);
    for (int i = 0; i < 4; i++)
        fiber_spawn(&sealers, seal_and_count, &size);
    assert_ok(fiber_group_wait_below(&sealers, 1, NEVER));
    assert_int_equal(verify("id", NULL), 1);
    assert_int_equal(size, audit_total_length("id") + 2 * 16);
    return 0;
}

TEST(an_audit_log_that_several_seal_at_once_counts_once) {
    run_with_database(seal_side_by_side);
}

static void count_deleted(void *sum, const char *tenant, uint64_t size) {
    assert_string_equal(tenant, "acme");
    *(uint64_t *)sum += size;
}

static int expire(void *unused) {
    static const char *const ids[] = {"has-folder", "old", "recent", "running", "rowless"};
    uint64_t deleted = 0, old = 0;
    FOR_EACH(id, ids) {
        if (!streq(*id, "rowless"))
            add_row(*id);
        append_number(*id, 0);
        advance(*id);
        uint64_t size = seal(*id);
        old += streq(*id, "old") ? size : 0;
    }
    assert_ok(make_folders(sandbox_folder("has-folder").path, 0700));
    note_removal("has-folder", 1);
    note_removal("old", 2);
    note_removal("recent", clock_wall() - HOUR);

    usec_t pause;
    assert_ok(audit_expire(database, &(AuditRetention){DAY, count_deleted, &deleted}, &pause, NULL));
    assert_in_range(pause, 22 * HOUR, 23 * HOUR);
    assert_int_equal(deleted, old);
    FOR_EACH(id, ids) {
        assert_int_equal(path_exists(audit_path(*id, "").path), !streq(*id, "old"));
        assert_int_equal(path_exists(audit_path(*id, ".segments").path), !streq(*id, "old"));
    }
    return 0;
}

TEST(an_audit_log_expires_only_after_a_recorded_removal_that_left_no_folder) {
    run_with_database(expire);
}
