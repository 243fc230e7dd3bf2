#include "test.h"

#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "protocol/audit_record.h"
#include "store/audit_log.h"
#include "store/sandboxes.h"

TEST(a_record_that_was_cut_spoils_no_other_and_none_chooses_its_seq) {
    enter_scratch_folder();
    assert_ok(mkdir(HOME_STATE, 0700));
    FOR_EACH_CASE(100) {
        _buf_ Buf kinds = {};
        assert_ok(audit_segments_remove("id"));
        _close_ int log = audit_log_open("id", NULL);
        any_text(&kinds, 0, 30, "www-");
        buf_append(&kinds, STR("w"));
        for (const char *kind = buf_cstr(&kinds); *kind; kind++) {
            off_t start = lseek(log, 0, SEEK_END);
            assert_ok(audit_append(
                log, "whole",
                json_pack("{si, so}", "seq", 0, "pad", json_sprintf("%*s", (int)any_below(9000), ""))));
            if (*kind == '-')
                assert_ok(ftruncate(
                    log, start + 2 + (off_t)any_below((size_t)(lseek(log, 0, SEEK_END) - start - 3))));
        }

        _cleanup_(audit_reader_close) AuditReader reader;
        assert_ok(audit_reader_open("id", &reader, NULL));
        for (size_t i = 0; i < buf_len(&kinds); i++) {
            json_auto_t *record = NULL;
            assert_int_equal(audit_reader_next(&reader, &record, NULL), 1);
            assert_string_equal(json_text(record, "kind"),
                                buf_str(&kinds).ptr[i] == 'w' ? "whole" : "damaged");
            assert_int_equal(json_integer_value(json_object_get(record, "seq")), i + 1);
        }
        assert_int_equal(audit_reader_next(&reader, NULL, NULL), 0);
    }
}

TEST(a_name_finds_its_newest_sandbox_and_only_in_its_tenant) {
    sqlite3 *database;
    json_auto_t *spec = json_object(), *found = NULL, *present = NULL;
    enter_scratch_folder();
    assert_ok(database_open("state.db", &database, NULL));
    assert_ok(store_add_sandbox(database, "one", "a", "it's", "removed", spec, NULL));
    assert_ok(store_add_sandbox(database, "two", "a", "it's", "running", spec, NULL));
    assert_ok(store_add_sandbox(database, "three", "b", "it's", "running", spec, NULL));
    database_close(database);

    assert_ok(database_open("state.db", &database, NULL));
    assert_ok(store_find_sandbox(database, "a", "it's", &found, NULL));
    assert_string_equal(json_text(found, "id"), "two");
    assert_fails(store_find_sandbox(database, "a", "three", &(json_t *){NULL}, NULL), -ENOENT);
    assert_int_equal(store_list_sandboxes(database, &(json_int_t){0}, &present, NULL), 1);
    assert_int_equal(json_array_size(present), 2);
    database_close(database);
}

TEST(the_pages_of_the_list_give_each_sandbox_once_and_oldest_first) {
    sqlite3 *database;
    json_auto_t *spec = json_object(), *page = NULL;
    enter_scratch_folder();
    assert_ok(database_open("state.db", &database, NULL));
    for (int i = 0; i < 400; i++) {
        _free_ char *id = xasprintf("%d", i);
        assert_ok(store_add_sandbox(database, id, "a", NULL, i % 2 ? "removed" : "running", spec, NULL));
    }

    long expected = 0;
    for (json_int_t cursor = 0; store_list_sandboxes(database, &cursor, &page, NULL) > 0;)
        for (size_t i = 0; i < json_array_size(page); i++, expected += 2)
            assert_int_equal(strtol(json_text(json_array_get(page, i), "id"), NULL, 10), expected);
    assert_int_equal(expected, 400);
    database_close(database);
}
