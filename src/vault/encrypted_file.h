/* The vault's files: versioned JSON, encrypted with AES-256-GCM under the master key. files.h says where
 * they are kept. The calls may yield, and the caller owns the JSON that they return. */
#pragma once

#include "vault/files.h"

enum {
    MASTER_KEY_SIZE = 32,
    MAX_MASTER_KEYS = 8,
};

/* The first key encrypts. The others are being replaced, and only decrypt. */
typedef struct {
    uint8_t bytes[MAX_MASTER_KEYS][MASTER_KEY_SIZE];
    size_t count;
} MasterKey;

/* Writes unencrypted JSON, with a version. Consumes `document`. */
int vault_file_write(const char *path, json_t *document, Error *err);
int vault_file_read(const char *path, json_t **ret, Error *err);

/* Returns -EBADMSG, with the message for a file that cannot be parsed or decrypted. */
int vault_file_damaged(const char *path, Error *err);

/* Writes {"version": 1, "public": ..., "sealed": CIPHERTEXT}. `path` and `public` are authenticated too,
 * so nobody can rename a secret's file or edit its destinations. */
int encrypted_file_write(const MasterKey *key, const char *path, const json_t *public, Str plain, Error *err);

/* Returns the index of the key that decrypted it, or -ENOENT if there is no such file. */
int encrypted_file_read(const MasterKey *key, const char *path, json_t **public, Buf *plain, Error *err);
