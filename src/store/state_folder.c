#include "store/state_folder.h"

#include "base/fs.h"
#include "store/layout.h"

const char *const store_disposable_paths[] = {STATE_SNAPSHOTS, STATE_DRAFTS, STATE_BUILD_CACHE, NULL};

int store_free_space(uint64_t *ret) {
    return free_space(HOME_STATE, ret);
}

Folder tenant_templates_folder(const char *tenant) {
    return folder_at(STATE_TEMPLATES "/%s", tenant);
}

Folder tenant_template_folder(const char *tenant, const char *name, const char *tag) {
    return folder_at(STATE_TEMPLATES "/%s/%s:%s", tenant, name, tag);
}
