/* The home's certificate authority, which its guests trust and nothing else does. */
#pragma once

#include "base/home.h"
#include "crypto/certificate.h"
#include "policy/host.h"
#include "vault/encrypted_file.h"

#define AUTHORITY_FILE HOME_VAULT "/authority"

typedef KeyPair Authority;

/* Makes it on first use. */
int authority_load(const MasterKey *master, Authority *ret, Error *err);
void authority_free(Authority *authority);

/* Appends, as PEM, a new key and a certificate for `host`. */
int authority_issue(const Authority *authority, const Host *host, Buf *out, Error *err);

/* Appends the authority's own certificate, as PEM. */
void authority_export(const Authority *authority, Buf *out);
