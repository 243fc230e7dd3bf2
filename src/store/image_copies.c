#include "store/image_copies.h"

#include "async/fiber.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "store/layout.h"

static Lock copies_lock;

/* The time is kept because it is part of the keys of a template's snapshots. */
static int make_copy(int image, const struct stat *status, const Folder *place, Error *err) {
    _draft_ Folder draft = {};
    TRY(draft_new(&draft, err));
    TRY(part_copy(&draft, PART_IMAGE, layers_of(image), err));
    _close_ int copy = part_open_readonly(&draft, PART_IMAGE);
    if (fchmod(copy, 0444) < 0 || futimens(copy, (struct timespec[]){status->st_mtim, status->st_mtim}) < 0)
        return fail_errno(err, "cannot copy the template's image in %s", home_path());
    return folder_commit(&draft, place, err);
}

static int link_copy(const Folder *place, const Folder *folder, Error *err) {
    _close_ int copy = TRY(part_open_readonly(place, PART_IMAGE));
    return part_link(folder, PART_IMAGE, copy, err);
}

int image_copy_link(const Folder *folder, int image, Error *err) {
    struct stat status;
    if (fstat(image, &status) < 0)
        return fail_errno(err, "cannot read the template's image");

    /* With the time, since a later image may get the same inode number. */
    const Folder place = folder_at(STATE_IMAGE_COPIES "/%ju.%jd.%ld", (uintmax_t)status.st_ino,
                                   (intmax_t)status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
    TRY(lock_acquire(&copies_lock, NEVER));
    _locked_ Lock *held = &copies_lock;
    if (link_copy(&place, folder, NULL) == 0)
        return 0;
    return make_copy(image, &status, &place, err) ?: link_copy(&place, folder, err);
}

void image_copies_trim(void) {
    _locked_ Lock *held = lock_hold(&copies_lock);
    _strv_ Strv names = {};
    list_folder(AT_FDCWD, STATE_IMAGE_COPIES, &names);
    FOR_EACH_OF(name, names.items, names.count) {
        const Folder place = folder_at(STATE_IMAGE_COPIES "/%s", *name);
        if (part_stat(&place, PART_IMAGE).st_nlink < 2)
            folder_remove(&place, NULL);
    }
}
