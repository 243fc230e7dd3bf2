#include "setup/backup_stream.h"

#include <unistd.h>

#include "base/fs.h"
#include "crypto/primitives.h"

#define KEY_PREFIX "airlock-backup-key-1:"

enum {
    RECORD_OVERHEAD = AEAD_NONCE_SIZE + AEAD_TAG_SIZE
};

void backup_stream_free(BackupStream *stream) {
    explicit_bzero(stream->key, sizeof(stream->key));
    buf_free(&stream->pending);
}

int read_up_to(int fd, size_t size, Buf *out) {
    while (buf_len(out) < size) {
        size_t wanted = size - buf_len(out);
        ssize_t n = read(fd, buf_reserve(out, wanted), wanted);
        if (n == 0)
            break;
        if (n < 0 && errno != EINTR)
            return negative_errno();
        buf_commit(out, (size_t)MAX(n, 0));
    }
    return 0;
}

static void next_associated_data(BackupStream *stream, Buf *associated) {
    buf_append(associated, STR(BACKUP_FIRST_LINE));
    buf_append(associated, (Str){stream->id, sizeof(stream->id)});
    buf_put_uint(associated, stream->number++, 8);
}

static int write_record(BackupStream *stream) {
    _buf_ Buf associated = {}, encrypted = {};
    next_associated_data(stream, &associated);
    TRY(aead_encrypt(stream->key, buf_str(&associated), buf_str(&stream->pending), &encrypted));
    buf_clear(&stream->pending);
    return write_all(stream->fd, buf_str(&encrypted));
}

int backup_stream_encrypt(BackupStream *stream, Str start, int from) {
    random_fill(stream->id, sizeof(stream->id));
    TRY(write_all(stream->fd, STR(BACKUP_FIRST_LINE)));
    TRY(write_all(stream->fd, (Str){stream->id, sizeof(stream->id)}));
    do {
        TRY(write_record(stream));
        buf_append(&stream->pending, str_head(start, BACKUP_RECORD_SIZE));
        start = str_skip(start, buf_len(&stream->pending));
        TRY(read_up_to(from, BACKUP_RECORD_SIZE, &stream->pending));
    } while (buf_len(&stream->pending) == BACKUP_RECORD_SIZE);
    return 0;
}

int backup_stream_end(BackupStream *stream) {
    return write_record(stream);
}

static int decrypt_record(BackupStream *stream, Str encrypted) {
    _buf_ Buf associated = {};
    next_associated_data(stream, &associated);
    buf_clear(&stream->pending);
    return aead_decrypt(stream->key, buf_str(&associated), encrypted, &stream->pending);
}

int backup_stream_decrypt(BackupStream *stream, int to) {
    _buf_ Buf encrypted = {};
    TRY(read_up_to(stream->fd, sizeof(stream->id) + RECORD_OVERHEAD, &encrypted));
    if (buf_len(&encrypted) < sizeof(stream->id) + RECORD_OVERHEAD)
        return -EBADMSG;
    memcpy(stream->id, buf_str(&encrypted).ptr, sizeof(stream->id));
    if (decrypt_record(stream, str_skip(buf_str(&encrypted), sizeof(stream->id))) < 0)
        return ERR_UNAUTHENTICATED;
    do {
        buf_clear(&encrypted);
        TRY(read_up_to(stream->fd, BACKUP_RECORD_SIZE + RECORD_OVERHEAD, &encrypted));
        TRY(decrypt_record(stream, buf_str(&encrypted)));
        TRY(write_all(to, buf_str(&stream->pending)));
    } while (buf_len(&stream->pending) == BACKUP_RECORD_SIZE);
    return 0;
}

void backup_key_format(const uint8_t *key, Buf *out) {
    buf_append(out, STR(KEY_PREFIX));
    base64_encode(out, (Str){(const char *)key, AEAD_KEY_SIZE});
    buf_append(out, STR("\n"));
}

int backup_key_parse(Str text, uint8_t *ret) {
    for (Str line; str_next(&text, '\n', &line);) {
        _buf_ Buf bytes = {};
        line = str_trim(line);
        if (str_strip_prefix(&line, STR(KEY_PREFIX)) && base64_decode(&bytes, line) >= 0 &&
            buf_len(&bytes) == AEAD_KEY_SIZE) {
            memcpy(ret, buf_str(&bytes).ptr, AEAD_KEY_SIZE);
            return 0;
        }
    }
    return -EINVAL;
}
