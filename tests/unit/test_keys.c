#include "test.h"

#include "base/alloc.h"
#include "store/api_keys.h"

DEFINE_CLEANUP(sqlite3 *, database_close)

static sqlite3 *new_database(void) {
    sqlite3 *database;
    enter_scratch_folder();
    assert_ok(database_open("state.db", &database, NULL));
    return database;
}

static int add(sqlite3 *database, usec_t ttl, const json_t *maker, json_t **row) {
    static unsigned count;
    _buf_ Buf secret = {};
    _free_ char *name = xasprintf("key-%u", count++);
    return store_add_key(database, &(KeyRequest){"acme", name, "admin", NULL, ttl, maker}, &secret, row,
                         NULL);
}

TEST(an_expired_key_is_not_found_even_before_it_is_deleted) {
    _cleanup_(database_closep) sqlite3 *database = new_database();
    json_auto_t *lasting = NULL, *later = NULL, *expired = NULL, *listed = NULL, *to_remove = NULL;
    _buf_ Buf secret = {};
    usec_t next;
    assert_ok(add(database, 0, NULL, &lasting));
    assert_ok(store_next_key_expiry(database, &next, NULL));
    assert_int_equal(next, NEVER);

    json_auto_t *maker = json_pack("{ss, ss}", "id", "gone", "expires", "2020-02-29T23:59:59.012Z");
    assert_ok(add(database, HOUR, NULL, &later));
    assert_ok(store_add_key(database, &(KeyRequest){"acme", "old", "agent", .maker = maker}, &secret,
                            &expired, NULL));
    assert_true(key_has_expired(expired) && !key_has_expired(later) && !key_has_expired(lasting));
    assert_fails(store_find_key(database, buf_str(&secret), &(json_t *){NULL}, NULL), -ENOENT);
    assert_false(store_has_key(database, json_text(expired, "id")));
    assert_ok(store_list_keys(database, NULL, &listed, NULL));
    assert_int_equal(json_array_size(listed), 2);

    assert_ok(store_next_key_expiry(database, &next, NULL));
    assert_string_equal(timestamp_of(next).text, "2020-02-29T23:59:59.012Z");
    assert_ok(store_list_expired_keys(database, next, &to_remove, NULL));
    assert_int_equal(json_array_size(to_remove), 1);
    assert_ok(store_remove_expired_keys(database, next, NULL));
    assert_ok(store_next_key_expiry(database, &next, NULL));
    assert_string_equal(timestamp_of(next).text, json_text(later, "expires"));
    assert_true(store_has_key(database, json_text(lasting, "id")));
}

TEST(a_damaged_row_is_refused_and_affects_no_other_key) {
    static const char *const damages[] = {"policy = '{\"allo'", "policy = '[]'",
                                          "policy = x'7b7d'",   "expires = 'soon'",
                                          "expires = '1'",      "expires = '2021-13-01T00:00:00.000Z'",
                                          "expires = x'00'",    "makers = x'ff'",
                                          "name = x'ff'",       "role = CAST(x'ff' AS TEXT)"};
    _cleanup_(database_closep) sqlite3 *database = new_database();
    json_auto_t *sound = NULL;
    assert_ok(add(database, HOUR, NULL, &sound));
    FOR_EACH(damage, damages) {
        json_auto_t *key = NULL, *listed = NULL, *removed = NULL;
        _buf_ Buf secret = {};
        _free_ char *sql = xasprintf("UPDATE keys SET %s WHERE name = 'damaged'", *damage);
        usec_t next;
        assert_ok(store_add_key(database, &(KeyRequest){"acme", "damaged", "agent"}, &secret, &key, NULL));
        assert_ok(database_query(database, sql, NULL, NULL, NULL));
        assert_fails(store_find_key(database, buf_str(&secret), &(json_t *){NULL}, NULL),
                     ERR_UNAUTHENTICATED);
        assert_false(store_has_key(database, json_text(key, "id")));
        assert_true(store_has_key(database, json_text(sound, "id")));

        assert_ok(store_next_key_expiry(database, &next, NULL));
        assert_string_equal(timestamp_of(next).text, json_text(sound, "expires"));
        assert_ok(store_remove_expired_keys(database, clock_wall(), NULL));

        assert_ok(store_list_keys(database, "acme", &listed, NULL));
        assert_int_equal(json_array_size(listed), 2);
        const json_t *shown = json_array_get(listed, json_equal(json_array_get(listed, 0), sound));
        assert_true(json_is_true(json_object_get(shown, "damaged")));
        assert_ok(store_remove_key(database, "acme", json_text(shown, "name"), &removed, NULL));
        assert_string_equal(json_text(removed, "id"), json_text(key, "id"));
    }
}

TEST(a_key_knows_all_its_makers_up_to_a_limit) {
    _cleanup_(database_closep) sqlite3 *database = new_database();
    json_auto_t *keys = json_array();
    json_t *last = NULL;
    while (add(database, 0, last, &last) == 0)
        json_array_append_new(keys, last);
    assert_fails(add(database, 0, last, &last), ERR_LIMIT_REACHED);
    assert_int_equal(json_array_size(keys), 101);
    FOR_EACH_CASE(500) {
        size_t one = any_below(101), other = any_below(101);
        assert_int_equal(
            key_descends_from(json_array_get(keys, one), json_text(json_array_get(keys, other), "id")),
            other <= one);
    }
}
