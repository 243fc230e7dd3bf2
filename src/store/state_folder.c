#include "store/state_folder.h"

#include "store/layout.h"

const char *const store_disposable_paths[] = {HOME_WORK, RELEASED_SNAPSHOTS, STATE_DRAFTS, STATE_BUILD_CACHE,
                                              NULL};

Folder tenant_templates_folder(const char *tenant) {
    return folder_at(STATE_TEMPLATES "/%s", tenant);
}

Folder tenant_template_folder(const char *tenant, const char *name, const char *tag) {
    return folder_at(STATE_TEMPLATES "/%s/%s:%s", tenant, name, tag);
}
