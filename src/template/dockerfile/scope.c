#include "template/dockerfile/scope.h"

#include "base/alloc.h"
#include "base/fs.h"
#include "template/dockerfile/words.h"

enum {
    MAX_WORK = 256 * MIB,
    MAX_SUMMARY = 60,
    WORK_PER_VARIABLE = 64, /* copying one counts as reading that many bytes */
};

json_t *scope_variables(const Scope *scope) {
    json_t *all = json_copy(json_object_get(scope->stage, "args"));
    json_object_update(all, json_object_get(scope->stage, "env"));
    *scope->work += WORK_PER_VARIABLE * json_object_size(all);
    return all;
}

int scope_check_work(const Scope *scope, Error *err) {
    if (*scope->work > MAX_WORK)
        return fail(err, -E2BIG,
                    "the Dockerfile's variables and steps take more than 256 MiB to expand; use fewer");
    return 0;
}

static int add_work(const Scope *scope, int work, Error *err) {
    *scope->work += (size_t)TRY(work);
    return scope_check_work(scope, err);
}

int scope_expand(const Scope *scope, Str word, char **ret, Error *err) {
    json_auto_t *known = str_has(word, '$') ? scope_variables(scope) : NULL;
    _buf_ Buf text = {};
    TRY(add_work(scope, word_expand(word, scope->escape, known, &text, err), err));
    *ret = str_dup(buf_str(&text));
    return 0;
}

int scope_expand_flag(const Scope *scope, const char *name, char **ret, Error *err) {
    const char *value = instruction_flag(scope->instruction, name);
    return value ? scope_expand(scope, str_from(value), ret, err) : 0;
}

int scope_expand_document(const Scope *scope, const HereDocument *document, Buf *out, Error *err) {
    json_auto_t *known = scope_variables(scope);
    _buf_ Buf text = {};
    here_document_text(document, document->is_quoted ? out : &text);
    return document->is_quoted ? 0 : add_work(scope, document_expand(buf_str(&text), known, out, err), err);
}

void scope_operands(const Scope *scope, Strv *out) {
    if (scope->instruction->list)
        json_to_strv(scope->instruction->list, "", SIZE_MAX, out, NULL);
    else
        words_split(str_from(scope->instruction->rest), scope->escape, out);
}

bool scope_flag_is_set(const Scope *scope, const char *name, bool fallback) {
    const char *value = instruction_flag(scope->instruction, name);
    return value ? str_equal_nocase(str_from(value), STR("true")) : fallback;
}

char *scope_resolve(const Scope *scope, const char *path) {
    _free_ char *whole = xasprintf("%s/%s", *path == '/' ? "" : json_text(scope->stage, "workdir"), path),
                *clean = path_clean(str_from(whole));
    return xasprintf("/%s", clean);
}

char *owner_of_files(const char *user) {
    return *user && !user[strspn(user, "0123456789")] ? xasprintf("%s:%s", user, user) : xstrdup(user);
}

static void describe_instruction(const Instruction *instruction, Buf *text) {
    buf_printf(text, ": %s ", instruction->keyword);
    for (size_t i = 0; i < instruction->flags.count; i++)
        buf_printf(text, "--%s ", instruction->flags.items[i]);
    buf_printf(text, "%.*s", STR_ARG(str_from(instruction->rest)));
    if (instruction->n_documents == 0)
        return;
    Str line, rest;
    str_cut(str_from(instruction->documents[0].body), '\n', &line, &rest);
    line = str_trim(line);
    buf_printf(text, " (%.*s%s)", STR_ARG(str_head(line, MAX_SUMMARY)),
               rest.len > 0 || line.len > MAX_SUMMARY ? "..." : "");
}

void scope_add_step(const Scope *scope, const char *kind, json_t *fields) {
    _buf_ Buf text = {};
    buf_append(&text, str_from(scope->place));
    if (scope->instruction)
        describe_instruction(scope->instruction, &text);
    json_object_update_new(fields,
                           json_pack("{ss, so}", "kind", kind, "text", json_sanitized(buf_str(&text))));
    *scope->work += json_dumpb(fields, NULL, 0, JSON_COMPACT);
    json_array_append_new(json_object_get(scope->stage, "steps"), fields);
}

void scope_warn(const Scope *scope, const char *text) {
    _free_ char *line = xasprintf("%s: %s", scope->place, text);
    json_array_append_new(scope->warnings, json_sanitized(str_from(line)));
}

int scope_select_files(const Scope *scope, FileOrigin origin, const FileSelection *selection, json_t *fields,
                       Error *err) {
    if (origin.stage < 0) {
        json_auto_t *uploads = json_array();
        TRY(build_inputs_add_files(scope->inputs, origin.folder, selection, uploads, err));
        json_object_set(fields, "uploads", uploads);
        return json_array_size(uploads) > 0;
    }
    json_object_update_new(fields,
                           json_pack("{si, so, so*, so*}", "from", origin.stage, "sources",
                                     json_from_strv(selection->patterns), "exclude",
                                     selection->excluded->count ? json_from_strv(selection->excluded) : NULL,
                                     "parents", selection->keeps_parents ? json_true() : NULL));
    return 1;
}
