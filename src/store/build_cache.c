#include "store/build_cache.h"

#include <unistd.h>

#include "async/fiber.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "store/disk_usage.h"
#include "store/layout.h"
#include "store/pack.h"

#define MAX_UPLOAD (256 * GIB)

enum {
    MAX_KEY = 80
};

static int report(int result, Error *err) {
    return result < 0 ? fail_code(err, result, "cannot write to %s/" STATE_BUILD_CACHE, home_path()) : 0;
}

int cache_key_check(const char *key, Error *err) {
    if (!str_is_word(str_from(key), "-") || strlen(key) > MAX_KEY)
        return fail(err, -EINVAL, "\"%.100s\" cannot be a key; use up to %d letters, digits and hyphens", key,
                    MAX_KEY);
    return 0;
}

bool cache_key_is_reserved(const char *key) {
    size_t digits = strspn(key, "0123456789abcdef");
    return (digits == sizeof(Sha256) - 1 && !key[digits]) ||
           str_strip_prefix(&(Str){key, strlen(key)}, STR(CACHE_MOUNT_PREFIX));
}

Folder cache_entry(const char *tenant, const char *key) {
    return folder_at(STATE_BUILD_CACHE "/%s/%s", tenant, key);
}

bool cache_has(const Folder *entry) {
    return utimensat(AT_FDCWD, entry->path, NULL, 0) == 0;
}

int cache_open_content(const Folder *entry, Error *err) {
    int file = cache_has(entry) ? part_open_readonly(entry, PART_CONTENT) : -ENOENT;
    return file < 0 ? fail(err, -EAGAIN, "the build cache has lost an upload; build again") : file;
}

void cache_drop(const Folder *entry) {
    _draft_ Folder dropped = {};
    folder_move_to_drafts(entry, &dropped, NULL);
}

typedef struct {
    const char *name;
    usec_t used;
} Use;

static int newest_first(const void *a, const void *b) {
    usec_t first = ((const Use *)a)->used, second = ((const Use *)b)->used;
    return (first < second) - (first > second);
}

typedef struct {
    const char *tenant;
    uint64_t limit;
    Strv *surplus;
} TrimJob;

static int find_surplus(void *argument) {
    const TrimJob *job = argument;
    _strv_ Strv names = {};
    list_folder(AT_FDCWD, cache_entry(job->tenant, "").path, &names);
    _free_ Use *uses = xcalloc(names.count + 1, sizeof(Use));
    for (size_t i = 0; i < names.count; i++) {
        struct stat status = {};
        stat(cache_entry(job->tenant, names.items[i]).path, &status);
        uses[i] =
            (Use){names.items[i], (usec_t)status.st_mtime * SEC + (usec_t)status.st_mtim.tv_nsec / 1000};
    }
    qsort(uses, names.count, sizeof(Use), newest_first);

    json_auto_t *counted = json_object();
    uint64_t total = 0;
    for (size_t i = 0; i < names.count; i++)
        if ((total += disk_usage_of(cache_entry(job->tenant, uses[i].name).path, counted)) >= job->limit)
            STRV_ADD(job->surplus, uses[i].name);
    return 0;
}

int cache_trim(const char *tenant, uint64_t limit, bool (*is_building)(const char *tenant)) {
    _strv_ Strv surplus = {};
    TRY(is_building(tenant) ? -EAGAIN : fiber_offload(find_surplus, &(TrimJob){tenant, limit, &surplus}));
    for (size_t i = surplus.count; i-- > 0;) {
        /* Nothing yields between this check and the rename, so no build can have started to use the entry. */
        if (is_building(tenant))
            return -EAGAIN;
        Folder entry = cache_entry(tenant, surplus.items[i]);
        cache_drop(&entry);
    }
    return 0;
}

int upload_begin(Upload *upload, Error *err) {
    TRY(draft_new(&upload->draft, err));
    upload->file = TRY(part_new(&upload->draft, PART_CONTENT, err));
    return 0;
}

/* A last window that is not full is padded with zeroes, and then cut. */
static int write_window(void *argument) {
    Upload *upload = argument;
    size_t length = MIN(buf_len(&upload->pending), WINDOW_SIZE);
    memset(buf_reserve(&upload->pending, WINDOW_SIZE - length + 1), 0, WINDOW_SIZE - length);
    TRY(window_write(upload->file, upload->size, buf_str(&upload->pending).ptr));
    buf_consume(&upload->pending, length);
    upload->size += length;
    return ftruncate(upload->file, (off_t)upload->size) < 0 ? negative_errno() : 0;
}

int upload_add(Upload *upload, Str bytes, Error *err) {
    if (upload->size > MAX_UPLOAD)
        return fail(err, -EFBIG, "a build takes in at most 256 GiB at a time; split it");
    if (upload->size > upload->room)
        return fail(
            err, ERR_QUOTA_EXCEEDED,
            "the build's files would exceed the tenant's disk quota; run `airlock template prune`, or "
            "have the quota raised");
    buf_append(&upload->pending, bytes);
    while (buf_len(&upload->pending) >= WINDOW_SIZE)
        TRY(report(fiber_offload(write_window, upload), err));
    return 0;
}

int upload_commit(Upload *upload, const Folder *entry, Error *err) {
    return report(fiber_offload(write_window, upload), err) ?: folder_commit(&upload->draft, entry, err);
}

void upload_close(Upload *upload) {
    fd_close(&upload->file);
    buf_free(&upload->pending);
    draft_discard(&upload->draft);
}

typedef struct {
    Pack pack;
    Layers image; /* that is packed, or unpacked into */
} PackJob;

static int pack_now(void *argument) {
    PackJob *job = argument;
    return pack_write(&job->pack, &job->image);
}

int cache_pack(const Folder *draft, const char *key, int disk, Error *err) {
    _files_ Files files = FILES_CLOSED;
    TRY(files_open(draft, &files, err));
    _close_ int out = TRY(part_new(draft, PART_CONTENT, err));
    PackJob job = {{.file = out, .base = files.of[PART_IMAGE], .owner = sha256(str_from(key))},
                   layers_of(disk)};
    return report(fiber_offload(pack_now, &job), err);
}

static int unpack_now(void *argument) {
    const PackJob *job = argument;
    return pack_read(&job->pack, job->image.size, job->image.bottom);
}

int cache_unpack(const Files *entry, const char *key, uint64_t size, const Folder *draft, Part part,
                 Error *err) {
    int content = entry->of[PART_CONTENT];
    if (content < 0)
        TRY(part_copy(draft, part, layers_of(entry->of[PART_IMAGE]), err));
    _close_ int out = TRY(part_open(draft, part, err));
    if (content < 0)
        return report(ftruncate(out, (off_t)size) < 0 ? negative_errno() : 0, err);

    PackJob job = {{content, 0, layers_of(content).size, entry->of[PART_IMAGE], sha256(str_from(key))},
                   {out, -1, size}};
    int r = fiber_offload(unpack_now, &job);
    return r == ERR_DAMAGED || r == -ESTALE
               ? fail(err, ERR_DAMAGED, "the build cache is damaged; run `airlock template prune`")
               : report(r, err);
}

typedef struct {
    const Folder *entry;
    int image;
    Sha256 digest;
} DigestJob;

static int digest_now(void *argument) {
    DigestJob *job = argument;
    struct stat image = {};
    fstat(job->image, &image); /* another build may have replaced the entry since it was opened */
    Folder note =
        folder_at("%s/digest-%jd.%ld", job->entry->path, (intmax_t)image.st_mtime, image.st_mtim.tv_nsec);
    _buf_ Buf text = {};
    if (read_file(AT_FDCWD, note.path, KIB, &text) == 0 && buf_len(&text) == sizeof(job->digest.hex) - 1)
        return !STR_COPY(job->digest.hex, buf_str(&text));
    return sha256_of_sparse_file(job->image, &job->digest)
               ?: write_file(AT_FDCWD, note.path, str_from(job->digest.hex), 0600);
}

int cache_digest(const Folder *entry, int image, Sha256 *ret, Error *err) {
    DigestJob job = {entry, image};
    TRY(report(fiber_offload(digest_now, &job), err));
    *ret = job.digest;
    return 0;
}
