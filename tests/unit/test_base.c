#include "test.h"

#include <unistd.h>

#include "async/rate_limit.h"
#include "async/subprocess.h"
#include "async/tls.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/json.h"
#include "base/units.h"
#include "crypto/primitives.h"
#include "guest/output.h"

TEST(sizes_and_durations_mean_what_people_mean) {
    static const struct {
        const char *text;
        uint64_t value;
    } sizes[] = {{"512M", 512 * MIB}, {"1.5GiB", 1536 * MIB}, {"20MB", 20000000}, {"2 g", 2 * GIB}, {"7", 7}},
      durations[] = {{"500ms", 500 * MSEC},
                     {"30", 30 * SEC},
                     {"1.5m", 90 * SEC},
                     {"2h", 2 * HOUR},
                     {"1h30m", 90 * MINUTE},
                     {"90min", 90 * MINUTE},
                     {"1 hour 30 minutes", 90 * MINUTE},
                     {"2H", 2 * HOUR},
                     {"2w", 14 * DAY}};
    static const char *const bad[] = {"",   "M", "-1", "1.", ".5", "1.2.3", "1x", "99999999999999999999",
                                      "1e3"};
    uint64_t value;
    FOR_EACH(size, sizes) {
        assert_ok(parse_size(str_from(size->text), &value, NULL));
        assert_int_equal(value, size->value);
    }
    FOR_EACH(duration, durations) {
        assert_ok(parse_duration(str_from(duration->text), &value, NULL));
        assert_int_equal(value, duration->value);
    }
    FOR_EACH(text, bad) {
        assert_fails(parse_size(str_from(*text), &value, NULL), -EINVAL);
        assert_fails(parse_duration(str_from(*text), &value, NULL), -EINVAL);
    }
}

TEST(a_duration_that_deletes_things_needs_an_unambiguous_unit) {
    usec_t value;
    Error err;
    assert_fails(parse_lifetime(STR("90"), &value, &err), -EINVAL);
    assert_mentions(err, "has no unit; write 90s, 90min, 90h or 90d");
    assert_fails(parse_retention(STR("90"), &value, NULL), -EINVAL);
    assert_fails(parse_lifetime(STR("6M"), &value, &err), -EINVAL);
    assert_mentions(err, "minutes or months");
    assert_fails(parse_retention(STR("6m"), &value, &err), -EINVAL);
    assert_mentions(err, "minutes or months");
    assert_fails(parse_retention(STR("6 months"), &value, NULL), -EINVAL);
    assert_fails(parse_duration(STR("1h30"), &value, NULL), -EINVAL);

    assert_ok(parse_lifetime(STR("0"), &value, NULL));
    assert_int_equal(value, 0);
    assert_ok(parse_lifetime(STR("6m"), &value, NULL));
    assert_int_equal(value, 6 * MINUTE);
    assert_ok(parse_retention(STR("1h30m"), &value, NULL));
    assert_int_equal(value, 90 * MINUTE);
}

TEST(any_duration_of_several_units_is_their_sum) {
    static const struct {
        const char *name;
        usec_t length;
    } units[] = {{"w", 7 * DAY}, {"d", DAY}, {" hours", HOUR}, {"min", MINUTE}, {"s", SEC}, {"ms", MSEC}};
    FOR_EACH_CASE(500) {
        _buf_ Buf text = {};
        usec_t sum = 0, value;
        for (size_t i = any_below(COUNT(units)); i < COUNT(units); i += 1 + any_below(3)) {
            size_t count = any_below(1000);
            buf_printf(&text, "%zu%s%s", count, units[i].name, any_below(2) ? " " : "");
            sum += count * units[i].length;
        }
        assert_ok(parse_retention(buf_str(&text), &value, NULL));
        assert_int_equal(value, sum);
    }
}

TEST(any_whole_size_is_read_exactly) {
    FOR_EACH_CASE(500) {
        _buf_ Buf text = {};
        size_t count = any_below(1000000), power = any_below(4);
        uint64_t value;
        buf_printf(&text, "%zu%c%s", count, "KMGT"[power], any_below(2) ? "iB" : "");
        assert_ok(parse_size(buf_str(&text), &value, NULL));
        assert_int_equal(value, (uint64_t)count << 10 * (power + 1));
    }
}

TEST(base64_gives_back_any_bytes) {
    FOR_EACH_CASE(500) {
        _buf_ Buf bytes = {}, text = {}, decoded = {};
        any_text(&bytes, 0, 100, NULL);
        base64_encode(&text, buf_str(&bytes));
        assert_ok(base64_decode(&decoded, buf_str(&text)));
        assert_true(str_equal(buf_str(&bytes), buf_str(&decoded)));
    }
    _buf_ Buf out = {};
    assert_fails(base64_decode(&out, STR("YQ=")), -EINVAL);
    assert_fails(base64_decode(&out, STR("Y===")), -EINVAL);
}

TEST(any_bytes_can_be_made_safe_text) {
    FOR_EACH_CASE(2000) {
        _buf_ Buf bytes = {};
        any_text(&bytes, 0, 8, any_below(2) ? NULL : "a\xc3\xa9\xe2\x82\xac\xed\xa0\x80\xf0\x9f\x1b");
        json_auto_t *safe = json_sanitized(buf_str(&bytes));
        json_auto_t *as_is = json_stringn(buf_str(&bytes).ptr, buf_len(&bytes));
        assert_non_null(safe);
        assert_false(str_has_control(str_from(json_string_value(safe))));
        assert_int_equal(str_is_utf8(buf_str(&bytes)), as_is != NULL);
    }
    char text[] = "caf\xc3\xa9 \xc2\x9b\x1b[0m";
    text_sanitize(text);
    assert_string_equal(text, "caf\xc3\xa9 ???[0m");
}

TEST(a_sparse_copy_keeps_bytes_and_holes) {
    enter_scratch_folder();
    _close_ int original = open_at(AT_FDCWD, "original", O_RDWR | O_CREAT, 0600);
    assert_int_equal(pwrite(original, "middle", 6, 100 * MIB), 6);
    assert_ok(ftruncate(original, GIB));
    assert_ok(copy_file("original", "copy", 0600));

    char read_back[7] = {};
    struct stat status;
    _close_ int copy = open_at(AT_FDCWD, "copy", O_RDONLY, 0);
    assert_int_equal(pread(copy, read_back, 6, 100 * MIB), 6);
    assert_string_equal(read_back, "middle");
    assert_ok(fstat(copy, &status));
    assert_int_equal(status.st_size, GIB);
    assert_in_range(status.st_blocks, 0, 4096);
}

TEST(removing_a_tree_follows_no_link) {
    enter_scratch_folder();
    assert_ok(mkdir("kept", 0700));
    assert_ok(write_file(AT_FDCWD, "kept/file", STR("x"), 0600));
    assert_ok(mkdir("tree", 0700));
    assert_ok(symlink("../kept", "tree/link"));
    assert_ok(remove_tree(AT_FDCWD, "tree"));
    assert_false(path_exists("tree"));
    assert_true(path_exists("kept/file"));
}

TEST(a_subprocess_that_fails_or_hangs_is_reported) {
    _buf_ Buf output = {};
    Error err;
    assert_ok(subprocess_run(
        &(Subprocess){.argv = ARGV("cat"), .input = STR("in"), .output = &output, .timeout = HOUR}, &err));
    assert_str(buf_str(&output), "in");
    assert_fails(
        subprocess_run(&(Subprocess){.argv = ARGV("sh", "-c", "echo why >&2; false"), .timeout = HOUR}, &err),
        -EIO);
    assert_string_equal(err.message, "sh failed: why");
    assert_fails(subprocess_run(&(Subprocess){.argv = ARGV("sleep", "1000"), .timeout = MSEC}, &err),
                 -ETIMEDOUT);
    assert_fails(subprocess_run(&(Subprocess){.argv = ARGV("no-such-tool"), .timeout = HOUR}, &err),
                 ERR_NOT_SET_UP);
}

TEST(an_output_tail_is_the_end_of_what_was_written) {
    FOR_EACH_CASE(3) {
        Output output = {};
        _buf_ Buf bytes = {}, kinds = {};
        while (buf_len(&bytes) < OUTPUT_KEPT + 200 * KIB) {
            size_t start = buf_len(&bytes), kind = any_below(2);
            any_text(&bytes, 1, any_below(4) ? 10 : 100000, NULL);
            output_append(&output, (uint8_t)kind, str_skip(buf_str(&bytes), start));
            memset(buf_reserve(&kinds, buf_len(&bytes) - start), (int)kind, buf_len(&bytes) - start);
            buf_commit(&kinds, buf_len(&bytes) - start);
        }
        assert_int_equal(output.start, buf_len(&bytes) - OUTPUT_KEPT);
        for (uint64_t offset = output.start; offset < buf_len(&bytes);) {
            MuxMessage piece = output_read(&output, offset);
            assert_in_range(piece.payload.len, 1, MUX_MAX_MESSAGE);
            assert_memory_equal(piece.payload.ptr, buf_str(&bytes).ptr + offset, piece.payload.len);
            assert_null(memchr(buf_str(&kinds).ptr + offset, !piece.kind, piece.payload.len));
            offset += piece.payload.len;
        }
        output_free(&output);
    }
}

TEST(a_tree_of_any_depth_is_removed) {
    enter_scratch_folder();
    _close_ int folder = open_folder(AT_FDCWD, ".");
    for (int depth = 0; depth < 1000; depth++) {
        _close_ int parent = folder;
        assert_ok(mkdirat(parent, "d", 0700));
        folder = open_folder(parent, "d");
    }
    assert_ok(remove_tree(AT_FDCWD, "d"));
    assert_false(path_exists("d"));
}

TEST(a_rate_limit_lets_its_burst_through_and_no_more) {
    RateLimit limit = {.interval = HOUR, .burst = 10};
    unsigned passed = 0;
    for (int i = 0; i < 100; i++)
        passed += rate_limit_try(&limit);
    assert_in_range(passed, 10, 11);
}

static bool verifies(X509_STORE *store, X509 *certificate) {
    X509_STORE_CTX *check = X509_STORE_CTX_new();
    assert_true(X509_STORE_CTX_init(check, store, certificate, NULL));
    X509_STORE_CTX_set_flags(check, X509_V_FLAG_NO_CHECK_TIME);
    bool is_trusted = X509_verify_cert(check) == 1;
    X509_STORE_CTX_free(check);
    return is_trusted;
}

TEST(each_root_is_found_when_it_is_needed_and_no_other_is_trusted) {
    _buf_ Buf bundle = {};
    assert_ok(read_file(AT_FDCWD, "/etc/ssl/certs/ca-certificates.crt", 16 * MIB, &bundle));
    const char *second = strstr(buf_cstr(&bundle) + 1, "-----BEGIN");
    _cleanup_(SSL_CTX_freep) SSL_CTX *context = tls_client_context_new(str_from(second));
    X509_STORE *store = SSL_CTX_get_cert_store(context);
    assert_int_equal(sk_X509_OBJECT_num(X509_STORE_get0_objects(store)), 0);

    X509_STORE *whole = X509_STORE_new();
    size_t trusted = 0;
    for (const char *pem = second; pem; pem = strstr(pem + 1, "-----BEGIN")) {
        _cleanup_(X509_freep) X509 *each = tls_parse_certificate(str_from(pem));
        assert_true(X509_STORE_add_cert(whole, each));
    }
    for (const char *pem = buf_cstr(&bundle); pem; pem = strstr(pem + 1, "-----BEGIN")) {
        _cleanup_(X509_freep) X509 *root = tls_parse_certificate(str_from(pem));
        assert_int_equal(verifies(store, root), verifies(whole, root));
        assert_false(pem < second && verifies(store, root));
        trusted += verifies(store, root);
    }
    X509_STORE_free(whole);
    assert_true(trusted > 50);
}

TEST(every_error_code_has_a_name_and_a_meaning) {
    for (int code = ERR_CANNOT_START; code <= ERR_UNKNOWN_USER; code++) {
        assert_non_null(error_code_name(code));
        assert_int_equal(error_code_from_name(error_code_name(code)), code);
        assert_null(strstr(error_text(code), "Unknown error"));
    }
    assert_null(error_code_name(-ENOENT));
    assert_int_equal(error_code_from_name(""), 0);
}
