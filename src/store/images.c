#include "store/images.h"

#include <sys/file.h>

#include "async/fiber.h"
#include "base/fd.h"
#include "base/fs.h"
#include "store/layout.h"
#include "store/snapshot_cache.h"

#define MAX_SETTINGS (2 * MIB)

int image_pin(int image) {
    if (image >= 0)
        flock(image, LOCK_SH | LOCK_NB);
    return image;
}

/* In a fleet, another node has written the manifest. */
Folder image_cache_entry(const json_t *manifest) {
    const char *owner = json_text(manifest, "owner"), *id = json_text(manifest, "id");
    bool is_name = str_is_word(str_from(owner), "@-_.") && str_is_word(str_from(id), "");
    return is_name ? folder_at(IMAGE_CACHE "/%.64s.%.32s", owner, id) : folder_at(IMAGE_CACHE "/damaged");
}

int image_cache_open(const Folder *entry) {
    utimensat(AT_FDCWD, entry->path, NULL, 0); /* records the use, for eviction */
    return image_pin(part_open_readonly(entry, PART_IMAGE));
}

Folder image_upload_folder(const char *owner, int image) {
    struct stat status = {};
    fstat(image, &status);
    return folder_at(IMAGE_UPLOADS "/%s.%ju", owner, (uintmax_t)status.st_ino);
}

Folder stock_image_folder(const char *digest) {
    return folder_at(STOCK_IMAGES "/%.32s", sha256(str_from(digest)).hex);
}

/* Returns false if the list may be incomplete. */
static bool list_stock(StockImages *list) {
    _strv_ Strv names = {};
    bool is_whole = list_folder(AT_FDCWD, HOME_TEMPLATES, &names) == 0;
    FOR_EACH_OF(name, names.items, names.count) {
        const Folder folder = folder_at(HOME_TEMPLATES "/%s", *name);
        StockImage stock = {.image = part_stat(&folder, PART_IMAGE)};
        _buf_ Buf text = {};
        json_auto_t *settings = NULL;
        if (read_file(AT_FDCWD, folder_at("%s/" TEMPLATE_SETTINGS, folder.path).path, MAX_SETTINGS, &text) ==
                0 &&
            json_parse_stored(buf_str(&text), &settings, NULL) == 0 &&
            STR_COPY(stock.name, str_from(*name)) &&
            STR_COPY(stock.digest, str_from(json_text(settings, "digest"))) && *stock.digest)
            ARRAY_PUSH(list, stock);
        else
            is_whole = false;
    }
    return is_whole;
}

StockImages stock_images_list(void) {
    StockImages list = {};
    list_stock(&list);
    return list;
}

void stock_images_free(StockImages *list) {
    free(TAKE(list->items));
}

typedef struct {
    const char *owner;
    struct stat image;
    Folder *found;
} Search;

static int find_now(void *argument) {
    const Search *search = argument;
    _strv_ Strv names = {};
    list_folder(AT_FDCWD, IMAGE_CACHE, &names);
    FOR_EACH_OF(name, names.items, names.count) {
        Str owner, id;
        if (!str_cut(str_from(*name), '.', &owner, &id) || !str_equal(owner, str_from(search->owner)))
            continue;
        *search->found = folder_at(IMAGE_CACHE "/%s", *name);
        struct stat status = part_stat(search->found, PART_IMAGE);
        if (is_same_inode(&status, &search->image))
            return 1;
    }
    return 0;
}

bool image_cache_find(const char *owner, int image, Folder *ret) {
    Search search = {owner, .found = ret};
    return fstat(image, &search.image) == 0 && fiber_offload(find_now, &search) == 1;
}

static void discard(const Folder *folder) {
    _draft_ Folder draft = {};
    folder_move_to_drafts(folder, &draft, NULL);
}

/* Pins are taken on the event loop too, so the answer holds until the caller yields. */
static bool is_pinned(const Folder *entry) {
    _close_ int image = part_open_readonly(entry, PART_IMAGE);
    return image >= 0 && flock(image, LOCK_EX | LOCK_NB) < 0;
}

static void forget_replaced_stock(void) {
    _stock_images_ StockImages current = {};
    _strv_ Strv names = {}, wanted = {};
    if (list_folder(AT_FDCWD, STOCK_IMAGES, &names) < 0 || !list_stock(&current))
        return;
    ARRAY_FOR_EACH(stock, &current)
        STRV_ADD(&wanted, stock_image_folder(stock->digest).path);
    FOR_EACH_OF(name, names.items, names.count) {
        const Folder folder = folder_at(STOCK_IMAGES "/%s", *name);
        if (!strv_contains(&wanted, folder.path))
            discard(&folder);
    }
}

/* An upload that has failed is kept for as long as anything has its image, so that a retry resumes it. */
static void forget_abandoned_uploads(void) {
    _strv_ Strv names = {};
    list_folder(AT_FDCWD, IMAGE_UPLOADS, &names);
    FOR_EACH_OF(name, names.items, names.count) {
        const Folder upload = folder_at(IMAGE_UPLOADS "/%s", *name);
        if (part_stat(&upload, PART_DISK).st_nlink == 1 || part_stat(&upload, PART_IMAGE).st_nlink == 1)
            discard(&upload);
    }
}

void image_cache_trim(uint64_t limit) {
    if (!path_exists(STATE_IMAGES))
        return;
    forget_replaced_stock();
    forget_abandoned_uploads();

    _cache_listing_ CacheListing listing = {};
    uint64_t kept = 0;
    limit = cache_limit_within_disk(limit);
    cache_list(IMAGE_CACHE, &listing);
    cache_list(WORK_CACHE, &listing);
    ARRAY_FOR_EACH(entry, &listing) {
        const Folder *folder = &entry->folder;
        bool is_image = !is_in_work_folder(folder),
             is_needed = !is_image || part_stat(folder, PART_IMAGE_SAVE).st_nlink > 1;
        fiber_maybe_yield();
        if (is_image && is_needed && part_stat(folder, PART_IMAGE).st_nlink > 1)
            utimensat(AT_FDCWD, folder->path, NULL, 0);
        else if (is_needed && kept + entry->bytes <= limit)
            kept += entry->bytes;
        else if (!is_image || !is_pinned(folder))
            discard(folder);
    }
}
