#include "test.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/fs.h"
#include "base/text.h"
#include "setup/backup_stream.h"

static int file_of(Str bytes) {
    int fd = memfd_create("test", MFD_CLOEXEC);
    assert_ok(write_all_at(fd, bytes, 0));
    return fd;
}

static void contents_of(int fd, Buf *out) {
    assert_int_equal(lseek(fd, 0, SEEK_SET), 0);
    assert_ok(read_all(fd, GIB, out));
}

/* Without its first line. */
static void encrypt(Str plain, Buf *out) {
    size_t in_memory = any_below(plain.len + 1);
    _close_ int from = file_of(str_skip(plain, in_memory)), to = file_of(STR(""));
    _cleanup_(backup_stream_free) BackupStream stream = {.key = {1}, .fd = to};
    assert_ok(backup_stream_encrypt(&stream, str_head(plain, in_memory), from));
    assert_ok(backup_stream_end(&stream));
    contents_of(to, out);
    buf_consume(out, strlen(BACKUP_FIRST_LINE));
}

static int decrypt(Str sealed, uint8_t key, Str expected) {
    _close_ int from = file_of(sealed), to = file_of(STR(""));
    _cleanup_(backup_stream_free) BackupStream stream = {.key = {key}, .fd = from};
    _buf_ Buf plain = {};
    int r = backup_stream_decrypt(&stream, to);
    contents_of(to, &plain);
    assert_true(str_equal(buf_str(&plain), r < 0 ? str_head(expected, buf_len(&plain)) : expected));
    return r;
}

TEST(a_backup_opens_only_whole_and_with_its_key) {
    FOR_EACH_CASE(300) {
        _buf_ Buf plain = {}, sealed = {}, changed = {};
        any_text(&plain, 0, 200, NULL);
        encrypt(buf_str(&plain), &sealed);
        assert_ok(decrypt(buf_str(&sealed), 1, buf_str(&plain)));
        assert_fails(decrypt(buf_str(&sealed), 2, STR("")), ERR_UNAUTHENTICATED);
        assert_fails(decrypt(str_head(buf_str(&sealed), any_below(buf_len(&sealed))), 1, STR("")), -EBADMSG);

        buf_append(&changed, buf_str(&sealed));
        mutate(&changed);
        if (!str_equal(buf_str(&changed), buf_str(&sealed)))
            assert_true(decrypt(buf_str(&changed), 1, STR("")) < 0);
    }
}

TEST(a_backups_records_cannot_be_dropped_or_reordered) {
    const size_t seal = 28, head = 16 + seal, record = BACKUP_RECORD_SIZE + seal;
    _buf_ Buf plain = {}, sealed = {}, shorter = {};
    any_text(&plain, 2 * BACKUP_RECORD_SIZE, 2 * BACKUP_RECORD_SIZE, NULL);
    encrypt(buf_str(&plain), &sealed);
    assert_int_equal(buf_len(&sealed), head + 2 * record + seal);
    assert_ok(decrypt(buf_str(&sealed), 1, buf_str(&plain)));
    assert_fails(decrypt(str_head(buf_str(&sealed), head + 2 * record), 1, buf_str(&plain)), -EBADMSG);

    buf_append(&shorter, str_head(buf_str(&sealed), head));
    buf_append(&shorter, str_skip(buf_str(&sealed), head + record));
    assert_fails(decrypt(buf_str(&shorter), 1, STR("")), -EBADMSG);
}

TEST(a_backups_key_survives_an_editor) {
    uint8_t key[AEAD_KEY_SIZE] = {1, 2, 3}, read[AEAD_KEY_SIZE];
    _buf_ Buf line = {}, saved = {}, text = {};
    backup_key_format(key, &line);
    buf_printf(&saved, "\xef\xbb\xbf\r\n  %.*s \r\n", (int)buf_len(&line) - 1, buf_cstr(&line));
    assert_ok(text_decode(buf_str(&saved), &text, NULL));
    assert_ok(backup_key_parse(buf_str(&text), read));
    assert_memory_equal(read, key, sizeof(key));
    assert_fails(backup_key_parse(str_head(buf_str(&line), 41), read), -EINVAL);
}
