#include "gateway/scrub.h"

static void put_stand_in(Scrubber *scrubber, const Needle *needle, size_t length, Buf *out) {
    Str stand_in = str_from(needle->stand_in);
    scrubber->replaced++;
    buf_append(out, scrubber->keeps_length ? str_head(stand_in, length) : stand_in);
    for (size_t i = stand_in.len; scrubber->keeps_length && i < length; i++)
        buf_append(out, STR("-"));
}

/* As needles_match(), anywhere in the first `length` bytes, and with no doubtful needle. */
static int find_certain(const Needles *needles, Str text, size_t length, bool is_whole) {
    int found = NO_MATCH;
    for (size_t at = 0; at < length && found == NO_MATCH; at++)
        found = needles_match(needles, str_skip(text, at), is_whole, false, &(const Needle *){NULL});
    return found;
}

/* A doubtful needle does not count where it overlaps another, or a guest could test its guesses with one. */
static int match(const Needles *needles, Str text, bool is_whole, bool is_in_certain, const Needle **ret) {
    int length = needles_match(needles, text, is_whole, !is_in_certain, ret);
    int overlap =
        length > 0 && (*ret)->is_doubtful ? find_certain(needles, text, (size_t)length, is_whole) : NO_MATCH;
    return overlap == NO_MATCH    ? length
           : overlap == CUT_SHORT ? CUT_SHORT
                                  : needles_match(needles, text, is_whole, false, ret);
}

/* Returns the end of `text` that has to wait for more. The search goes on inside a match, so that one secret
 * cannot hide the start of another. */
static Str scan(Scrubber *scrubber, Str text, bool is_whole, Overhang *overhang, Buf *out) {
    size_t at = 0, done = overhang->replaced, certain = overhang->certain;
    for (; (at = needles_seek(scrubber->needles, text, at)) < text.len; at++) {
        const Needle *needle = NULL;
        int length = match(scrubber->needles, str_skip(text, at), is_whole, at < certain, &needle);
        if (length == CUT_SHORT)
            break;
        size_t end = at + (size_t)length;
        if (length == NO_MATCH || end <= done)
            continue;
        buf_append(out, str_skip(str_head(text, at), done));
        put_stand_in(scrubber, needle, end - MAX(at, done), out);
        done = end;
        certain = needle->is_doubtful ? certain : end;
    }
    buf_append(out, str_skip(str_head(text, at), done));
    *overhang = (Overhang){done - MIN(done, at), certain - MIN(certain, at)};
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
