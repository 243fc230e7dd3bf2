#include "policy/public_suffix.h"

#include <libpsl.h>
#include <stdio.h>

#include "base/json.h"

#define LAST_LINE "// ===END PRIVATE DOMAINS==="

static struct {
    SuffixSource source;
    bool is_required;
    psl_ctx_t *rules;
    json_t *parents; /* the set of domains that have a rule below them, which libpsl cannot tell */
} list;

void suffixes_use(SuffixSource source, bool is_required) {
    psl_free(TAKE(list.rules));
    json_decref(TAKE(list.parents));
    list.source = source;
    list.is_required = is_required;
}

bool suffixes_are_complete(Str text) {
    return memmem(text.ptr, text.len, LAST_LINE, strlen(LAST_LINE));
}

/* A line is a comment, or a rule up to its first white space. */
static json_t *find_parents(Str text) {
    json_t *parents = json_object();
    for (Str line, label; str_next(&text, '\n', &line);) {
        str_strip_suffix(&line, STR("\r"));
        str_cut(line, ' ', &line, &label);
        if (str_strip_prefix(&line, STR("//")))
            continue;
        while (str_cut(line, '.', &label, &line))
            json_object_setn_new_nocheck(parents, line.ptr, line.len, json_null());
    }
    return parents;
}

static const psl_ctx_t *rules(void) {
    _buf_ Buf text = {};
    if (!list.rules && list.source)
        list.source(&text);
    FILE *stream = suffixes_are_complete(buf_str(&text))
                       ? fmemopen((void *)buf_str(&text).ptr, buf_len(&text), "r")
                       : NULL;
    if (stream) {
        list.rules = psl_load_fp(stream);
        list.parents = find_parents(buf_str(&text));
        fclose(stream);
    }
    return list.rules ?: psl_builtin();
}

bool suffixes_are_missing(void) {
    return list.is_required && rules() == psl_builtin();
}

bool domain_is_public_suffix(const char *domain) {
    return psl_is_public_suffix2(rules(), domain, PSL_TYPE_ANY | PSL_TYPE_NO_STAR_RULE);
}

bool domain_has_public_suffix_below(const char *domain) {
    return rules() != psl_builtin() && json_object_get(list.parents, domain);
}

const char *public_suffix_of(const char *name) {
    return psl_unregistrable_domain(rules(), name) ?: name;
}

const char *registrable_domain_of(const char *name) {
    return psl_registrable_domain(rules(), name) ?: name;
}
