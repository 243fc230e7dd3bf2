/* SSH's keys and signatures, on OpenSSL: Ed25519 (RFC 8709), ECDSA (RFC 5656), and RSA with SHA-2 (RFC 8332).
 * A "blob" is a public key or a signature in the encoding of RFC 4253 §6.6. No I/O, and any thread may call.
 */
#pragma once

#include "base/buf.h"
#include "crypto/openssl.h"

enum {
    SSH_MIN_RSA_BITS = 2048,
    SSH_KEY_CHECK_SIZE = 8, /* a private part begins with two equal numbers */
};

/* Takes OpenSSH's format or PEM. Fails with -ENOKEY if the key needs a passphrase. No error quotes the text.
 * The caller frees `*ret`. */
int ssh_private_key_parse(Str text, EVP_PKEY **ret, Error *err);

/* A private key in OpenSSH's format, which its PROTOCOL.key describes. */
typedef struct {
    Str cipher, kdf_options, public_key, private_part;
} SshKeyFile;

/* Decodes `text` into `bytes`, which `*ret` points into. False if it is malformed, or in another format. */
bool ssh_key_file_parse(Str text, Buf *bytes, SshKeyFile *ret);

/* Appends the text of such a file, with no passphrase. */
void ssh_key_file_append(Buf *out, Str public_key, Str private_part);

/* Returns NULL unless the blob is a key of one of those kinds. The caller frees it. */
EVP_PKEY *ssh_public_key_parse(Str blob);

/* Appends the blob. `key` must come from this module. */
void ssh_public_key_append(Buf *out, const EVP_PKEY *key);

/* Appends the blob of a signature. Fails if `algorithm` is not one for that key. */
int ssh_signature_append(Buf *out, EVP_PKEY *key, Str algorithm, Str data);
bool ssh_signature_verifies(Str signature, Str public_key, Str data);

/* The algorithms with which the key in that blob can sign, separated by commas. Appends each with a comma in
 * front. */
void ssh_algorithms_append(Buf *out, Str public_key);

/* As ssh-keygen shows it. */
typedef struct {
    char text[64];
} SshFingerprint;

SshFingerprint ssh_fingerprint(Str public_key);
