#include "policy/operation.h"

#include "base/alloc.h"

/* Beside letters and digits. A shell makes nothing of these but arguments. */
#define PLAIN_CHARACTERS " -_./:=@,+%~"

enum {
    MAX_SUGGESTED = 200
};

typedef struct {
    bool any_case;
    bool only_plain; /* a star stands only for letters, digits and PLAIN_CHARACTERS */
} Matching;

/* `ends[i]` says whether the pattern so far matches the first i characters. */
static bool matches(const char *pattern, Str text, Matching how) {
    _free_ bool *ends = xcalloc(text.len + 1, sizeof(bool));
    bool is_possible = ends[0] = true;
    for (; *pattern && is_possible; pattern++) {
        if (*pattern == '*') {
            for (size_t i = 0; i < text.len; i++)
                ends[i + 1] |=
                    ends[i] && (!how.only_plain || str_is_word((Str){&text.ptr[i], 1}, PLAIN_CHARACTERS));
            continue;
        }
        is_possible = false;
        for (size_t i = text.len; i > 0; i--) {
            char c = text.ptr[i - 1];
            ends[i] = ends[i - 1] && (how.any_case ? to_lower(c) == to_lower(*pattern) : c == *pattern);
            is_possible |= ends[i];
        }
        ends[0] = false;
    }
    return ends[text.len];
}

static bool any_matches(const Strv *patterns, const char *text, Matching how) {
    FOR_EACH_OF(pattern, patterns->items, patterns->count)
        if (streq(*pattern, "*") || (text && matches(*pattern, str_from(text), how)))
            return true;
    return false;
}

bool operation_matches(const Operation *operation, const Rule *rule) {
    bool is_loose = rule->action != ACTION_ALLOW;
    const char *text = operation->text;
    switch (operation->kind) {
    case OPERATION_COMMAND:
        return any_matches(&rule->commands, text, (Matching){.only_plain = !is_loose});
    case OPERATION_FORWARD:
        return strv_contains(&rule->forwards, text) ||
               (strchr(text, ':') && strv_contains(&rule->forwards, FORWARD_LOCAL));
    case OPERATION_DATABASE:
        return (!text && is_loose && rule->databases.count > 0) ||
               any_matches(&rule->databases, text, (Matching){.any_case = is_loose});
    default:
        return false;
    }
}

void operation_describe(const Operation *operation, Buf *out) {
    const char *text = operation->text;
    if (operation->kind == OPERATION_COMMAND)
        buf_printf(out, *text ? "the command \"%.200s\" on " : "a shell on %s", text);
    else if (operation->kind == OPERATION_FORWARD)
        buf_printf(out, strchr(text, ':') ? "forwarding to %.200s through " : "%s forwarding through ", text);
    else if (operation->kind == OPERATION_DATABASE && !text)
        buf_append(out, STR("replication of every database on "));
    else if (operation->kind == OPERATION_DATABASE)
        buf_printf(out, *text ? "the database \"%.200s\" on " : "a connection with no database to %s", text);
}

const char *operation_key(const Operation *operation) {
    return operation->kind == OPERATION_COMMAND   ? "commands"
           : operation->kind == OPERATION_FORWARD ? "forward"
                                                  : "databases";
}

bool operation_is_plain(const Operation *operation) {
    Str text = str_from(operation->text);
    return str_is_word(text, PLAIN_CHARACTERS) && text.len <= MAX_SUGGESTED && str_trim(text).len == text.len;
}
