/* A backup is a tar stream, encrypted whole under a key that is kept apart from it. Nearly all of a home is
 * worth stealing: the master key, the TLS key, the audit logs, and guests' disks and memory.
 *
 * After the first line and a random id come records, each sealed with AES-256-GCM and bound to that id and
 * to its own number. The first is empty, and tells a wrong key from damage. The others hold
 * BACKUP_RECORD_SIZE bytes, but the last holds fewer, so a stream that has been cut is never taken for whole.
 * All of this blocks. */
#pragma once

#include "base/error.h"
#include "crypto/aead.h"

#define BACKUP_FAMILY "airlock-backup "
#define BACKUP_FIRST_LINE BACKUP_FAMILY "1\n"
#define BACKUP_RECORD_SIZE MIB

/* Zero, with a key and a descriptor, is a valid initial state. */
typedef struct {
    uint8_t key[AEAD_KEY_SIZE];
    int fd;
    char id[16];
    uint64_t number; /* of the next record */
    Buf pending;     /* less than a record */
} BackupStream;

void backup_stream_free(BackupStream *stream);

/* Writes the first line, and then all that `from` gives, but for the last record. */
int backup_stream_encrypt(BackupStream *stream, int from);

/* Writes that record, which marks the backup as whole. */
int backup_stream_end(BackupStream *stream);

/* The first line has been read already. Nothing is written that has not been verified. Fails with
 * ERR_UNAUTHENTICATED for another backup's key, and with -EBADMSG if the stream is damaged or cut. */
int backup_stream_decrypt(BackupStream *stream, int to);

/* Reads until `out` holds `size` bytes, or the input ends. */
int read_up_to(int fd, size_t size, Buf *out);

/* A key's file is one line of text. */
void backup_key_format(const uint8_t *key, Buf *out);
int backup_key_parse(Str text, uint8_t *ret);
