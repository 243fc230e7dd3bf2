#include "gateway/scrub.h"

#include "policy/secret.h"

/* For a word that holds more than a needle. A needle's own stand-in would tell which was found first. */
#define WORD_STAND_IN "airlock-cookie"

enum {
    DOUBTFUL_CONTEXT = SCRUB_CONTEXT - SCRUB_MAX_SECRET,
};

static_assert(SCRUB_MAX_SECRET >= SECRET_MAX_VALUE * SPELLING_MAX_GROWTH, "any secret may be fully escaped");
static_assert((size_t)DOUBTFUL_CONTEXT > SCRUB_MAX_DOUBTFUL, "the byte after a match is looked at too");

typedef char Block __attribute__((vector_size(16)));

typedef struct {
    Scrubber *scrubber;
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

static Str slice(Str text, size_t start, size_t end) {
    return str_skip(str_head(text, end), start);
}

static void replace(Scan *scan, Match match) {
    if (match.end <= scan->done)
        return;
    Scrubber *scrubber = scan->scrubber;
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

/* The longest that begins at `at`. `text` ends where the next secret begins. */
static Match match_doubtful(const Scan *scan, Str text, size_t at) {
    const Needles *needles = scan->scrubber->needles;
    Match match = {at, at};
    FOR_EACH_OF(needle, needles->needles, needles->count) {
        if (!needle->is_doubtful)
            continue;
        size_t end = at + needle_match(needle, slice(text, at, at + SCRUB_MAX_DOUBTFUL));
        if (end > match.end && (is_one_word(text, at, end) || (!cuts_word(text, scan->certain, at) &&
                                                               !cuts_word(text, scan->certain, end))))
            match = (Match){at, end, needle->stand_in};
    }
    return match;
}

/* Between the last secret and the next, which begins at `end`. */
static void replace_doubtful(Scan *scan, size_t end) {
    const Needles *needles = scan->scrubber->needles;
    Str text = str_head(scan->text, end), starts = str_head(text, scan->limit);
    for (size_t at = scan->certain; (at = needles_seek(needles, starts, at)) < starts.len; at++) {
        Match match = match_doubtful(scan, text, at);
        if (!match.stand_in || match.end <= scan->done)
            continue;
        if (is_one_word(text, at, match.end)) {
            Match word = {word_start(text, scan->done, at), word_end(text, match.end), WORD_STAND_IN};
            match = word.start < match.start || word.end > match.end ? word : match;
        }
        replace(scan, match);
    }
}

/* The first that begins from `at` on and before `until`, or else an empty match at `until`. */
static Match find_secret(const Scan *scan, size_t at, size_t until) {
    const Needles *needles = scan->scrubber->needles;
    for (; (at = needles_seek(needles, str_head(scan->text, until), at)) < until; at++) {
        Match match = {at, at};
        FOR_EACH_OF(needle, needles->needles, needles->count) {
            if (needle->is_doubtful)
                continue;
            size_t end = at + needle_match(needle, slice(scan->text, at, at + SCRUB_MAX_SECRET));
            if (end > match.end)
                match = (Match){at, end, needle->stand_in};
        }
        if (match.stand_in)
            return match;
    }
    return (Match){until, until};
}

/* The search goes on inside a match, so that one secret cannot hide the start of another. */
static void replace_all(Scan *scan) {
    bool has_doubtful = scan->scrubber->needles->has_doubtful;
    size_t until = has_doubtful ? MIN(scan->text.len, scan->limit + DOUBTFUL_CONTEXT) : scan->limit;
    for (size_t at = 0;;) {
        Match secret = find_secret(scan, at, until);
        if (has_doubtful)
            replace_doubtful(scan, secret.start);
        if (secret.start >= scan->limit)
            return;
        replace(scan, secret);
        scan->certain = MAX(scan->certain, secret.end);
        at = secret.start + 1;
    }
}

static void release_all(Scrubber *scrubber, Str text, Overhang overhang, Buf *out) {
    Scan scan = {scrubber, text, text.len, overhang.replaced, overhang.certain, out};
    replace_all(&scan);
    buf_append(out, str_skip(text, scan.done));
}

/* The last word waits too, as a needle that begins later may hide it. */
static void release_start_of_line(Scrubber *scrubber, Buf *out) {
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

void scrub_piece(Scrubber *scrubber, Str piece, Buf *out) {
    Str lines = whole_lines(piece);
    if (lines.len > 0) {
        /* Only the line that had begun is copied. */
        size_t first = 0;
        while (!is_control(lines.ptr[first]))
            first++;
        buf_append(&scrubber->held, str_head(lines, first));
        scrub_end(scrubber, out);
        scrub_whole(scrubber, str_skip(lines, first), out);
    }
    buf_append(&scrubber->held, str_skip(piece, lines.len));
    if (buf_len(&scrubber->held) > SCRUB_MAX_HELD)
        release_start_of_line(scrubber, out);
}

void scrub_end(Scrubber *scrubber, Buf *out) {
    release_all(scrubber, buf_str(&scrubber->held), scrubber->overhang, out);
    scrubber->overhang = (Overhang){};
    buf_clear(&scrubber->held);
}

void scrub_whole(Scrubber *scrubber, Str text, Buf *out) {
    release_all(scrubber, text, (Overhang){}, out);
}

void scrubber_free(Scrubber *scrubber) {
    buf_free(&scrubber->held);
}
