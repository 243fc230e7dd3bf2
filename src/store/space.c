#include "store/space.h"

#include "base/fd.h"
#include "base/fiber.h"
#include "base/fs.h"
#include "base/home.h"
#include "store/audit_log.h"
#include "store/sandboxes.h"

typedef struct {
    const json_t *sandboxes;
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
} Heading;

static void add_row(Survey *survey, Heading heading, const char *name, uint64_t bytes) {
    if (bytes > 0)
        json_array_append_new(survey->rows, json_pack("{ss, ss?, ss?, so?, sI}", "kind", heading.kind,
                                                      "tenant", heading.tenant, "sandbox", heading.sandbox,
                                                      "name", name ? json_sanitized(str_from(name)) : NULL,
                                                      "bytes", (json_int_t)bytes));
}

static void add_each(Survey *survey, Heading heading, Folder parent) {
    _strv_ Strv names = {};
    _close_ int folder = open_folder(AT_FDCWD, parent.path);
    list_folder(folder, ".", &names);
    for (size_t i = 0; i < names.count; i++)
        add_row(survey, heading, names.items[i], measure(survey, folder, names.items[i]));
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
    add_each(survey, (Heading){"checkpoint", tenant, id}, folder_at("%s/checkpoints", folder.path));
    FOR_EACH(entry, kinds) {
        uint64_t bytes = 0;
        for (Part part = 0; part < PART_COUNT; part++)
            if (entry->parts >> part & 1)
                bytes += measure(survey, AT_FDCWD, folder_at("%s/%s", folder.path, part_names[part]).path);
        add_row(survey, (Heading){entry->kind, tenant, id}, NULL, bytes);
    }
    add_row(survey, (Heading){"audit", tenant, id}, NULL,
            measure(survey, AT_FDCWD, folder_at(HOME_AUDIT "/%s", id).path) +
                measure(survey, AT_FDCWD, folder_at(HOME_AUDIT "/%s" AUDIT_CHAIN_SUFFIX, id).path));
}

static int survey_now(void *argument) {
    Survey *survey = argument;
    _strv_ Strv tenants = {};
    add_each(survey, (Heading){"template"}, folder_at(HOME_TEMPLATES));
    add_each(survey, (Heading){"snapshot"}, folder_at(HOME_SNAPSHOTS));
    list_folder(AT_FDCWD, HOME_TENANT_TEMPLATES, &tenants);
    for (size_t i = 0; i < tenants.count; i++)
        add_each(survey, (Heading){"template", tenants.items[i]},
                 folder_at(HOME_TENANT_TEMPLATES "/%s", tenants.items[i]));

    const char *id;
    const json_t *tenant;
    json_object_foreach((json_t *)survey->sandboxes, id, tenant) {
        TRY(offload_check());
        add_sandbox(survey, id, json_string_value(tenant));
    }
    strv_free(&tenants);
    list_folder(AT_FDCWD, HOME_BUILD_CACHE, &tenants);
    for (size_t i = 0; i < tenants.count; i++)
        add_row(survey, (Heading){"build cache", tenants.items[i]}, NULL,
                measure(survey, AT_FDCWD, folder_at(HOME_BUILD_CACHE "/%s", tenants.items[i]).path));
    add_row(survey, (Heading){"audit"}, "removed sandboxes", measure(survey, AT_FDCWD, HOME_AUDIT));
    add_row(survey, (Heading){"other"}, "kernel and agent", measure(survey, AT_FDCWD, HOME_IMAGES));
    add_row(survey, (Heading){"other"}, "records and drafts", measure(survey, AT_FDCWD, HOME_STATE));
    return 0;
}

int space_measure(const json_t *sandboxes, json_t **ret, Error *err) {
    json_auto_t *rows = json_array(), *counted = json_object();
    int r = fiber_offload(survey_now, &(Survey){sandboxes, rows, counted});
    if (r < 0)
        return fail_code(err, r, "cannot measure %s", home_path());
    *ret = TAKE(rows);
    return 0;
}

uint64_t space_of(const char *path, json_t *counted) {
    return measure(&(Survey){.counted = counted}, AT_FDCWD, path);
}
