#include "sandbox/images.h"

#include <unistd.h>

#include "async/fiber.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "sandbox/machine.h"
#include "sandbox/save_keys.h"
#include "store/collector.h"
#include "store/failure_point.h"

#define PROGRESS_INTERVAL (250 * MSEC)
#define SAVE_NAME "the template's stored image"

/* The right to fill one upload's folder, or one entry of the cache. */
typedef struct Claim {
    Folder folder;
    Transfer *transfer, unwatched;
    LIST_ENTRY(Claim) link;
} Claim;

static LIST_HEAD(, Claim) claims;
static Cond claim_ended;

static const Claim *find_claim(const Folder *folder) {
    const Claim *claim;
    LIST_FOREACH(claim, &claims, link)
        if (streq(claim->folder.path, folder->path))
            return claim;
    return NULL;
}

/* While it waits, `transfer` shows the progress of the fiber that has the claim. */
static int claim_take(Claim *claim, const Folder *folder, Transfer *transfer) {
    Transfer *shown = transfer ?: &claim->unwatched;
    int r = 0;
    for (const Claim *other; r != -ECANCELED && (other = find_claim(folder));) {
        *shown = *other->transfer;
        r = cond_wait(&claim_ended, after(PROGRESS_INTERVAL));
    }
    *shown = (Transfer){};
    if (r == -ECANCELED)
        return r;
    claim->folder = *folder;
    claim->transfer = shown;
    LIST_INSERT_HEAD(&claims, claim, link);
    return 0;
}

static void claim_end(Claim *claim) {
    if (claim->transfer)
        LIST_REMOVE(claim, link);
    cond_broadcast(&claim_ended);
}
#define _claim_ _cleanup_(claim_end)

static int open_save_in(const Folder *folder, Save *ret, Error *err) {
    return save_open(part_open_readonly(folder, PART_IMAGE_SAVE), SAVE_NAME, ret, err);
}

static int open_save_again(int file, Save *ret, Error *err) {
    return save_open(fcntl(file, F_DUPFD_CLOEXEC, 0), SAVE_NAME, ret, err);
}

static json_int_t number_in(const Save *save, const char *key) {
    return json_integer_value(json_object_get(save->manifest, key));
}

/* A save chooses its own entry, and in a fleet it may come from a node that has been taken over. So the entry
 * must have the very same save. */
static int open_cached(const Save *save) {
    const Folder entry = image_cache_entry(save->manifest);
    _save_ Save cached = SAVE_CLOSED;
    bool is_same = open_save_in(&entry, &cached, NULL) == 0 && streq(cached.digest.hex, save->digest.hex) &&
                   cached.objects.count == save->objects.count;
    for (size_t i = 0; is_same && i < save->objects.count; i++)
        is_same = memcmp(&cached.objects.items[i].id, &save->objects.items[i].id, sizeof(ObjectId)) == 0;
    return is_same ? image_cache_open(&entry) : -ENOENT;
}

static int add_to_cache(const Save *save, int image, Error *err) {
    const Folder entry = image_cache_entry(save->manifest);
    _draft_ Folder draft = {};
    TRY(draft_new(&draft, err));
    TRY(link_image(&draft, image, err));
    TRY(part_link(&draft, PART_IMAGE_SAVE, save->file, err));
    return folder_commit(&draft, &entry, err);
}

/* The launcher links a file of root's under one name only, so that is changed afterwards. */
static int prepare_upload(const Folder *upload, int image, Error *err) {
    if (!folder_has(upload, PART_DISK)) {
        TRY(folder_remove(upload, err));
        TRY(link_image(upload, image, err));
        TRY(part_rename(upload, PART_IMAGE, PART_DISK, err));
    }
    return folder_has(upload, PART_MAP) ? 0 : snapshot_track(NULL, upload, err);
}

typedef struct {
    const Config *config;
    int image; /* pinned */
    struct stat status;
    const char *owner, *stock_digest; /* the second is NULL unless a stock template has this image */
} Upload;

/* The file's time is recorded since it is part of the keys of the template's snapshots. */
static json_t *manifest_for(const Upload *upload) {
    const struct stat *status = &upload->status;
    return json_pack("{ss, ss, ss*, ss, sI, sI, sI}", "kind", "image", "owner", upload->owner, "stock",
                     upload->stock_digest, "created", timestamp_now().text, "allocated",
                     (json_int_t)status->st_blocks * 512, "modified", (json_int_t)status->st_mtim.tv_sec,
                     "modified_nanoseconds", (json_int_t)status->st_mtim.tv_nsec);
}

static int write_save(const Upload *upload, const Claim *claim, Save *save, Error *err) {
    _draft_ Folder draft = {};
    save->manifest = manifest_for(upload);
    save->transfer = claim->transfer;
    TRY(save_choose_key(save, upload->config, upload->owner, err));
    TRY(prepare_upload(&claim->folder, upload->image, err));
    TRY(draft_new(&draft, err));
    TRY(save_write(save, &claim->folder, &draft, err));
    FAILURE_POINT("image.stored");
    TRY(add_to_cache(save, upload->image, err));
    return folder_remove(&claim->folder, err);
}

static int link_save(const Folder *folder, const Save *save, Error *err) {
    TRY(part_remove(folder, PART_IMAGE_SAVE, err)); /* one that cannot be used */
    close(TRY(folder_open(folder, err)));
    TRY(part_link(folder, PART_IMAGE_SAVE, save->file, err));
    return folder_flush(folder, err);
}

static bool owns_objects(const Save *save) {
    ARRAY_FOR_EACH(use, &save->objects)
        if (!object_is_owned(&use->id))
            return false;
    return true;
}

/* Opens the folder's save if the image can be left to it. It cannot if the store has been lost, or if another
 * home may delete its objects. Leaves `save` closed if it returns false. */
static bool try_save_in(const Folder *folder, Save *save) {
    if (open_save_in(folder, save, NULL) == 0 && owns_objects(save))
        return true;
    save_close(save);
    *save = SAVE_CLOSED;
    return false;
}

/* Gives the folder the image's save. `folder` may be NULL for a stock template's. */
static int store(const Upload *upload, const Folder *folder, Transfer *transfer, Error *err) {
    const Folder place = image_upload_folder(upload->owner, upload->image),
                 stock = stock_image_folder(upload->stock_digest ?: "");
    _claim_ Claim claim = {};
    _save_ Save save = SAVE_CLOSED;
    Folder entry;
    TRY(claim_take(&claim, &place, transfer));
    if (!upload->stock_digest || !try_save_in(&stock, &save)) {
        if (!image_cache_find(upload->owner, upload->image, &entry) || !try_save_in(&entry, &save))
            TRY(write_save(upload, &claim, &save, err));
        TRY(upload->stock_digest ? link_save(&stock, &save, err) : 0);
    }
    return folder ? link_save(folder, &save, err) : 0;
}

int image_store(const Config *config, const Folder *folder, const char *tenant, Transfer *transfer,
                Error *err) {
    _save_ Save existing = SAVE_CLOSED;
    if (!objects_are_for_store() || !folder_has(folder, PART_IMAGE) || try_save_in(folder, &existing))
        return 0;
    _close_ int image = image_pin(part_open_readonly(folder, PART_IMAGE));
    Upload upload = {config, image, .owner = tenant};
    if (image < 0 || fstat(image, &upload.status) < 0)
        return fail_code(err, image < 0 ? image : negative_errno(), "cannot read the template's image");

    _stock_images_ StockImages stocks = stock_images_list();
    ARRAY_FOR_EACH(stock, &stocks)
        if (is_same_inode(&stock->image, &upload.status))
            upload.stock_digest = stock->digest;
    if (upload.stock_digest || upload.status.st_uid == 0) /* which setup has replaced since */
        upload.owner = INSTALLATION_KEY;
    int r = store(&upload, folder, transfer, err);
    return r < 0 ? fail_context(err, r, "cannot store the template's image") : 0;
}

int image_store_stock(const Config *config, const StockImage *stock, Transfer *transfer, Error *err) {
    const Folder folder = folder_at(HOME_TEMPLATES "/%s", stock->name);
    _close_ int image = image_pin(part_open_readonly(&folder, PART_IMAGE));
    Upload upload = {config, image, .owner = INSTALLATION_KEY, .stock_digest = stock->digest};
    if (!objects_are_remote() || fstat(image, &upload.status) < 0 ||
        !is_same_inode(&stock->image, &upload.status))
        return 0;
    int r = store(&upload, NULL, transfer, err);
    return r < 0 ? fail_context(err, r, "cannot store the template \"%s\"", stock->name) : 0;
}

/* Whatever fails here leaves the folder with its image, which only takes space. */
void image_release(const Folder *folder) {
    _save_ Save save = SAVE_CLOSED;
    _close_ int image = objects_are_remote() ? image_pin(part_open_readonly(folder, PART_IMAGE)) : -1;
    if (image < 0 || !try_save_in(folder, &save))
        return;
    _close_ int cached = open_cached(&save);
    if ((cached >= 0 || add_to_cache(&save, image, NULL) == 0) && folder_flush(folder, NULL) == 0)
        part_remove(folder, PART_IMAGE, NULL);
    collector_request();
}

static int open_stock(const Save *save) {
    _stock_images_ StockImages stocks = stock_images_list();
    ARRAY_FOR_EACH(stock, &stocks) {
        if (!streq(stock->digest, json_text(save->manifest, "stock")))
            continue;
        const Folder folder = folder_at(HOME_TEMPLATES "/%s", stock->name);
        _close_ int image = part_open_readonly(&folder, PART_IMAGE);
        struct stat status;
        if (fstat(image, &status) == 0 && is_same_inode(&stock->image, &status))
            return image_pin(fd_take(&image));
    }
    return -ENOENT;
}

static int download(Save *save, Error *err) {
    _draft_ Folder draft = {};
    TRY(save_unlock(save, json_text(save->manifest, "owner"), err));
    TRY(draft_new(&draft, err));
    TRY(save_unpack(save, NULL, NULL, true, &draft, err));
    FAILURE_POINT("image.fetched");

    const struct timespec modified = {number_in(save, "modified"), number_in(save, "modified_nanoseconds")};
    _close_ int image = image_pin(part_open_readonly(&draft, PART_DISK));
    if (fchmod(image, 0444) < 0 || futimens(image, (struct timespec[]){modified, modified}) < 0)
        return fail_errno(err, "cannot write the template's image to %s", home_path());
    TRY(add_to_cache(save, image, err));
    collector_request(); /* which makes room for it in the cache */
    return fd_take(&image);
}

static int fetch(Save *save, Transfer *transfer, Error *err) {
    const Folder entry = image_cache_entry(save->manifest);
    _claim_ Claim claim = {};
    TRY(claim_take(&claim, &entry, transfer));
    int image = open_cached(save);
    if (image < 0)
        image = open_stock(save);
    if (image >= 0)
        return image;
    save->transfer = claim.transfer;
    image = download(save, err);
    save->transfer = NULL;
    return image;
}

int image_get(const Folder *folder, Transfer *transfer, Error *err) {
    _save_ Save save = SAVE_CLOSED;
    int image = image_pin(part_open_readonly(folder, PART_IMAGE));
    if (image < 0 && (image != -ENOENT || !folder_has(folder, PART_IMAGE_SAVE)))
        return fail_code(err, image, "cannot read %s/%s", home_path(), part_path(folder, PART_IMAGE).path);
    return image >= 0 ? image : open_save_in(folder, &save, err) ?: fetch(&save, transfer, err);
}

int image_restore(const Folder *folder, Transfer *transfer, Error *err) {
    if (folder_has(folder, PART_IMAGE))
        return 0;
    _close_ int image = TRY(image_get(folder, transfer, err));
    return link_image(folder, image, err);
}

int image_fetch_for(Template *template, Transfer *transfer, Error *err) {
    _save_ Save save = SAVE_CLOSED;
    if (template->image >= 0)
        return 0;
    TRY(open_save_again(template->image_save, &save, err));
    template->image = TRY(fetch(&save, transfer, err));
    return 0;
}

/* If the save cannot be shared but the image can, that is simply stored again. */
int image_share(const Folder *folder, int image, int save_file, Error *err) {
    _save_ Save save = SAVE_CLOSED;
    close(TRY(folder_open(folder, err)));
    int r = save_file < 0 ? fail(err, ERR_DAMAGED, "the sandbox's image is missing; restore it from a backup")
                          : open_save_again(save_file, &save, err) ?: part_link(folder, PART_IMAGE_SAVE, save.file, err);
    if (image >= 0 && err)
        *err = (Error){};
    return image < 0 ? r : link_image(folder, image, err);
}
