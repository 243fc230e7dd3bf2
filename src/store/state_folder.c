#include "store/state_folder.h"

#include "base/fs.h"
#include "store/layout.h"
#include "store/object_files.h"

const char *const store_disposable_paths[] = {HOME_WORK,         RELEASED_SNAPSHOTS, STATE_DRAFTS,
                                              STATE_BUILD_CACHE, STATE_IMAGE_COPIES, IMAGE_CACHE,
                                              IMAGE_UPLOADS,     TAKE_OVER_REQUEST,  NULL};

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

/* Whether there is anything `depth` levels below the folder. */
static bool has_entries(const char *path, unsigned depth) {
    _strv_ Strv names = {};
    list_folder(AT_FDCWD, path, &names);
    FOR_EACH_OF(name, names.items, names.count)
        if (depth == 1 ||
            (!streq(*name, INSTALLATION_KEY) && has_entries(folder_at("%s/%s", path, *name).path, depth - 1)))
            return true;
    return false;
}

bool store_has_users_data(void) {
    return has_entries(STATE_SANDBOXES, 1) || has_entries(STATE_TEMPLATES, 2) ||
           has_entries(STATE_VOLUMES, 2) || has_entries(STATE_BACKUPS, 1) ||
           has_entries(HOME_VAULT "/secrets", 2);
}

int store_forget_objects(void) {
    FOR_EACH(path, ((const char *[]){STATE_OBJECTS, STATE_IMAGES, STATE_TEMPLATES, STATE_BACKUPS}))
        TRY(remove_tree(AT_FDCWD, *path));
    return 0;
}
