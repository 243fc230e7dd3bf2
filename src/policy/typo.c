#include "policy/typo.h"

static const Str words_for_all = STR("all any everything true yes");
static const Str words_for_none = STR("none nothing false no null");

static bool is_among(Str words, Str text) {
    for (Str word; str_next(&words, ' ', &word);)
        if (str_equal_nocase(word, text))
            return true;
    return false;
}

static bool begins_with(Str text, const char *start) {
    return str_strip_prefix(&text, str_from(start));
}

static bool ends_with(Str text, const char *end) {
    return str_strip_suffix(&text, str_from(end));
}

static bool contains(Str text, const char *part) {
    return memmem(text.ptr, text.len, part, strlen(part));
}

/* The first character of `text` that is one of `characters`, or 0. */
static char find_any(Str text, Str characters) {
    for (size_t i = 0; i < text.len; i++)
        if (str_has(characters, text.ptr[i]))
            return text.ptr[i];
    return 0;
}

/* Word processors and web pages bring these: odd spaces, invisible marks, dashes, curly quotes and commas. */
static uint32_t find_pasted_character(Str text) {
    while (text.len > 0) {
        uint32_t c = 0;
        size_t length = utf8_decode(text, &c);
        if (c == 0xa0 || c == 0xad || (c >= 0x2000 && c <= 0x206f) || c == 0x3000 || c == 0x3001 ||
            c == 0xfeff || c == 0xff0c)
            return c;
        text = str_skip(text, MAX(length, 1));
    }
    return 0;
}

static int fail_as_several(Str text, const char *example, Error *err) {
    return fail(err, -EINVAL, "\"%.*s\" is several items in one; put a list in brackets, like %s",
                STR_ARG(text), example);
}

static int fail_as_dashed(Str text, Error *err) {
    return fail(err, -EINVAL, "\"%.*s\" begins with a hyphen; in a list, put a space after the hyphen",
                STR_ARG(text));
}

static int check_method(Str text, Error *err) {
    if (method_is_known(text) || begins_with(text, CUSTOM_METHOD))
        return 0;
    if (find_any(text, STR(" ,;|/")))
        return fail_as_several(text, "[GET, POST]", err);
    if (begins_with(text, "-"))
        return fail_as_dashed(text, err);
    if (is_among(words_for_all, text) || str_equal(text, STR("*")))
        return fail(err, -EINVAL, "\"%.*s\" is not a method; to match every method, leave `methods` out",
                    STR_ARG(text));
    return fail(err, -EINVAL,
                "\"%.*s\" is not a method; write them like [GET, POST, PUT, PATCH, DELETE], or "
                "\"" CUSTOM_METHOD "NAME\" for one of the server's own",
                STR_ARG(text));
}

/* Paths are compared unescaped, so any character that is refused here can be written as %XX. */
static int check_path(Str text, Error *err) {
    static const char *const separators[] = {",/", ", ", "*,", ";/", "; ", " /", "* ", "|/"};
    FOR_EACH(separator, separators)
        if (contains(text, *separator))
            return fail_as_several(text, "[/a/*, /b/*]", err);
    char c = find_any(text, STR("\"`"));
    if (!c && text.len > 0)
        c = find_any(str_skip(text, text.len - 1), STR(",;'"));
    if (c)
        return fail(err, -EINVAL,
                    "the path \"%.*s\" has a stray %c; remove it, or write %%%02X if it is meant",
                    STR_ARG(text), c, c);

    /* Regular expressions, and the parameters of routes. */
    c = find_any(text, STR("{}[]<>|^\\"));
    if (!c && ends_with(text, "$"))
        c = '$';
    if (!c && contains(text, "/:"))
        c = ':';
    if (!c && (ends_with(text, "/.*") || ends_with(text, "/.+")) && !contains(text, "**"))
        c = '.';
    if (c)
        return fail(err, -EINVAL,
                    "the path \"%.*s\" has a %c, which is not a wildcard; write * for any text in a segment, "
                    "** for any segments, or %%%02X for the character itself",
                    STR_ARG(text), c, c);
    return 0;
}

static int check_git_name(Str text, const char *example, Error *err) {
    char c = find_any(text, STR("{}[]<>^\\\"'`"));
    if (find_any(text, STR(" ,;|")))
        return fail_as_several(text, example, err);
    if (c)
        return fail(err, -EINVAL, "\"%.*s\" has a %c, which is not a wildcard; write it like %s",
                    STR_ARG(text), c, example);
    return begins_with(text, "-") ? fail_as_dashed(text, err) : 0;
}

static int check_repository(Str text, Error *err) {
    if (is_among(words_for_all, text))
        return fail(err, -EINVAL,
                    "\"%.*s\" would be one repository of that name; write \"**\" for all, or %.*s.git for it",
                    STR_ARG(text), STR_ARG(text));
    return check_git_name(text, "[acme/app, acme/lib-*]", err);
}

static int check_branch(Str text, Error *err) {
    static const char *const starts[] = {"origin/", "heads/", "tags/", "+", "/"};
    bool is_odd =
        is_among(words_for_all, text) || is_among(words_for_none, text) || str_equal(text, STR("HEAD"));
    FOR_EACH(start, starts)
        is_odd |= begins_with(text, *start);
    TRY(check_git_name(text, "[main, release/*]", err));
    if (is_odd)
        return fail(
            err, -EINVAL,
            "\"%.*s\" would be a branch of just that name; write a branch like main, \"*\" for all of "
            "them, or a whole ref like refs/tags/v*",
            STR_ARG(text));
    return 0;
}

static int check_database(Str text, Error *err) {
    return find_any(text, STR(",;|")) ? fail_as_several(text, "[app, app_test]", err)
           : begins_with(text, "-")   ? fail_as_dashed(text, err)
                                      : 0;
}

static const struct List {
    const char *name;
    int (*check)(Str text, Error *err);
    size_t offset;          /* in a rule */
    const char *everything; /* the item that matches all; methods have none */
} lists[] = {
    {"methods", check_method, offsetof(Rule, methods)},
    {"paths", check_path, offsetof(Rule, paths), "/**"},
    {"repos", check_repository, offsetof(Rule, repositories), "**"},
    {"push", check_branch, offsetof(Rule, pushes), "refs/*"},
    {"databases", check_database, offsetof(Rule, databases), "*"},
};

int typo_check_item(const char *list, Str text, Error *err) {
    uint32_t pasted = find_pasted_character(text);
    if (pasted)
        return fail(err, -EINVAL, "\"%.*s\" holds the character U+%04X; type it again in plain text",
                    STR_ARG(text), pasted);
    FOR_EACH(each, lists)
        if (streq(each->name, list))
            return each->check(str_trim(text), err);
    return 0;
}

static int check_list(const struct List *list, const json_t *item, const Rule *rule, Error *err) {
    const json_t *texts = json_object_get(json_object_get(item, "git") ?: item, list->name);
    for (size_t i = 0; i < json_array_size(texts); i++) {
        Str text = str_trim(json_str(json_array_get(texts, i))), first, rest;
        TRY(typo_check_item(list->name, text, err));
        if (list->check == check_repository && str_cut(text, '/', &first, &rest) && first.len > 0 &&
            str_equal_nocase(first, str_from(rule->pattern.host.name)))
            return fail(err, -EINVAL, "the repository \"%.*s\" begins with its host; write just %.*s",
                        STR_ARG(text), STR_ARG(rest));
    }
    return 0;
}

/* Some real names begin with a hyphen, or have no dot. The first can be written as a URL, and the second
 * with a port. */
static int check_hosts(const json_t *item, const char *hosts, const Rule *rule, Error *err) {
    Str text = str_trim(str_from(hosts ?: rule_hosts(item)));
    if (begins_with(text, "-"))
        return fail_as_dashed(text, err);
    if (ends_with(str_from(rule->pattern.host.name), "-"))
        return fail(err, -EINVAL, "\"%.*s\" ends with a hyphen, as no host does; remove it", STR_ARG(text));
    if (rule->action != ACTION_ALLOW && !hosts && rule->ports == PORTS_WEB && str_is_word(text, "-_") &&
        !str_equal_nocase(text, STR("localhost")))
        return fail(err, -EINVAL,
                    "\"%.*s\" is not a full host name; write one like example.com, \"*\" for every host, "
                    "group:NAME for a group, or %.*s:%s for a host of just that name",
                    STR_ARG(text), STR_ARG(text), rule->action == ACTION_DENY ? "*" : "443");
    return 0;
}

int typo_check_rule(const json_t *item, const char *hosts, const Rule *rule, Error *err) {
    TRY(check_hosts(item, hosts, rule, err));
    FOR_EACH(list, lists)
        TRY(check_list(list, item, rule, err));
    return 0;
}

static bool widen_hosts(HostPattern *pattern) {
    Str name = str_from(pattern->host.name);
    Host trimmed;
    while (str_strip_prefix(&name, STR("-")) || str_strip_suffix(&name, STR("-"))) {
    }
    if (is_among(words_for_all, name))
        *pattern = (HostPattern){PATTERN_ANY};
    else if (name.len < strlen(pattern->host.name) && host_parse(name, &trimmed, NULL) == 0)
        pattern->host = trimmed;
    else
        return false;
    return true;
}

bool typo_widen_rule(const json_t *item, const char *hosts, Rule *rule) {
    bool was_narrowed = rule_has_conditions(rule),
         is_wider = check_hosts(item, hosts, rule, NULL) < 0 && widen_hosts(&rule->pattern);
    FOR_EACH(list, lists) {
        Strv *items = (Strv *)((char *)rule + list->offset);
        if (check_list(list, item, rule, NULL) == 0)
            continue;
        strv_free(items);
        STRV_ADD(items, list->everything);
        is_wider = true;
    }
    /* Keep it a rule with conditions, or it would deny whole connections that it used to leave open. */
    if (was_narrowed && !rule_has_conditions(rule))
        STRV_ADD(&rule->paths, "/**");
    return is_wider;
}
