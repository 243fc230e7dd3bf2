#include "gateway/scrub.h"

static void put_stand_in(Scrubber *scrubber, const Needle *needle, size_t length, Buf *out) {
    Str stand_in = str_from(needle->stand_in);
    scrubber->replaced++;
    buf_append(out, scrubber->keeps_length ? str_head(stand_in, length) : stand_in);
    for (size_t i = stand_in.len; scrubber->keeps_length && i < length; i++)
        buf_append(out, STR("-"));
}

typedef struct {
    const Needles *needles;
    Str text;
    bool is_whole;
    size_t certain; /* the end of the last match that is not doubtful */
    size_t clear;   /* no such match begins from the place in hand up to here */
} Search;

/* Moves `clear` towards `end`, and stops at a match that is not doubtful. */
static int clear_up_to(Search *search, size_t end) {
    for (const Needle *unused; search->clear < end; search->clear++) {
        int found = needles_match(search->needles, str_skip(search->text, search->clear), search->is_whole,
                                  false, &unused);
        if (found != NO_MATCH)
            return found;
    }
    return NO_MATCH;
}

/* A doubtful needle that overlaps another must change nothing, or a guest could test its guesses with one. */
static int match(Search *search, size_t at, const Needle **ret) {
    Str rest = str_skip(search->text, at);
    int length = needles_match(search->needles, rest, search->is_whole, at >= search->certain, ret);
    if (length <= 0 || !(*ret)->is_doubtful)
        return length;
    search->clear = MAX(search->clear, at);
    int overlap = clear_up_to(search, at + (size_t)length);
    if (overlap <= 0)
        return overlap == NO_MATCH ? length : CUT_SHORT;
    return search->clear == at
               ? needles_match(search->needles, rest, search->is_whole, false, ret)
               : needles_match(search->needles, str_head(rest, search->clear - at), true, true, ret);
}

/* Returns the end of `text` that has to wait for more. The search goes on inside a match, so that one secret
 * cannot hide the start of another. */
static Str scan(Scrubber *scrubber, Str text, bool is_whole, Overhang *overhang, Buf *out) {
    Search search = {scrubber->needles, text, is_whole, overhang->certain};
    size_t at = 0, done = overhang->replaced;
    for (; (at = needles_seek(scrubber->needles, text, at)) < text.len; at++) {
        const Needle *needle = NULL;
        int length = match(&search, at, &needle);
        if (length == CUT_SHORT)
            break;
        size_t end = at + (size_t)length;
        if (length == NO_MATCH || end <= done)
            continue;
        buf_append(out, str_skip(str_head(text, at), done));
        put_stand_in(scrubber, needle, end - MAX(at, done), out);
        done = end;
        search.certain = needle->is_doubtful ? search.certain : end;
    }
    buf_append(out, str_skip(str_head(text, at), done));
    *overhang = (Overhang){done - MIN(done, at), search.certain - MIN(search.certain, at)};
    return str_skip(text, at);
}

void scrub_piece(Scrubber *scrubber, Str piece, Buf *out) {
    Buf *held = &scrubber->held;
    if (buf_len(held) == 0) {
        buf_append(held, scan(scrubber, piece, false, &scrubber->overhang, out));
        return;
    }
    buf_append(held, piece);
    buf_consume(held, buf_len(held) - scan(scrubber, buf_str(held), false, &scrubber->overhang, out).len);
}

void scrub_end(Scrubber *scrubber, Buf *out) {
    scan(scrubber, buf_str(&scrubber->held), true, &scrubber->overhang, out);
    buf_clear(&scrubber->held);
}

void scrub_whole(Scrubber *scrubber, Str text, Buf *out) {
    scan(scrubber, text, true, &(Overhang){}, out);
}

void scrubber_free(Scrubber *scrubber) {
    buf_free(&scrubber->held);
}
