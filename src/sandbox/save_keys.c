#include "sandbox/save_keys.h"

#include "sandbox/host_calls.h"

static int fetch_key(Save *save, const char *tenant, bool is_new, Error *err) {
    json_auto_t *reply = NULL;
    if (!json_is_true(json_object_get(save->manifest, "encrypted")))
        return 0;
    TRY(vault_ask("save.key", tenant, NULL,
                  json_pack("{ss, sb}", "salt", json_text(save->manifest, "salt"), "create", is_new), &reply,
                  err));
    if (base64_decode(&save->key, str_from(json_text(reply, "key"))) < 0 ||
        buf_len(&save->key) != AEAD_KEY_SIZE)
        return fail(err, -EIO, "the vault returned no key for the save; restart the server");
    return 0;
}

int save_unlock(Save *save, const char *tenant, Error *err) {
    return fetch_key(save, tenant, false, err);
}

int save_choose_key(Save *save, const Config *config, const char *tenant, Error *err) {
    json_object_update_new(save->manifest, json_pack("{sb, ss}", "encrypted",
                                                     config->encrypt_saves || objects_are_for_store(), "salt",
                                                     random_hex(16).text));
    return fetch_key(save, tenant, true, err);
}

uint64_t snapshot_cache_limit(const Config *config) {
    return config->encrypt_saves ? 0 : config->cache_size;
}
