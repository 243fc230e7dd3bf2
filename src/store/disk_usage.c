#include "store/disk_usage.h"

#include "async/fiber.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "store/audit_segments.h"
#include "store/file_diff.h"
#include "store/images.h"
#include "store/layout.h"
#include "store/sandboxes.h"
#include "store/save.h"

typedef struct {
    const json_t *sandboxes, *removed_logs;
    json_t *rows;
    json_t *counted; /* a set of inodes and object ids */
    Buf blocks;      /* a bit for each block of the work filesystem that has been counted */
} Survey;

/* Returns whether the bit was clear. */
static bool set_bit(Buf *bits, uint64_t number) {
    size_t missing = number / 8 + 1 - MIN(number / 8 + 1, buf_len(bits));
    memset(buf_reserve(bits, missing), 0, missing);
    buf_commit(bits, missing);
    char *byte = bits->data + number / 8, bit = (char)(1U << number % 8);
    bool was_clear = !(*byte & bit);
    *byte = (char)(*byte | bit);
    return was_clear;
}

/* Of the blocks that this file shares through reflinks, how many bytes have been counted already. */
static uint64_t counted_before(Survey *survey, const char *path) {
    _close_ int file = open_at(AT_FDCWD, path, O_RDONLY, 0);
    Extents extents = {};
    uint64_t bytes = 0;
    file_extents(file, false, &extents);
    ARRAY_FOR_EACH(extent, &extents)
        for (uint64_t at = 0; extent->is_shared && at < extent->end - extent->start; at += SPARSE_PAGE)
            bytes += set_bit(&survey->blocks, (extent->address + at) / SPARSE_PAGE) ? 0 : SPARSE_PAGE;
    free(extents.items);
    return bytes;
}

static uint64_t measure(Survey *survey, Folder parent, const char *name);

/* An image counts as much when only the store has it as when the home does. */
static uint64_t measure_stored_image(Survey *survey, const Folder *parent) {
    _close_ int file = part_open_readonly(parent, PART_IMAGE_SAVE);
    json_auto_t *manifest = save_read_manifest(file);
    const Folder entry = image_cache_entry(manifest);
    save_measure_objects(AT_FDCWD, part_path(parent, PART_IMAGE_SAVE).path, survey->counted);
    if (folder_has(parent, PART_IMAGE))
        return measure(survey, *parent, part_names[PART_IMAGE]);
    if (folder_has(&entry, PART_IMAGE))
        return measure(survey, entry, part_names[PART_IMAGE]);
    return (uint64_t)json_integer_value(json_object_get(manifest, "allocated"));
}

/* A save includes its objects, wherever they are. */
static uint64_t measure_file(Survey *survey, const Folder *parent, const char *name, uint64_t bytes) {
    Folder file = folder_at("%s/%s", parent->path, name);
    ObjectId id;
    if (streq(parent->path, STATE_OBJECTS) && object_id_parse(name, &id) && id_set_has(survey->counted, &id))
        return 0;
    if (streq(name, part_names[PART_IMAGE_SAVE]))
        return bytes + measure_stored_image(survey, parent);
    if (is_save_file(parent->path, name))
        return bytes + save_measure_objects(AT_FDCWD, file.path, survey->counted);
    return is_in_work_folder(&file) ? bytes - MIN(bytes, counted_before(survey, file.path)) : bytes;
}

static uint64_t measure_folder(Survey *survey, Folder folder);

static uint64_t measure(Survey *survey, Folder parent, const char *name) {
    Folder path = folder_at("%s/%s", parent.path, name);
    struct stat status;
    if (streq(path.path, HOME_WORK) || lstat(path.path, &status) < 0)
        return 0;
    const uint64_t inode[] = {status.st_dev, status.st_ino, 0}; /* of another length than an object's id */
    if (json_object_getn(survey->counted, (const char *)inode, sizeof(inode)))
        return 0;
    json_object_setn_new_nocheck(survey->counted, (const char *)inode, sizeof(inode), json_null());
    return S_ISDIR(status.st_mode) ? measure_folder(survey, path)
                                   : measure_file(survey, &parent, name, (uint64_t)status.st_blocks * 512);
}

/* Of all that is in the folder, but for the work filesystem. */
static uint64_t measure_folder(Survey *survey, Folder folder) {
    _strv_ Strv names = {};
    uint64_t bytes = 0;
    list_folder(AT_FDCWD, folder.path, &names);
    for (size_t i = 0; i < names.count; i++)
        bytes += measure(survey, folder, names.items[i]);
    return bytes;
}

typedef struct {
    const char *kind, *tenant, *sandbox;
} RowLabel;

static void add_row(Survey *survey, RowLabel label, const char *name, uint64_t bytes) {
    if (bytes > 0)
        json_array_append_new(survey->rows, json_pack("{ss, ss?, ss?, so?, sI}", "kind", label.kind, "tenant",
                                                      label.tenant, "sandbox", label.sandbox, "name",
                                                      name ? json_sanitized(str_from(name)) : NULL, "bytes",
                                                      (json_int_t)bytes));
}

static void add_each(Survey *survey, RowLabel label, Folder parent) {
    _strv_ Strv names = {};
    list_folder(AT_FDCWD, parent.path, &names);
    for (size_t i = 0; i < names.count; i++)
        add_row(survey, label, names.items[i], measure(survey, parent, names.items[i]));
}

static void add_sandbox(Survey *survey, const char *id, const char *tenant) {
    static const struct {
        const char *kind;
        bool is_work;
        unsigned parts;
    } kinds[] = {
        {"base", false,
         1U << PART_IMAGE | 1U << PART_IMAGE_SAVE | 1U << PART_BASE_DISK | 1U << PART_BASE_MEMORY},
        {"disk", true, 1U << PART_DISK},
        {"memory", true, 1U << PART_MEMORY | 1U << PART_CHANGES | 1U << PART_CAPTURE},
        {"suspended", false, 1U << PART_SAVE},
    };
    Folder folder = sandbox_folder(id), work = sandbox_work_folder(&folder);
    add_each(survey, (RowLabel){"checkpoint", tenant, id}, folder_at("%s/" CHECKPOINTS_FOLDER, folder.path));
    FOR_EACH(entry, kinds) {
        uint64_t bytes = 0;
        for (Part part = 0; part < PART_COUNT; part++)
            if (entry->parts >> part & 1)
                bytes += measure(survey, entry->is_work ? work : folder, part_names[part]);
        add_row(survey, (RowLabel){entry->kind, tenant, id}, NULL, bytes);
    }
    add_row(survey, (RowLabel){"snapshot", tenant, id}, NULL,
            measure_folder(survey, sandbox_last_snapshot(&folder)) +
                measure(survey, folder_at(WORK_CACHE), id));
    add_each(survey, (RowLabel){"volume copy", tenant, id}, folder_at("%s/" COPIES_FOLDER, work.path));
    uint64_t log = 0;
    FOR_EACH(suffix, audit_suffixes)
        log += measure(survey, folder_at(STATE_AUDIT), strrchr(audit_path(id, *suffix).path, '/') + 1);
    add_row(survey, (RowLabel){"audit", tenant, id}, NULL, log);
}

/* Adds a row for each tenant's logs of removed sandboxes, sized as they count against its quota. Returns
 * the sum. */
static uint64_t add_removed_logs(Survey *survey) {
    uint64_t sum = 0;
    size_t i;
    const json_t *row;
    json_array_foreach(survey->removed_logs, i, row) {
        uint64_t bytes = (uint64_t)json_integer_value(json_object_get(row, "bytes"));
        add_row(survey, (RowLabel){"audit", json_text(row, "tenant")}, "removed sandboxes", bytes);
        sum += bytes;
    }
    return sum;
}

static void add_volumes(Survey *survey) {
    _strv_ Strv tenants = {};
    list_folder(AT_FDCWD, STATE_VOLUMES, &tenants);
    FOR_EACH_OF(tenant, tenants.items, tenants.count)
        add_each(survey, (RowLabel){"volume", *tenant}, folder_at(STATE_VOLUMES "/%s", *tenant));
}

static void add_stock_templates(Survey *survey) {
    _stock_images_ StockImages stocks = stock_images_list();
    ARRAY_FOR_EACH(stock, &stocks) {
        const Folder stored = stock_image_folder(stock->digest);
        uint64_t bytes = measure(survey, folder_at(HOME_TEMPLATES), stock->name),
                 in_store = measure_folder(survey, stored);
        add_row(survey, (RowLabel){"template"}, stock->name, bytes + (stock->image.st_nlink ? 0 : in_store));
    }
    add_each(survey, (RowLabel){"template"}, folder_at(HOME_TEMPLATES)); /* any that are damaged */
}

static int survey_now(void *argument) {
    Survey *survey = argument;
    json_auto_t *counted = json_object(); /* large, so it is freed on this thread too */
    _strv_ Strv tenants = {};
    survey->counted = counted;
    add_stock_templates(survey);
    add_each(survey, (RowLabel){"snapshot"}, folder_at(WORK_SNAPSHOTS));
    list_folder(AT_FDCWD, STATE_TEMPLATES, &tenants);
    for (size_t i = 0; i < tenants.count; i++)
        add_each(survey, (RowLabel){"template", tenants.items[i]},
                 folder_at(STATE_TEMPLATES "/%s", tenants.items[i]));
    add_volumes(survey);

    const char *id;
    const json_t *tenant;
    json_object_foreach((json_t *)survey->sandboxes, id, tenant) {
        TRY(offload_check());
        add_sandbox(survey, id, json_string_value(tenant));
    }
    strv_free(&tenants);
    list_folder(AT_FDCWD, STATE_BUILD_CACHE, &tenants);
    for (size_t i = 0; i < tenants.count; i++)
        add_row(survey, (RowLabel){"build cache", tenants.items[i]}, NULL,
                measure(survey, folder_at(STATE_BUILD_CACHE), tenants.items[i]));
    add_each(survey, (RowLabel){"backup"}, folder_at(STATE_BACKUPS));
    uint64_t logs = add_removed_logs(survey);
    add_row(survey, (RowLabel){"other"}, "kernel and initrd", measure_folder(survey, folder_at(HOME_IMAGES)));
    add_row(survey, (RowLabel){"other"}, "cache", measure_folder(survey, folder_at(WORK_CACHE)));
    add_row(survey, (RowLabel){"other"}, "shared pieces", measure_folder(survey, folder_at(STATE_OBJECTS)));
    uint64_t rest =
        measure_folder(survey, folder_at(HOME_STATE)) + measure_folder(survey, folder_at(WORK_DRAFTS));
    add_row(survey, (RowLabel){"other"}, "records and drafts", rest - MIN(rest, logs));
    return 0;
}

int disk_usage_report(const json_t *sandboxes, const json_t *removed_logs, json_t **ret, Error *err) {
    json_auto_t *rows = json_array();
    Survey survey = {sandboxes, removed_logs, rows};
    int r = fiber_offload(survey_now, &survey);
    buf_free(&survey.blocks);
    if (r < 0)
        return fail_code(err, r, "cannot measure %s", home_path());
    *ret = TAKE(rows);
    return 0;
}

uint64_t disk_usage_of(const char *path, json_t *counted) {
    return measure_folder(&(Survey){.counted = counted}, folder_at("%s", path));
}

typedef struct {
    const char *tenant;
    TenantDiskUsage *space;
} TenantSurvey;

static int survey_tenant(void *argument) {
    const TenantSurvey *survey = argument;
    json_auto_t *counted = json_object();
    survey->space->templates = disk_usage_of(folder_at(STATE_TEMPLATES "/%s", survey->tenant).path, counted);
    survey->space->cache = disk_usage_of(folder_at(STATE_BUILD_CACHE "/%s", survey->tenant).path, counted);
    return 0;
}

int disk_usage_of_tenant(const char *tenant, TenantDiskUsage *ret) {
    return fiber_offload(survey_tenant, &(TenantSurvey){tenant, ret});
}
