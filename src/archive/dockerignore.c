#include "archive/dockerignore.h"

#include <fnmatch.h>

#include "base/alloc.h"
#include "base/fs.h"

void dockerignore_add(Str pattern, Strv *patterns) {
    pattern = str_trim(pattern);
    bool is_exception = str_strip_prefix(&pattern, STR("!"));
    _free_ char *clean = path_clean(str_trim(pattern));
    /* A leading "**" crosses folders even when it is not a whole part, as in "**.log". */
    bool crosses = strncmp(clean, "**", 2) == 0 && clean[2] && clean[2] != '/';
    if (*clean)
        strv_addf(patterns, "%c%s%s", is_exception ? '!' : ' ', crosses ? "**/" : "", clean + crosses);
}

void dockerignore_parse(Str text, Strv *patterns) {
    for (Str line; str_next(&text, '\n', &line);)
        if (line.len > 0 && line.ptr[0] != '#')
            dockerignore_add(line, patterns);
}

static size_t count_parts(Str text) {
    size_t count = 0;
    for (Str part; str_next(&text, '/', &part);)
        count++;
    return count;
}

static bool part_matches(Str pattern, Str name) {
    _free_ char *wanted = str_dup(pattern), *given = str_dup(name);
    return fnmatch(wanted, given, 0) == 0;
}

typedef struct {
    bool is_match;      /* the path, or a folder above it */
    bool may_be_inside; /* something below the path might match */
} Match;

/* Tracks every position in the path that the pattern could have reached, so no number of "**" makes it slow.
 */
static Match match(Str pattern, Str path) {
    size_t count = count_parts(path);
    _free_ bool *reached = xcalloc(count + 1, sizeof(bool)), *next = xcalloc(count + 1, sizeof(bool));
    Match result = {};
    reached[0] = true;
    for (Str wanted; str_next(&pattern, '/', &wanted); memcpy(reached, next, count + 1)) {
        bool is_any = str_equal(wanted, STR("**")), is_last = pattern.len == 0;
        Str rest = path, name;
        next[0] = is_any && !is_last && reached[0];
        for (size_t i = 0; str_next(&rest, '/', &name); i++)
            next[i + 1] = is_any ? next[i] || reached[i] || (reached[i + 1] && !is_last)
                                 : reached[i] && part_matches(wanted, name);
        result.may_be_inside |= reached[count] || (is_any && next[count]);
    }
    result.is_match = memchr(reached, true, count + 1);
    return result;
}

TarChoice dockerignore_choose(const Strv *patterns, const char *path) {
    TarChoice choice = TAR_KEEP;
    for (size_t i = 0; i < patterns->count; i++) {
        bool is_exception = patterns->items[i][0] == '!';
        Match found = match(str_from(patterns->items[i] + 1), str_from(path));
        if (found.is_match)
            choice = is_exception ? TAR_KEEP : TAR_SKIP;
        else if (is_exception && found.may_be_inside && choice == TAR_SKIP)
            choice = TAR_LOOK_INSIDE;
    }
    return choice;
}
