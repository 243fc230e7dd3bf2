/* Every step has a key, a hash of the step and of all that came before it. The image after each step is
 * stored in the build cache under that key. A stage starts from the cache too, so a build consists of just
 * the steps whose results are not there yet.
 *
 * The last step of a stage is stored as a whole image. Most others are stored as the difference from the
 * image before them. What a COPY --from takes is first exported from the other stage into the cache, as if a
 * client had uploaded it. So a build runs one sandbox at a time.
 *
 * What an ADD downloads goes into the cache in the same way. Unless a checksum pins it, its content is part
 * of the step's key, so the downloads come before all other work. */
#include "template/build/build.h"

#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "image/ext4.h"
#include "node/admission.h"
#include "sandbox/cold_boot.h"
#include "sandbox/host_calls.h"
#include "sandbox/images.h"
#include "sandbox/template_snapshot.h"
#include "sandbox/transfer_events.h"
#include "store/collector.h"
#include "template/build/mounts.h"
#include "template/catalogue.h"

typedef struct Build {
    const BuildRequest *request;
    BuildDefinition definition;
    bool is_done[MAX_STAGES];
    LIST_ENTRY(Build) link;
} Build;

static LIST_HEAD(, Build) running_builds;

static Folder entry_of(const Build *build, const char *key) {
    return cache_entry(build->request->tenant, key);
}

static int report(const Build *build, json_t *event) {
    return build->request->progress.report(build->request->progress.context, event);
}

static bool is_cached(const Build *build, const char *key) {
    Folder entry = entry_of(build, key);
    return cache_has(&entry);
}

/* How many of the stage's steps need not be run. Even with no_cache, an image's layers are not applied again.
 */
static size_t count_cached(const Build *build, const Stage *stage) {
    size_t count =
        stage->no_cache_from < 0 ? stage->n_steps : MIN(stage->n_steps, (size_t)stage->no_cache_from);
    if (build->definition.ignores_cache)
        count = count > 0 && stage->steps[0].kind == STEP_LAYERS && stage->parent < 0;
    while (count > 0 && !is_cached(build, stage_key(stage, count).hex))
        count--;
    return count;
}

static bool must_export(const Build *build, const StepFiles *files) {
    return files->from >= 0 && !files->download &&
           (build->definition.ignores_cache || !is_cached(build, files->key.hex));
}

static void find_missing_of(const Build *build, const Step *step, bool *is_needed, json_t *missing) {
    const StepFiles *files;
    for (size_t n = 0; (files = step_files(step, n)); n++) {
        if (must_export(build, files))
            is_needed[files->from] = true;
        for (size_t i = 0; i < json_array_size(files->uploads); i++)
            if (!is_cached(build, json_string_value(json_array_get(files->uploads, i))))
                json_array_append(missing, json_array_get(files->uploads, i));
    }
}

/* Stages depend only on earlier ones, so one pass from the last finds all that are needed. A step that
 * follows a download that has not run yet counts as not cached. */
static void find_missing(const Build *build, json_t *missing) {
    bool is_needed[MAX_STAGES] = {};
    is_needed[build->definition.n_stages - 1] = true;
    for (size_t index = build->definition.n_stages; index-- > 0;) {
        const Stage *stage = &build->definition.stages[index];
        size_t first = is_needed[index] ? count_cached(build, stage) : stage->n_steps;
        if (is_needed[index] && first == 0 && stage->parent >= 0)
            is_needed[stage->parent] = true;
        for (size_t i = first; i < stage->n_steps; i++)
            find_missing_of(build, &stage->steps[i], is_needed, missing);
    }
}

/* The stage whose steps, or whose template, made the image that this one has after `count` steps. */
static const Stage *image_source(const Build *build, const Stage *stage, size_t *count) {
    while (*count == 0 && stage->parent >= 0) {
        stage = &build->definition.stages[stage->parent];
        *count = stage->n_steps;
    }
    return stage;
}

/* Opens the files of the stage's image after `count` steps. They have no PART_IMAGE if it is still empty. */
static int open_image_after(const Build *build, const Stage *stage, size_t count, Files *ret, Error *err) {
    stage = image_source(build, stage, &count);
    Folder entry = entry_of(build, stage_key(stage, count).hex);
    if (count > 0)
        return files_open(&entry, ret, err);
    ret->of[PART_IMAGE] = fcntl(stage->template.image, F_DUPFD_CLOEXEC, 0);
    return 0;
}

static int make_spec(const Build *build, const Stage *stage, SandboxSpec *ret, Error *err) {
    const BuildRequest *request = build->request;
    json_auto_t *settings = json_pack("{ss}", "user", "root");
    json_auto_t *asked = json_pack("{ss, sI, sI, sI, ss, sb, s{ss}}", "template", request->name, "cpus",
                                   (json_int_t)build->definition.size.cpus, "memory",
                                   (json_int_t)build->definition.size.memory, "disk", (json_int_t)stage->disk,
                                   "idle", "never", "leased", true, "labels", "airlock/build", request->name);
    TRY(spec_from_request(asked, &(Template){.settings = settings}, request->tenant, request->node->driver,
                          ret, err));
    ret->is_builder = true;
    ret->ticket = request->ticket;
    spec_set_text(&ret->key, request->key);
    _effective_policy_ EffectivePolicy *policy = effective_policy_from_json(request->policy);
    spec_set_policy(ret, policy);
    return 0;
}

/* Starts a sandbox on the stage's image as it is after `count` steps, whose files are `state`. One that is
 * offline has the policy that allows nothing, so not even root in it can reach anything. */
static int start_builder(const Build *build, const Stage *stage, size_t count, const Files *state,
                         bool is_offline, Builder *builder, Error *err) {
    _draft_ Folder draft = {};
    _spec_ SandboxSpec spec = {};
    _effective_policy_ EffectivePolicy *closed = effective_policy_from_json(NULL);
    TRY(make_spec(build, stage, &spec, err));
    if (is_offline)
        spec_set_policy(&spec, closed);
    TRY(draft_new(&draft, err));
    Folder disk = part_path(&draft, PART_DISK);
    TRY(state->of[PART_IMAGE] < 0
            ? ext4_make_empty_image(disk.path, stage->disk, err)
            : cache_unpack(state, stage_key(stage, count).hex, stage->disk, &draft, PART_DISK, err));
    builder->progress = build->request->progress;
    return builder_start(builder, build->request->node, &spec, &draft, err);
}

static int apply_layers(const Build *build, Builder *builder, const json_t *uploads, Error *err) {
    for (size_t i = 0; i < json_array_size(uploads); i++) {
        Folder entry = entry_of(build, json_string_value(json_array_get(uploads, i)));
        _close_ int content = TRY(cache_open_content(&entry, err));
        TRY(builder_apply_layer(builder, content, err));
    }
    return 0;
}

static int copy_files(const Build *build, Builder *builder, const Step *step, Error *err) {
    const char *key = step_files_key(&step->files);
    const CopyDestination destination = {
        step->to,          step->owner,
        step->within,      step->mode,
        step->mode_change, (step->unpacks ? FLAG_UNPACK : 0) | (step->replaces ? FLAG_REPLACE : 0)};
    Folder entry = entry_of(build, key ?: "");
    _close_ int content = key ? TRY(cache_open_content(&entry, err)) : -1;
    return builder_copy(builder, &destination, content, err);
}

static int run_step(const Build *build, Mounts *mounts, const Step *step, Error *err) {
    switch (step->kind) {
    case STEP_LAYERS:
        return apply_layers(build, mounts->builder, step->files.uploads, err);
    case STEP_COPY:
        return copy_files(build, mounts->builder, step, err);
    default:
        return mounts_run_step(mounts, step, build->definition.step_timeout, err);
    }
}

static int make_read_only(const Folder *draft, Error *err) {
    _close_ int image = TRY(part_open(draft, PART_IMAGE, err));
    return fchmod(image, 0444) < 0 ? fail_errno(err, "cannot finish the image") : 0;
}

/* Caches the builder's disk: as the difference from the image `base`, or whole if that is -1. */
static int store_image(const Build *build, Builder *builder, const Step *step, int base, Error *err) {
    _draft_ Folder draft = {};
    TRY(admission_to_store(build->request->node, build->request->tenant, err));
    _close_ int disk = TRY(builder_flush(builder, err));
    Folder entry = entry_of(build, step->key.hex);
    TRY(draft_new(&draft, err));
    TRY(base < 0 ? part_copy(&draft, PART_IMAGE, layers_of(disk), err) ?: make_read_only(&draft, err)
                 : link_image(&draft, base, err) ?: cache_pack(&draft, step->key.hex, disk, err));
    return folder_commit(&draft, &entry, err);
}

static int report_step(const Build *build, const Step *step, bool is_in_cache) {
    return report(build, json_pack("{ss, ss, sb, sI, sI}", "event", "step", "text", step->text, "cached",
                                   is_in_cache, "number", (json_int_t)step->number, "count",
                                   (json_int_t)build->definition.n_steps));
}

/* Runs the steps from `first` up to `end`. `state` is the image before them, and moves along. */
static int run_steps(const Build *build, const Stage *stage, size_t first, size_t end, Files *state,
                     Mounts *mounts, Error *err) {
    Builder *builder = mounts->builder;
    if (state->of[PART_IMAGE] >= 0 && !stage->holds_files_only)
        TRY(builder_trust_gateway(builder, err));

    for (size_t i = first; i < end; i++) {
        const Step *step = &stage->steps[i];
        int base = i + 1 == stage->n_steps ? -1 : state->of[PART_IMAGE];
        usec_t started = clock_now();
        TRY(report_step(build, step, false));
        int r = run_step(build, mounts, step, err)
                    ?: (stage->holds_files_only ? 0 : builder_trust_gateway(builder, err))
                    ?: store_image(build, builder, step, base, err);
        if (r < 0)
            return fail_context(err, r, "%.200s", step->text);
        TRY(report(build,
                   json_pack("{ss, sf}", "event", "done", "seconds", (double)(clock_now() - started) / SEC)));
        files_close(state);
        TRY(open_image_after(build, stage, i + 1, state, err));
    }
    return 0;
}

/* The first step from `first` on that needs another sandbox: a RUN that differs from the one before it in
 * having a network. */
static size_t end_of_sandbox(const Stage *stage, size_t first, bool *is_offline) {
    const Step *last_run = NULL;
    size_t end = first;
    for (; end < stage->n_steps; end++) {
        const Step *step = &stage->steps[end];
        if (step->kind == STEP_RUN && last_run && step->is_offline != last_run->is_offline)
            break;
        last_run = step->kind == STEP_RUN ? step : last_run;
    }
    *is_offline = last_run && last_run->is_offline;
    return end;
}

/* Runs as many steps from `*next` on as one sandbox can. As in BuildKit, the cache mounts keep what a step
 * that failed has put there. It is not inlined, as build_stage() recurses and this frame is large. */
__attribute__((noinline)) static int run_in_sandbox(const Build *build, const Stage *stage, size_t *next,
                                                    Error *err) {
    const BuildRequest *request = build->request;
    _files_ Files state = FILES_CLOSED;
    _builder_ Builder builder = {};
    _effective_policy_ EffectivePolicy *policy = effective_policy_from_json(request->policy);
    _mounts_ Mounts mounts = {&builder, request->node, request->tenant, policy};
    bool is_offline;
    size_t first = *next;
    *next = end_of_sandbox(stage, first, &is_offline);
    TRY(open_image_after(build, stage, first, &state, err));
    TRY(start_builder(build, stage, first, &state, is_offline, &builder, err));
    int r = run_steps(build, stage, first, *next, &state, &mounts, err);
    int kept = r == -ECANCELED ? 0 : mounts_keep_caches(&mounts);
    return r ?: kept;
}

/* Twice its disk is more than an honest guest could send. */
static int store_files(const Build *build, Builder *builder, const char *root, const StepFiles *files,
                       Error *err) {
    _upload_ Upload upload = UPLOAD_CLOSED;
    Folder entry = entry_of(build, files->key.hex);
    TRY(admission_to_store(build->request->node, build->request->tenant, err));
    upload.room = admission_disk_left(build->request->node, build->request->tenant);
    TRY(upload_begin(&upload, err));
    TRY(builder_export(builder, root, files, 2 * builder->sandbox->spec.size.disk, &upload, err));
    return upload_commit(&upload, &entry, err);
}

/* One sandbox exports all that the steps from `first` on take from the stage `from`. */
__attribute__((noinline)) static int export_files(const Build *build, const Stage *stage, size_t first,
                                                  int from, Error *err) {
    const Stage *source = &build->definition.stages[from];
    _files_ Files state = FILES_CLOSED;
    _builder_ Builder builder = {};
    TRY(open_image_after(build, source, source->n_steps, &state, err));
    TRY(start_builder(build, source, source->n_steps, &state, false, &builder, err));
    for (const Step *step = stage->steps + first; step < stage->steps + stage->n_steps; step++) {
        const StepFiles *files;
        for (size_t n = 0; (files = step_files(step, n)); n++) {
            if (files->from != from || !must_export(build, files))
                continue;
            TRY(build_progress_note(&builder.progress, "reading the files for %s", step->text));
            int r = store_files(build, &builder, "/", files, err);
            if (r < 0)
                return fail_context(err, r, "%.200s", step->text);
        }
    }
    return 0;
}

static int fetch_template(const BuildRequest *request, Stage *stage, Error *err) {
    Transfer transfer = {};
    _transfer_events_ TransferEvents events = {&transfer, request->progress.report,
                                               request->progress.context};
    transfer_events_start(&events);
    return image_fetch_for(&stage->template, &transfer, err);
}

static int store_template(const BuildRequest *request, const Folder *draft, Error *err) {
    Transfer transfer = {};
    _transfer_events_ TransferEvents events = {&transfer, request->progress.report,
                                               request->progress.context};
    transfer_events_start(&events);
    return image_store(request->node->config, draft, request->tenant, &transfer, err);
}

/* The sandbox has the template as its read-only image, which saves copying that. */
static int start_downloader(const Build *build, Stage *tools, Builder *builder, Error *err) {
    _draft_ Folder draft = {};
    _spec_ SandboxSpec spec = {};
    TRY(fetch_template(build->request, tools, err));
    TRY(make_spec(build, tools, &spec, err));
    TRY(draft_new(&draft, err));
    TRY(link_image(&draft, tools->template.image, err));
    TRY(ext4_make_disk(part_path(&draft, PART_DISK).path, tools->disk, err));
    builder->progress = build->request->progress;
    TRY(builder_start(builder, build->request->node, &spec, &draft, err));
    return install_gateway_ca(&builder->sandbox->machine.channel, false, err);
}

static int download(const Build *build, Builder *builder, Step *step, Error *err) {
    _free_ char *folder = xasprintf("/download-%zu/", step->number);
    _hasher_ Hasher printed = {};
    StepFiles *files = &step->files;
    const BuildCommand command = {files->download, NULL, "root", folder, build->definition.step_timeout,
                                  &printed};
    TRY(build_progress_note(&builder->progress, "downloading for %s", step->text));
    TRY(builder_copy(builder, &(CopyDestination){folder, .mode = -1}, -1, err));
    TRY(builder_run(builder, &command, err));
    files->printed = hasher_finish(&printed);
    download_make_key(files);
    folder[strlen(folder) - 1] = '\0';
    return is_cached(build, files->key.hex) ? 0 : store_files(build, builder, folder, files, err);
}

/* Runs the downloads that use the template of the stage `from`. */
static int download_all(Build *build, int from, Error *err) {
    _builder_ Builder builder = {};
    FOR_EACH_OF(stage, build->definition.stages, build->definition.n_stages)
        FOR_EACH_OF(step, stage->steps, stage->n_steps) {
            const StepFiles *files = &step->files;
            if (!files->download || files->from != from ||
                (files->is_pinned && is_cached(build, files->key.hex)))
                continue;
            TRY(builder.sandbox ? 0
                                : start_downloader(build, &build->definition.stages[from], &builder, err));
            int r = download(build, &builder, step, err);
            if (r < 0)
                return fail_context(err, r, "%.200s", step->text);
        }
    return 0;
}

/* Builds the stages that this one needs first, so that their sandboxes are gone before its own starts. */
static int build_stage(Build *build, size_t index, Error *err) {
    Stage *stage = &build->definition.stages[index];
    bool is_exported[MAX_STAGES] = {};
    if (build->is_done[index])
        return 0;
    size_t first = count_cached(build, stage);
    if (first == 0 && stage->parent >= 0)
        TRY(build_stage(build, (size_t)stage->parent, err));
    else if (first == 0 && stage->template.settings)
        TRY(fetch_template(build->request, stage, err));
    for (size_t i = first; i < stage->n_steps; i++) {
        const StepFiles *files;
        for (size_t n = 0; (files = step_files(&stage->steps[i], n)); n++) {
            if (!must_export(build, files) || is_exported[files->from])
                continue;
            TRY(build_stage(build, (size_t)files->from, err)
                    ?: export_files(build, stage, i, files->from, err));
            is_exported[files->from] = true;
        }
    }
    for (size_t i = 0; i < first; i++)
        TRY(report_step(build, &stage->steps[i], true));
    while (first < stage->n_steps)
        TRY(run_in_sandbox(build, stage, &first, err));
    build->is_done[index] = true;
    return 0;
}

/* The last step may be cached as a difference, from an earlier build in which more steps followed it. */
static int store_whole_image(const Folder *entry, const Files *state, const char *key, uint64_t size,
                             Error *err) {
    _draft_ Folder draft = {};
    TRY(draft_new(&draft, err));
    TRY(cache_unpack(state, key, size, &draft, PART_IMAGE, err));
    return make_read_only(&draft, err) ?: folder_commit(&draft, entry, err);
}

/* Gives the draft the last stage's image, and the settings their digest. */
static int link_final_image(const Build *build, const Folder *draft, Error *err) {
    const Stage *last = &build->definition.stages[build->definition.n_stages - 1];
    size_t count = last->n_steps;
    const Stage *source = image_source(build, last, &count);
    if (count == 0) {
        template_set_digest(build->definition.settings, template_digest(&source->template));
        return image_share(draft, source->template.image, source->template.image_save, err);
    }

    _files_ Files state = FILES_CLOSED;
    Sha256 key = stage_key(source, count), content;
    Folder entry = entry_of(build, key.hex);
    TRY(files_open(&entry, &state, err));
    if (state.of[PART_CONTENT] >= 0) {
        TRY(store_whole_image(&entry, &state, key.hex, source->disk, err));
        files_close(&state);
        TRY(files_open(&entry, &state, err));
    }
    TRY(link_image(draft, state.of[PART_IMAGE], err));
    TRY(cache_digest(&entry, state.of[PART_IMAGE], &content, err));
    template_set_digest(build->definition.settings, content.hex);
    return 0;
}

/* The new template replaces an older one of its name only once it has booted. */
static int publish(const Build *build, const TemplateName *name, Error *err) {
    const BuildRequest *request = build->request;
    _draft_ Folder draft = {};
    _files_ Files files = FILES_CLOSED, snapshot = FILES_CLOSED;
    TRY(draft_new(&draft, err));
    TRY(link_final_image(build, &draft, err));
    TRY(files_open(&draft, &files, err));
    TRY(report(build, json_pack("{ss}", "event", "boot")));
    const Template template = {*name, .image = files.of[PART_IMAGE], .settings = build->definition.settings};
    TRY(template_snapshot_get(
        &(SnapshotSpec){request->node->driver, request->tenant, &template, &files, build->definition.size},
        &(SnapshotKey){}, &snapshot, err));
    TRY(store_template(request, &draft, err));
    return catalogue_publish(request->tenant, name, build->definition.settings, &draft, err);
}

static int run_build(Build *build, json_t *missing, Error *err) {
    const BuildRequest *request = build->request;
    _message_ Message ca = {};
    TemplateName name;
    TRY(catalogue_check(request->tenant, request->name, &name, err));
    TRY(admission_to_store(request->node, request->tenant, err));
    TRY(vault_call("authority", &(Message){}, &ca, err));
    TRY(build_definition_parse(request->definition, request->tenant, str_from(json_text(ca.body, "pem")),
                               &build->definition, err));
    find_missing(build, missing);
    if (json_array_size(missing) > 0)
        return 0;

    for (int from = 0; from < (int)build->definition.n_stages; from++)
        TRY(download_all(build, from, err));
    build_definition_make_keys(&build->definition);
    if (build->definition.ignores_cache)
        mounts_drop_caches(&build->definition, request->tenant);
    return build_stage(build, build->definition.n_stages - 1, err) ?: publish(build, &name, err) ?: 1;
}

static bool is_building(const char *tenant) {
    const Build *build;
    LIST_FOREACH(build, &running_builds, link)
        if (streq(build->request->tenant, tenant))
            return true;
    return false;
}

int template_build(const BuildRequest *request, json_t *missing, Error *err) {
    Build build = {request};
    LIST_INSERT_HEAD(&running_builds, &build, link);
    int r = run_build(&build, missing, err);
    LIST_REMOVE(&build, link);
    build_definition_free(&build.definition);
    if (r != 0)
        cache_trim(request->tenant, request->node->config->build_cache, is_building);
    collector_request(); /* for the images that it has used */
    return r;
}

int build_cache_prune(const char *tenant, Error *err) {
    int r = cache_trim(tenant, 0, is_building);
    collector_request();
    return r == -EAGAIN ? fail(err, r, "a build is under way; try again when it has ended") : r;
}
