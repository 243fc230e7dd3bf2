/* What every protocol checks, and asks of the vault, before it uses a secret. After a call that yields, the
 * Credential has to be looked up again. */
#pragma once

#include "gateway/gateway.h"

#define VALUE_TIMEOUT (3 * MINUTE)

int credential_check_expiry(const Credential *credential, Error *err);

/* Fails while the vault is down, as the gateway would not hear that the secret had been removed. */
int credential_check_vault(const Gateway *gateway, const Credential *credential, Error *err);

/* Gets the current value of a dynamic secret. Yields. */
int credential_fetch(Gateway *gateway, const Credential *credential, Error *err);

/* Tells the vault that the secret is in use, unless it has been told lately. Returns 1 if it yielded. */
int credential_report_use(Gateway *gateway, Credential *credential);
