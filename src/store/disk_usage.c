#include "store/disk_usage.h"

#include "async/fiber.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "store/audit_segments.h"
#include "store/layout.h"
#include "store/sandboxes.h"

typedef struct {
    const json_t *sandboxes, *removed_logs;
    json_t *rows;
    json_t *counted; /* a set of inodes */
} Survey;

static uint64_t measure(Survey *survey, int parent, const char *name) {
    struct stat status;
    if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return 0;
    const char *inode = (const char *)&status.st_ino;
    if (json_object_getn(survey->counted, inode, sizeof(status.st_ino)))
        return 0;
    json_object_setn_new_nocheck(survey->counted, inode, sizeof(status.st_ino), json_null());
    if (!S_ISDIR(status.st_mode))
        return (uint64_t)status.st_blocks * 512;

    _strv_ Strv names = {};
    _close_ int folder = open_folder(parent, name);
    uint64_t bytes = 0;
    list_folder(folder, ".", &names);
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
    _close_ int folder = open_folder(AT_FDCWD, parent.path);
    list_folder(folder, ".", &names);
    for (size_t i = 0; i < names.count; i++)
        add_row(survey, label, names.items[i], measure(survey, folder, names.items[i]));
}

static void add_sandbox(Survey *survey, const char *id, const char *tenant) {
    static const struct {
        const char *kind;
        unsigned parts;
    } kinds[] = {
        {"base", 1U << PART_IMAGE | 1U << PART_BASE_DISK | 1U << PART_BASE_MEMORY},
        {"disk", 1U << PART_DISK},
        {"memory", 1U << PART_MEMORY | 1U << PART_CHANGES | 1U << PART_CAPTURE},
        {"suspended", 1U << PART_SAVE},
    };
    Folder folder = sandbox_folder(id);
    add_each(survey, (RowLabel){"checkpoint", tenant, id}, folder_at("%s/" CHECKPOINTS_FOLDER, folder.path));
    FOR_EACH(entry, kinds) {
        uint64_t bytes = 0;
        for (Part part = 0; part < PART_COUNT; part++)
            if (entry->parts >> part & 1)
                bytes += measure(survey, AT_FDCWD, part_path(&folder, part).path);
        add_row(survey, (RowLabel){entry->kind, tenant, id}, NULL, bytes);
    }
    uint64_t log = 0;
    FOR_EACH(suffix, audit_suffixes)
        log += measure(survey, AT_FDCWD, audit_path(id, *suffix).path);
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

static int survey_now(void *argument) {
    Survey *survey = argument;
    json_auto_t *counted = json_object(); /* large, so it is freed on this thread too */
    _strv_ Strv tenants = {};
    survey->counted = counted;
    add_each(survey, (RowLabel){"template"}, folder_at(HOME_TEMPLATES));
    add_each(survey, (RowLabel){"snapshot"}, folder_at(STATE_SNAPSHOTS));
    list_folder(AT_FDCWD, STATE_TEMPLATES, &tenants);
    for (size_t i = 0; i < tenants.count; i++)
        add_each(survey, (RowLabel){"template", tenants.items[i]},
                 folder_at(STATE_TEMPLATES "/%s", tenants.items[i]));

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
                measure(survey, AT_FDCWD, folder_at(STATE_BUILD_CACHE "/%s", tenants.items[i]).path));
    uint64_t logs = add_removed_logs(survey);
    add_row(survey, (RowLabel){"other"}, "kernel and initrd", measure(survey, AT_FDCWD, HOME_IMAGES));
    uint64_t rest = measure(survey, AT_FDCWD, HOME_STATE);
    add_row(survey, (RowLabel){"other"}, "records and drafts", rest - MIN(rest, logs));
    return 0;
}

int disk_usage_report(const json_t *sandboxes, const json_t *removed_logs, json_t **ret, Error *err) {
    json_auto_t *rows = json_array();
    int r = fiber_offload(survey_now, &(Survey){sandboxes, removed_logs, rows});
    if (r < 0)
        return fail_code(err, r, "cannot measure %s", home_path());
    *ret = TAKE(rows);
    return 0;
}

uint64_t disk_usage_of(const char *path, json_t *counted) {
    return measure(&(Survey){.counted = counted}, AT_FDCWD, path);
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
