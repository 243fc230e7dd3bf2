#include "template/build/mounts.h"

#include "base/fd.h"
#include "node/admission.h"
#include "store/sparse.h"

static Folder cache_of(const char *tenant, const StepMount *mount) {
    _free_ char *key = xasprintf(CACHE_MOUNT_PREFIX "%s", mount->key.hex);
    return cache_entry(tenant, key);
}

static char *cache_path(const StepMount *mount) {
    return xasprintf(GUEST_BUILD_SCRATCH "/%s", mount->key.hex);
}

/* The caches may begin with half of the drive, so however they grow from build to build, a step has room. */
static uint64_t cache_limit(const Mounts *mounts) {
    return mounts->builder->sandbox->spec.size.disk / 2;
}

/* Files from outside a stage become root's. */
static int unpack_files(const Mounts *mounts, const StepFiles *files, const char *path, Error *err) {
    Folder entry = cache_entry(mounts->tenant, step_files_key(files));
    _close_ int content = TRY(cache_open_content(&entry, err));
    return builder_copy(mounts->builder, &(CopyDestination){path, files->uploads ? "0:0" : NULL, .mode = -1},
                        content, err);
}

/* Returns 0 if there is nothing to restore. */
static int restore_cache(Mounts *mounts, const StepMount *mount, const char *path, Error *err) {
    Folder entry = cache_of(mounts->tenant, mount);
    _close_ int content = cache_open_content(&entry, NULL);
    uint64_t size = content < 0 ? 0 : layers_of(content).size;
    if (content < 0)
        return 0;
    if (mounts->restored + size > cache_limit(mounts))
        return build_progress_note(
            &mounts->builder->progress,
            "the cache at %s starts empty, as the caches would fill half of the build's disk; "
            "give it a larger --disk",
            mount->target);
    mounts->restored += size;
    int r = builder_copy(mounts->builder, &(CopyDestination){path, .mode = -1}, content, err);
    if (r == -EINVAL || r == -E2BIG || r == -EEXIST) { /* it would fail every later build too */
        cache_drop(&entry);
        return fail_context(err, r, "the cache at %.200s was unusable, and the next build starts it empty",
                            mount->target);
    }
    return r ?: 1;
}

static int prepare_cache(Mounts *mounts, const StepMount *mount, const char *path, Error *err) {
    ARRAY_FOR_EACH(known, &mounts->caches) {
        if (!streq((*known)->key.hex, mount->key.hex))
            continue;
        *known = mount->is_read_only ? *known : mount;
        return 0;
    }
    if (!TRY(restore_cache(mounts, mount, path, err)) && step_files_key(&mount->files))
        TRY(unpack_files(mounts, &mount->files, path, err));
    ARRAY_PUSH(&mounts->caches, mount);
    return 0;
}

/* A secret's name is like a variable's, while an id is often like npm-token. */
static bool names_secret(const char *id, const char *name) {
    for (; *id && *name; id++, name++)
        if ((is_alnum(*id) ? to_lower(*id) : '_') != to_lower(*name))
            return false;
    return *id == *name;
}

/* Leaves NULL for a secret that the build lacks, unless that is required. */
static int find_placeholder(const Mounts *mounts, const StepMount *mount, json_t **ret, Error *err) {
    const Strv *names = &mounts->policy->secrets;
    for (size_t i = 0; i < names->count; i++)
        if (streq(names->items[i], mount->id) || (!*ret && names_secret(mount->id, names->items[i])))
            *ret = json_object_get(mounts->policy->env, names->items[i]);
    if (!*ret && mount->is_required)
        return fail(err, -ENOENT, "it requires the secret %.100s; give the build a --secret of that name",
                    mount->id);
    return 0;
}

/* Puts the mount's files in place, and adds it to `list` for the guest, or to `env`. */
static int prepare_mount(Mounts *mounts, const StepMount *mount, size_t number, Buf *list, json_t *env,
                         Error *err) {
    static const char *const types[] = {[MOUNT_BIND] = "bind",
                                        [MOUNT_CACHE] = "cache",
                                        [MOUNT_TMPFS] = "tmpfs",
                                        [MOUNT_SECRET] = "file",
                                        [MOUNT_FILE] = "file"};
    _free_ char *source =
        mount->type == MOUNT_CACHE ? cache_path(mount) : xasprintf(GUEST_BUILD_STEP_FILES "/%zu", number);
    json_t *placeholder = NULL;
    if (mount->type == MOUNT_SECRET) {
        TRY(find_placeholder(mounts, mount, &placeholder, err));
        if (placeholder && mount->variable)
            json_object_set(env, mount->variable, placeholder);
        if (!placeholder || !mount->target)
            return 0;
    }
    TRY(builder_add_scratch(mounts->builder, err));
    TRY(mount->type == MOUNT_BIND ? unpack_files(mounts, &mount->files, source, err) : 0);
    TRY(mount->type == MOUNT_CACHE ? prepare_cache(mounts, mount, source, err) : 0);
    guest_build_mount_add(
        list, &(GuestBuildMount){types[mount->type], mount->target, source,
                                 placeholder ? json_str(placeholder) : str_from(mount->content),
                                 (uint64_t)mount->size, (uint64_t)mount->uid, (uint64_t)mount->gid,
                                 (uint64_t)mount->mode, mount->is_read_only});
    return 0;
}

int mounts_run_step(Mounts *mounts, const Step *step, usec_t timeout, Error *err) {
    json_auto_t *env = json_object();
    _buf_ Buf list = {};
    _call_ Call held = {};
    json_object_update(env, step->uncached_env);
    json_object_update(env, step->env);
    for (size_t i = 0; i < step->n_mounts; i++)
        TRY(prepare_mount(mounts, &step->mounts[i], i, &list, env, err));
    TRY(buf_len(&list) > 0 ? builder_mount(mounts->builder, &list, &held, err) : 0);
    TRY(builder_run(mounts->builder, &(BuildCommand){step->argv, env, step->user, step->cwd, timeout}, err));
    return buf_len(&list) > 0 ? builder_unmount(mounts->builder, &held, err) : 0;
}

static int keep_cache(const Mounts *mounts, const StepMount *mount, Error *err) {
    _free_ char *path = cache_path(mount);
    _upload_ Upload upload = UPLOAD_CLOSED;
    Folder entry = cache_of(mounts->tenant, mount);
    TRY(admission_to_store(mounts->node, mounts->tenant, err));
    upload.room = admission_disk_left(mounts->node, mounts->tenant);
    TRY(upload_begin(&upload, err));
    TRY(builder_export(mounts->builder, path, NULL, cache_limit(mounts), &upload, err));
    return upload_commit(&upload, &entry, err);
}

int mounts_keep_caches(Mounts *mounts) {
    ARRAY_FOR_EACH(mount, &mounts->caches) {
        Error why = {};
        int r = (*mount)->is_read_only ? 0 : keep_cache(mounts, *mount, &why);
        if (r == -ECANCELED)
            return r;
        if (r < 0)
            TRY(build_progress_note(&mounts->builder->progress, "the cache at %s was not kept: %s",
                                    (*mount)->target, error_message(r, &why)));
    }
    return 0;
}

void mounts_free(Mounts *mounts) {
    free(mounts->caches.items);
}

void mounts_drop_caches(const BuildDefinition *definition, const char *tenant) {
    FOR_EACH_OF(stage, definition->stages, definition->n_stages)
        FOR_EACH_OF(step, stage->steps, stage->n_steps)
            FOR_EACH_OF(mount, step->mounts, step->n_mounts) {
                Folder entry = cache_of(tenant, mount);
                if (mount->type == MOUNT_CACHE)
                    cache_drop(&entry);
            }
}
