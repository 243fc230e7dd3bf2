#include "protocol/cookie_jar_file.h"

#include <unistd.h>

#include "base/fs.h"
#include "crypto/aead.h"

#define HEADER "airlock-cookies 1\n"

enum {
    SLOT_SIZE = 16 * KIB
};

/* The first slot holds the header. */
static off_t offset_of(size_t slot) {
    return (off_t)((slot + 1) * SLOT_SIZE);
}

static int read_slot(int file, off_t offset, Buf *out, Error *err) {
    buf_clear(out);
    ssize_t n = pread(file, buf_reserve(out, SLOT_SIZE), SLOT_SIZE, offset);
    if (n < 0)
        return fail_errno(err, "cannot read the sandbox's cookies");
    buf_commit(out, (size_t)n);
    return n > 0;
}

/* NULL for a record that is empty or damaged. */
static Cookie *open_record(const uint8_t *key, Reader *record) {
    _buf_ Buf text = {};
    json_auto_t *json = NULL;
    Cookie *cookie = NULL;
    if (aead_decrypt(key, STR(HEADER), read_blob(record), &text) == 0 &&
        json_parse_object(buf_str(&text), &json, NULL) == 0)
        cookie_from_json(json, &cookie, NULL);
    return cookie;
}

int jar_file_read(int file, const uint8_t *key, Jar *jar, Error *err) {
    _buf_ Buf slot = {};
    if (TRY(read_slot(file, 0, &slot, err)) && *buf_cstr(&slot) && !streq(buf_cstr(&slot), HEADER))
        return fail(err, -EPROTO, "the sandbox's cookies were written by a newer Airlock; upgrade this one");
    for (size_t i = 0; i < JAR_SIZE && TRY(read_slot(file, offset_of(i), &slot, err)); i++)
        jar->slots[i] = open_record(key, &(Reader){buf_str(&slot)});
    return 0;
}

int jar_file_read_evicted(int file, const uint8_t *key, uint64_t *position, Cookie **ret, Error *err) {
    _buf_ Buf bytes = {};
    TRY(read_slot(file, offset_of(JAR_SIZE) + (off_t)*position, &bytes, err));
    Reader record = {buf_str(&bytes)};
    if (!(*ret = open_record(key, &record)))
        return 0;
    *position += buf_len(&bytes) - record.rest.len;
    return 1;
}

/* Returns its size. The limits on a cookie's parts make it fit a slot, however it is escaped. */
static int write_cookie(int file, const uint8_t *key, const Cookie *cookie, uint64_t offset, Error *err) {
    json_auto_t *json = cookie_to_json(cookie);
    _buf_ Buf text = {}, encrypted = {}, record = {};
    json_append(&text, json);
    int r = aead_encrypt(key, STR(HEADER), buf_str(&text), &encrypted);
    buf_put_blob(&record, buf_str(&encrypted));
    r = r ?: write_all_at(file, STR(HEADER), 0) ?: write_all_at(file, buf_str(&record), offset);
    return r < 0 ? fail_code(err, r, "cannot store the site's cookies") : (int)buf_len(&record);
}

int jar_file_write_evicted(int file, const uint8_t *key, uint64_t *position, Jar *jar, Error *err) {
    uint64_t end = *position;
    FOR_EACH_OF(cookie, jar->evicted, jar->n_evicted)
        end += (uint64_t)TRY(write_cookie(file, key, *cookie, (uint64_t)offset_of(JAR_SIZE) + end, err));
    jar_clear_evicted(jar);
    *position = end;
    return 0;
}

int jar_file_write(int file, const uint8_t *key, Jar *jar, Error *err) {
    for (size_t i = 0; i < JAR_SIZE; i++) {
        Cookie *cookie = jar->slots[i];
        if (!cookie || !cookie->is_unsaved)
            continue;
        TRY(write_cookie(file, key, cookie, (uint64_t)offset_of(i), err));
        cookie->is_unsaved = false;
    }
    return 0;
}
