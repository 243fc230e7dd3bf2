#include "gateway/redact/redactor.h"

#include "base/alloc.h"
#include "secret/secret.h"

/* Replaces a word that is longer than the match in it. The pattern's own placeholder would reveal which
 * pattern was found first. */
#define WORD_PLACEHOLDER "airlock-cookie"

enum {
    UNTRUSTED_CONTEXT = REDACT_CONTEXT - REDACT_MAX_SECRET,
    MAX_PIECE = 64 * KIB, /* the most that is searched at once, to bound the memory used */
};

static_assert(REDACT_MAX_SECRET >= SECRET_MAX_VALUE * ESCAPE_MAX_GROWTH, "any secret may be fully escaped");
static_assert((size_t)UNTRUSTED_CONTEXT > REDACT_MAX_UNTRUSTED, "the byte after a match is looked at too");

typedef char Block __attribute__((vector_size(16)));

typedef struct {
    Redactor *redactor;
    Str text;
    size_t limit;   /* matches that begin from here on are left for later */
    size_t done;    /* the text up to here has been written or replaced */
    size_t trusted; /* the end of the last match of a secret */
    Buf *out;
} Scan;

typedef struct {
    size_t start, end;
    const char *placeholder;
} Match;

/* The longest match at each position where one begins, last first. */
typedef struct {
    Str text;
    size_t floor; /* where the search began */
    Match *items;
    size_t count, capacity;
} Matches;

static void matches_free(Matches *matches) {
    free(matches->items);
}

static void note_match(void *context, const SecretPattern *pattern, size_t start, size_t end) {
    Matches *matches = context;
    if (matches->count > 0 && matches->items[matches->count - 1].start == start) {
        if (end < matches->items[matches->count - 1].end)
            return;
        matches->count--;
    }
    if (matches->count == matches->capacity) {
        matches->capacity = 2 * matches->count + 8;
        matches->items = xrealloc(matches->items, matches->capacity, sizeof(Match));
    }
    matches->items[matches->count++] = (Match){start, end, pattern->placeholder};
}

static Str slice(Str text, size_t start, size_t end) {
    return str_skip(str_head(text, end), start);
}

static void replace(Scan *scan, Match match) {
    if (match.end <= scan->done)
        return;
    Redactor *redactor = scan->redactor;
    Str placeholder = str_from(match.placeholder);
    size_t length = match.end - MAX(match.start, scan->done);
    buf_append(scan->out, slice(scan->text, scan->done, match.start));
    buf_append(scan->out, redactor->keeps_length ? str_head(placeholder, length) : placeholder);
    for (size_t i = placeholder.len; redactor->keeps_length && i < length; i++)
        buf_append(scan->out, STR("-"));
    scan->done = match.end;
    redactor->replaced++;
}

static size_t word_start(Str text, size_t floor, size_t at) {
    while (at > floor && is_in_word(text, at - 1))
        at--;
    return at;
}

static size_t word_end(Str text, size_t at) {
    while (at < text.len && is_in_word(text, at))
        at++;
    return at;
}

static bool is_one_word(Str text, size_t start, size_t end) {
    return word_start(text, start, end) == start;
}

/* The byte before `floor` belongs to a secret, so it must not affect the result. */
static bool cuts_word(Str text, size_t floor, size_t at) {
    return at > floor && at < text.len && is_in_word(text, at - 1) && is_in_word(text, at);
}

static void note_untrusted(void *context, const SecretPattern *pattern, size_t start, size_t end) {
    Matches *matches = context;
    Str text = matches->text;
    if (is_one_word(text, start, end) ||
        (!cuts_word(text, matches->floor, start) && !cuts_word(text, matches->floor, end)))
        note_match(matches, pattern, start, end);
}

/* Handles the text between the last secret and the next, which begins at `end`. */
static void replace_untrusted(Scan *scan, size_t end) {
    Str text = str_head(scan->text, end);
    _cleanup_(matches_free) Matches matches = {text, scan->trusted};
    if (scan->redactor->untrusted)
        matcher_search(scan->redactor->untrusted, text, scan->trusted, scan->limit, note_untrusted, &matches);
    while (matches.count > 0) {
        Match match = matches.items[--matches.count];
        if (match.end <= scan->done)
            continue;
        if (is_one_word(text, match.start, match.end)) {
            Match word = {word_start(text, scan->done, match.start), word_end(text, match.end),
                          WORD_PLACEHOLDER};
            match = word.start < match.start || word.end > match.end ? word : match;
        }
        replace(scan, match);
    }
}

/* Matches may overlap, so that one secret cannot hide the start of another. */
static void replace_all(Scan *scan) {
    size_t until = MIN(scan->text.len, scan->limit + (scan->redactor->untrusted ? UNTRUSTED_CONTEXT : 0));
    _cleanup_(matches_free) Matches secrets = {};
    matcher_search(scan->redactor->matcher, scan->text, 0, until, note_match, &secrets);
    for (;;) {
        Match secret = secrets.count > 0 ? secrets.items[--secrets.count] : (Match){until, until};
        replace_untrusted(scan, secret.start);
        if (secret.start >= scan->limit)
            return;
        replace(scan, secret);
        scan->trusted = MAX(scan->trusted, secret.end);
    }
}

static void release_all(Redactor *redactor, Str text, Overlap overlap, Buf *out) {
    Scan scan = {redactor, text, text.len, overlap.replaced, overlap.trusted, out};
    replace_all(&scan);
    buf_append(out, str_skip(text, scan.done));
}

/* The last word is held too, since a later match in it would replace all of it. */
static void release_start_of_line(Redactor *redactor, Buf *out) {
    Str text = buf_str(&redactor->held);
    Overlap *overlap = &redactor->overlap;
    Scan scan = {redactor, text, text.len - REDACT_CONTEXT, overlap->replaced, overlap->trusted, out};
    replace_all(&scan);
    size_t cut = word_start(text, MAX(scan.done, scan.limit - UNTRUSTED_CONTEXT), scan.limit);
    buf_append(out, slice(text, scan.done, cut));
    *overlap = (Overlap){scan.done - MIN(scan.done, cut), scan.trusted - MIN(scan.trusted, cut)};
    buf_consume(&redactor->held, cut);
}

static bool is_control(char c) {
    return (uint8_t)c < ' ';
}

static bool block_has_control(const char *bytes) {
    Block block;
    uint64_t halves[2];
    memcpy(&block, bytes, sizeof(block));
    block = (block & ~0x1f) == 0;
    memcpy(halves, &block, sizeof(halves));
    return halves[0] | halves[1];
}

/* The text up to and including its last control character. */
static Str whole_lines(Str text) {
    while (text.len >= sizeof(Block) && !block_has_control(text.ptr + text.len - sizeof(Block)))
        text.len -= sizeof(Block);
    while (text.len > 0 && !is_control(text.ptr[text.len - 1]))
        text.len--;
    return text;
}

static void redact_short_piece(Redactor *redactor, Str piece, Buf *out) {
    Str lines = whole_lines(piece);
    if (lines.len > 0) {
        /* Only the end of the held line is copied. The other lines are searched in place. */
        size_t first = 0;
        while (!is_control(lines.ptr[first]))
            first++;
        buf_append(&redactor->held, str_head(lines, first));
        redact_end(redactor, out);
        redact_whole(redactor, str_skip(lines, first), out);
    }
    buf_append(&redactor->held, str_skip(piece, lines.len));
    if (buf_len(&redactor->held) > REDACT_MAX_HELD)
        release_start_of_line(redactor, out);
}

void redact_piece(Redactor *redactor, Str piece, Buf *out) {
    for (; piece.len > 0; piece = str_skip(piece, MAX_PIECE))
        redact_short_piece(redactor, str_head(piece, MAX_PIECE), out);
}

void redact_end(Redactor *redactor, Buf *out) {
    release_all(redactor, buf_str(&redactor->held), redactor->overlap, out);
    redactor->overlap = (Overlap){};
    buf_clear(&redactor->held);
}

void redact_whole(Redactor *redactor, Str text, Buf *out) {
    release_all(redactor, text, (Overlap){}, out);
}

bool redactor_may_change(const Redactor *redactor, Str text) {
    const SecretMatcher *sets[] = {redactor->matcher, redactor->untrusted};
    _cleanup_(matches_free) Matches matches = {};
    FOR_EACH(set, sets)
        if (*set)
            matcher_search(*set, text, 0, text.len, note_match, &matches);
    return matches.count > 0;
}

void redactor_free(Redactor *redactor) {
    buf_free(&redactor->held);
}
