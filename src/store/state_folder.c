#include "store/state_folder.h"

#include "base/fs.h"
#include "store/layout.h"
#include "store/object_files.h"

const char *const store_disposable_paths[] = {
    HOME_WORK,   RELEASED_SNAPSHOTS, STATE_DRAFTS,      STATE_BUILD_CACHE,
    IMAGE_CACHE, IMAGE_UPLOADS,      TAKE_OVER_REQUEST, NULL};

bool store_may_have_unsaved_disks(void) {
    _strv_ Strv ids = {};
    list_folder(AT_FDCWD, STATE_SANDBOXES, &ids);
    FOR_EACH_OF(id, ids.items, ids.count) {
        const Folder folder = folder_at(STATE_SANDBOXES "/%s", *id);
        if (!folder_has(&folder, PART_SAVE) && !folder_has(&folder, PART_DISK) &&
            !folder_has(&folder, PART_UNFINISHED))
            return true;
    }
    return false;
}

bool store_is_in_use(void) {
    _object_files_ ObjectFiles files = {};
    return object_files_list(&files) == 0 && files.in_store.count > 0;
}

void list_tenants_with_templates(Strv *tenants) {
    list_folder(AT_FDCWD, STATE_TEMPLATES, tenants);
}

Folder tenant_templates_folder(const char *tenant) {
    return folder_at(STATE_TEMPLATES "/%s", tenant);
}

Folder tenant_template_folder(const char *tenant, const char *name, const char *tag) {
    return folder_at(STATE_TEMPLATES "/%s/%s:%s", tenant, name, tag);
}
