#include "template/dockerfile/copy.h"

#include "archive/mode_change.h"
#include "base/alloc.h"
#include "image/stock.h"
#include "template/dockerfile/remote.h"

/* One instruction. It becomes a step for each URL and each here-document, and one for each run of paths. */
typedef struct {
    const Scope *scope;
    bool is_add;
    json_t *common; /* the fields that all its steps have */
    Strv excluded;
    Strv paths; /* that have no step yet */
} Copy;

static void copy_free(Copy *copy) {
    json_decref(copy->common);
    strv_free(&copy->excluded);
    strv_free(&copy->paths);
}

static int add_mode(const Copy *copy, Error *err) {
    _free_ char *mode = NULL;
    TRY(scope_expand_flag(copy->scope, "chmod", &mode, err));
    if (!mode || !*mode)
        return 0;
    bool is_octal = !mode[strspn(mode, "01234567")];
    unsigned long bits = strtoul(mode, NULL, 8);
    if (is_octal ? bits > 07777 : mode_change(mode, &(mode_t){0}) < 0)
        return fail(err, -EINVAL, "--chmod=%.20s is not a mode; write it like 755 or u=rwX,go=rX", mode);
    return json_object_set_new(copy->common, "mode",
                               is_octal ? json_integer((json_int_t)bits) : json_string(mode));
}

/* A slash at the end of "to" says that it is a folder. */
static int describe_destination(Copy *copy, const char *word, bool is_folder, Error *err) {
    const Scope *scope = copy->scope;
    _free_ char *given = NULL, *user = NULL;
    TRY(scope_expand(scope, str_from(word), &given, err));
    TRY(scope_expand_flag(scope, "chown", &user, err));
    _free_ char *path = scope_resolve(scope, given), *owner = user && *user ? owner_of_files(user) : NULL;
    const char *slash = strrchr(given, '/'), *last = slash ? slash + 1 : given;
    is_folder |= !*last || streq(last, ".") || scope_flag_is_set(scope, "parents", false);
    copy->common = json_pack("{ss+, ss*, so*}", "to", path, is_folder && path[1] ? "/" : "", "owner", owner,
                             "replace", scope_flag_is_set(scope, "link", false) ? json_true() : NULL);
    return add_mode(copy, err);
}

/* Files from outside a stage become root's. With "unpack" the guest sees to that, as what an archive holds
 * keeps its owners. */
static json_t *new_step(const Copy *copy, bool unpacks) {
    json_t *step = json_copy(copy->common);
    json_object_update_missing_new(step, unpacks ? json_pack("{sb}", "unpack", true)
                                                 : json_pack("{ss}", "owner", "0:0"));
    return step;
}

static int add_paths(Copy *copy, Error *err) {
    const Scope *scope = copy->scope;
    const FileSelection selection = {&copy->paths, &copy->excluded,
                                     scope_flag_is_set(scope, "parents", false)};
    FileOrigin origin = {-1};
    _free_ char *from = NULL;
    if (copy->paths.count == 0)
        return 0;
    TRY(scope_expand_flag(scope, "from", &from, err));
    TRY(from && *from ? scope->find_origin(scope, from, &origin, err) : 0);
    json_auto_t *step = origin.stage >= 0 ? json_copy(copy->common)
                                          : new_step(copy, scope_flag_is_set(scope, "unpack", copy->is_add));
    if (TRY(scope_select_files(scope, origin, &selection, step, err)))
        scope_add_step(scope, "copy", TAKE(step));
    strv_free(&copy->paths);
    return 0;
}

/* A sandbox of the stock template downloads it, as the stage's own image may have no curl and no git. */
static int add_remote(const Copy *copy, const char *address, Error *err) {
    const Scope *scope = copy->scope;
    _free_ char *checksum = NULL;
    _strv_ Strv patterns = {};
    json_auto_t *download = NULL;
    bool is_repository = remote_kind(address) == REMOTE_REPOSITORY;
    if (!copy->is_add)
        return fail(err, -EINVAL, "COPY takes no URL and no repository; use ADD");
    TRY(scope_expand_flag(scope, "checksum", &checksum, err));
    TRY(remote_describe(address, checksum ?: "", scope_flag_is_set(scope, "keep-git-dir", false), &download,
                        err));

    const FileOrigin origin = {TRY(scope->find_template_stage(scope, BASE_TEMPLATE, err))};
    json_auto_t *step = new_step(copy, !is_repository && scope_flag_is_set(scope, "unpack", false));
    STRV_ADD(&patterns, is_repository ? "." : "*");
    TRY(scope_select_files(scope, origin, &(FileSelection){&patterns, &copy->excluded}, step, err));
    json_object_set(step, "download", download);
    scope_add_step(scope, "copy", TAKE(step));
    return 0;
}

static int add_document(const Copy *copy, const HereDocument *document, Error *err) {
    _buf_ Buf content = {};
    json_auto_t *uploads = json_array(), *step = new_step(copy, false);
    TRY(scope_expand_document(copy->scope, document, &content, err));
    TRY(build_inputs_add_text(copy->scope->inputs, document->name, buf_str(&content), uploads, err));
    json_object_set(step, "uploads", uploads);
    scope_add_step(copy->scope, "copy", TAKE(step));
    return 0;
}

static int add_source(Copy *copy, const char *word, size_t n_sources, Error *err) {
    _free_ char *source = NULL;
    TRY(scope_expand(copy->scope, str_from(word), &source, err));
    bool is_remote = remote_kind(source) != REMOTE_NONE;
    if (instruction_flag(copy->scope->instruction, "checksum") && (!is_remote || n_sources > 1))
        return fail(err, -EINVAL, "--checksum is for one URL or repository; give that an ADD of its own");
    if (is_remote)
        return add_paths(copy, err) ?: add_remote(copy, source, err);
    STRV_ADD(&copy->paths, source);
    return 0;
}

int compile_copy(const Scope *scope, Error *err) {
    const Instruction *instruction = scope->instruction;
    _cleanup_(copy_free) Copy copy = {scope, streq(instruction->keyword, "ADD")};
    _strv_ Strv words = {};
    scope_operands(scope, &words);
    if (words.count < 2)
        return fail(err, -EINVAL, "%s needs a source and a destination", instruction->keyword);
    size_t n_sources = words.count - 1, n_documents = 0, index = 0;
    TRY(describe_destination(&copy, words.items[n_sources], n_sources > 1, err));
    for (const char *pattern; (pattern = instruction_next_flag(instruction, "exclude", &index));)
        STRV_ADD(&copy.excluded, pattern);

    for (size_t i = 0; i < n_sources; i++)
        if (n_documents < instruction->n_documents &&
            streq(words.items[i], instruction->documents[n_documents].marker))
            n_documents++;
        else
            TRY(add_source(&copy, words.items[i], n_sources, err));
    if (n_documents < instruction->n_documents)
        return fail(err, -EINVAL, "a here-document cannot be the destination; give a path after it");
    TRY(add_paths(&copy, err));
    FOR_EACH_OF(document, instruction->documents, n_documents)
        TRY(add_document(&copy, document, err));
    return 0;
}
