/* The stored secrets: one sealed file each, in a folder for each tenant. */
#pragma once

#include "vault/seal.h"

typedef struct {
    const char *tenant, *name;
} SecretId;

/* A secret's description is {"name", "to", "updated"}, and never holds its value. */
int secret_store(const MasterKey *key, SecretId id, const json_t *destinations, Str value,
                 json_t **description, Error *err);
int secret_load(const MasterKey *key, SecretId id, json_t **description, Buf *value, Error *err);
int secret_remove(SecretId id, Error *err);
int secret_list(const MasterKey *key, const char *tenant, json_t **descriptions, Error *err);
