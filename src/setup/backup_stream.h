/* The format of a backup: a tar stream, encrypted under a key that is kept in a separate file. All of it
 * is encrypted because nearly all of a home is sensitive: the master key, the TLS key, the audit logs, and
 * the guests' disks and memory.
 *
 * The stream starts with BACKUP_FIRST_LINE and a random id. Records follow, each encrypted with
 * AES-256-GCM and bound to that id and to its own position. The first record is empty; it lets a reader
 * tell a wrong key from damage. The others hold BACKUP_RECORD_SIZE bytes, except the last, which holds
 * fewer. So a truncated stream is always detected.
 *
 * These calls block. */
#pragma once

#include "base/error.h"
#include "crypto/aead.h"

#define BACKUP_FAMILY "airlock-backup "
#define BACKUP_FIRST_LINE BACKUP_FAMILY "1\n"
#define BACKUP_RECORD_SIZE MIB

/* To start, set `key` and `fd` and leave the rest zero. */
typedef struct {
    uint8_t key[AEAD_KEY_SIZE];
    int fd;
    char id[16];
    uint64_t number; /* of the next record */
    Buf pending;     /* less than a record */
} BackupStream;

void backup_stream_free(BackupStream *stream);

/* Writes the header, and then `start` and everything read from `from`, except for the last record. */
int backup_stream_encrypt(BackupStream *stream, Str start, int from);

/* Writes the last record, which marks the backup as complete. */
int backup_stream_end(BackupStream *stream);

/* The caller must have read the first line already. Only authenticated data is written to `to`. Fails with
 * ERR_UNAUTHENTICATED for a wrong key, and with -EBADMSG if the stream is damaged or truncated. */
int backup_stream_decrypt(BackupStream *stream, int to);

/* Reads until `out` holds `size` bytes, or the input ends. */
int read_up_to(int fd, size_t size, Buf *out);

/* A key's file is one line of text. */
void backup_key_format(const uint8_t *key, Buf *out);
int backup_key_parse(Str text, uint8_t *ret);
