#include "gateway/redact/redactor.h"

#include "base/alloc.h"
#include "secret/secret.h"

/* For a word that holds more than a needle. A needle's own stand-in would tell which was found first. */
#define WORD_STAND_IN "airlock-cookie"

enum {
    DOUBTFUL_CONTEXT = SCRUB_CONTEXT - SCRUB_MAX_SECRET,
    MAX_PIECE = 64 * KIB, /* that is searched at once, which bounds the memory that takes */
};

static_assert(SCRUB_MAX_SECRET >= SECRET_MAX_VALUE * SPELLING_MAX_GROWTH, "any secret may be fully escaped");
static_assert((size_t)DOUBTFUL_CONTEXT > SCRUB_MAX_DOUBTFUL, "the byte after a match is looked at too");

typedef char Block __attribute__((vector_size(16)));

typedef struct {
    Redactor *scrubber;
    Str text;
    size_t limit;   /* matches that begin from here on are left for later */
    size_t done;    /* the text up to here has been written or replaced */
    size_t certain; /* the end of the last match that is not doubtful */
    Buf *out;
} Scan;

typedef struct {
    size_t start, end;
    const char *stand_in;
} Match;

/* The longest match at each place where one begins, the last first. */
typedef struct {
    Str text;
    size_t floor; /* where the search began */
    Match *items;
    size_t count, capacity;
} Matches;

static void matches_free(Matches *matches) {
    free(matches->items);
}

static void note_match(void *context, const Needle *needle, size_t start, size_t end) {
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
    matches->items[matches->count++] = (Match){start, end, needle->stand_in};
}

static Str slice(Str text, size_t start, size_t end) {
    return str_skip(str_head(text, end), start);
}

static void replace(Scan *scan, Match match) {
    if (match.end <= scan->done)
        return;
    Redactor *scrubber = scan->scrubber;
    Str stand_in = str_from(match.stand_in);
    size_t length = match.end - MAX(match.start, scan->done);
    buf_append(scan->out, slice(scan->text, scan->done, match.start));
    buf_append(scan->out, scrubber->keeps_length ? str_head(stand_in, length) : stand_in);
    for (size_t i = stand_in.len; scrubber->keeps_length && i < length; i++)
        buf_append(scan->out, STR("-"));
    scan->done = match.end;
    scrubber->replaced++;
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

/* The byte before `floor` is a secret's, and may decide nothing. */
static bool cuts_word(Str text, size_t floor, size_t at) {
    return at > floor && at < text.len && is_in_word(text, at - 1) && is_in_word(text, at);
}

static void note_doubtful(void *context, const Needle *needle, size_t start, size_t end) {
    Matches *matches = context;
    Str text = matches->text;
    if (is_one_word(text, start, end) ||
        (!cuts_word(text, matches->floor, start) && !cuts_word(text, matches->floor, end)))
        note_match(matches, needle, start, end);
}

/* Between the last secret and the next, which begins at `end`. */
static void replace_doubtful(Scan *scan, size_t end) {
    Str text = str_head(scan->text, end);
    _cleanup_(matches_free) Matches matches = {text, scan->certain};
    if (scan->scrubber->doubtful)
        matcher_search(scan->scrubber->doubtful, text, scan->certain, scan->limit, note_doubtful, &matches);
    while (matches.count > 0) {
        Match match = matches.items[--matches.count];
        if (match.end <= scan->done)
            continue;
        if (is_one_word(text, match.start, match.end)) {
            Match word = {word_start(text, scan->done, match.start), word_end(text, match.end),
                          WORD_STAND_IN};
            match = word.start < match.start || word.end > match.end ? word : match;
        }
        replace(scan, match);
    }
}

/* Matches may overlap, so that one secret cannot hide the start of another. */
static void replace_all(Scan *scan) {
    size_t until = MIN(scan->text.len, scan->limit + (scan->scrubber->doubtful ? DOUBTFUL_CONTEXT : 0));
    _cleanup_(matches_free) Matches secrets = {};
    matcher_search(scan->scrubber->matcher, scan->text, 0, until, note_match, &secrets);
    for (;;) {
        Match secret = secrets.count > 0 ? secrets.items[--secrets.count] : (Match){until, until};
        replace_doubtful(scan, secret.start);
        if (secret.start >= scan->limit)
            return;
        replace(scan, secret);
        scan->certain = MAX(scan->certain, secret.end);
    }
}

static void release_all(Redactor *scrubber, Str text, Overhang overhang, Buf *out) {
    Scan scan = {scrubber, text, text.len, overhang.replaced, overhang.certain, out};
    replace_all(&scan);
    buf_append(out, str_skip(text, scan.done));
}

/* The last word waits too, as a needle that begins later may hide it. */
static void release_start_of_line(Redactor *scrubber, Buf *out) {
    Str text = buf_str(&scrubber->held);
    Overhang *overhang = &scrubber->overhang;
    Scan scan = {scrubber, text, text.len - SCRUB_CONTEXT, overhang->replaced, overhang->certain, out};
    replace_all(&scan);
    size_t cut = word_start(text, MAX(scan.done, scan.limit - DOUBTFUL_CONTEXT), scan.limit);
    buf_append(out, slice(text, scan.done, cut));
    *overhang = (Overhang){scan.done - MIN(scan.done, cut), scan.certain - MIN(scan.certain, cut)};
    buf_consume(&scrubber->held, cut);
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

/* Up to its last control character, with that. */
static Str whole_lines(Str text) {
    while (text.len >= sizeof(Block) && !block_has_control(text.ptr + text.len - sizeof(Block)))
        text.len -= sizeof(Block);
    while (text.len > 0 && !is_control(text.ptr[text.len - 1]))
        text.len--;
    return text;
}

static void scrub_short_piece(Redactor *scrubber, Str piece, Buf *out) {
    Str lines = whole_lines(piece);
    if (lines.len > 0) {
        /* Only the line that had begun is copied. */
        size_t first = 0;
        while (!is_control(lines.ptr[first]))
            first++;
        buf_append(&scrubber->held, str_head(lines, first));
        redact_end(scrubber, out);
        redact_whole(scrubber, str_skip(lines, first), out);
    }
    buf_append(&scrubber->held, str_skip(piece, lines.len));
    if (buf_len(&scrubber->held) > SCRUB_MAX_HELD)
        release_start_of_line(scrubber, out);
}

void redact_piece(Redactor *scrubber, Str piece, Buf *out) {
    for (; piece.len > 0; piece = str_skip(piece, MAX_PIECE))
        scrub_short_piece(scrubber, str_head(piece, MAX_PIECE), out);
}

void redact_end(Redactor *scrubber, Buf *out) {
    release_all(scrubber, buf_str(&scrubber->held), scrubber->overhang, out);
    scrubber->overhang = (Overhang){};
    buf_clear(&scrubber->held);
}

void redact_whole(Redactor *scrubber, Str text, Buf *out) {
    release_all(scrubber, text, (Overhang){}, out);
}

bool scrubber_may_change(const Redactor *scrubber, Str text) {
    const SecretMatcher *sets[] = {scrubber->matcher, scrubber->doubtful};
    _cleanup_(matches_free) Matches matches = {};
    FOR_EACH(set, sets)
        if (*set)
            matcher_search(*set, text, 0, text.len, note_match, &matches);
    return matches.count > 0;
}

void redactor_free(Redactor *scrubber) {
    buf_free(&scrubber->held);
}
