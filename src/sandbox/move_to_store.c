#include "sandbox/move_to_store.h"

#include "base/fs.h"
#include "base/log.h"
#include "sandbox/images.h"
#include "sandbox/save_keys.h"
#include "store/failure_point.h"
#include "store/old_saves.h"

static int convert(const Config *config, const Folder *folder, const char *path, const char *tenant,
                   Transfer *transfer, Error *err) {
    _save_ Save old = SAVE_CLOSED, save = SAVE_CLOSED;
    _draft_ Folder snapshot = {}, draft = {};
    TRY(save_open(open_at(AT_FDCWD, path, O_RDONLY, 0), path, &old, err));
    TRY(save_unlock(&old, tenant, err));
    TRY(work_draft_new(&snapshot, err));
    TRY(save_unpack(&old, folder, NULL, false, &snapshot, err));

    save.manifest = json_copy(old.manifest);
    save.transfer = transfer;
    TRY(save_choose_key(&save, config, tenant, err));
    TRY(draft_new(&draft, err));
    TRY(save_write(&save, &snapshot, &draft, err));
    FAILURE_POINT("convert.written");
    return old_save_replace(path, &draft, err);
}

int old_saves_convert(const Config *config, const Folder *folder, const char *tenant, Transfer *transfer,
                      Error *err) {
    _strv_ Strv paths = {};
    if (!objects_are_for_store())
        return 0;
    old_saves_list(folder, &paths);
    FOR_EACH_OF(path, paths.items, paths.count) {
        int r = convert(config, folder, *path, tenant, transfer, err);
        if (r == ERR_DAMAGED)
            log_line("a save stays in the home: %s", err->message);
        else
            TRY(r);
    }
    old_saves_drop_bases(folder);
    return 0;
}

int sandbox_move_to_store(Sandbox *sandbox, void *unused, Error *err) {
    const Config *config = sandbox->host->config;
    const Folder *folder = &sandbox->folder;
    if (!objects_are_for_store() || (sandbox_is_live(sandbox) && !has_saves(folder)))
        return 0;
    TRY(image_store(config, folder, sandbox->spec.tenant, &sandbox->transfer, err));
    if (!sandbox->has_jail)
        image_release(folder);
    int r = old_saves_convert(config, folder, sandbox->spec.tenant, &sandbox->transfer, err);
    sandbox->saves = saves_size(folder);
    return r;
}
