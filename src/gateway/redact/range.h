/* Serves byte ranges (RFC 9110 §14) of content that is redacted. No I/O.
 *
 * A range could cut a secret into parts that the redactor would not recognise. So the upstream is asked
 * for a fixed margin more on each side. All of that is redacted with no change in length, and the guest
 * gets only the bytes that it asked for. Partial content without those margins is refused, however it was
 * requested. */
#pragma once

#include "http/head.h"

typedef struct {
    /* What the guest asked for. In a suffix range, `first` counts back from the end. */
    bool is_widened, is_suffix;
    uint64_t first, last;

    /* Bytes of the upstream's content that are still to be read, to be skipped, and to be passed on. */
    bool is_partial;
    uint64_t unread, skip, left;
    Str ending;
    char last_byte;
} RangeFilter;

/* Adds the margins. Several ranges, or a malformed one, become a request for the whole content, which RFC
 * 9110 allows. */
void range_filter_widen(RangeFilter *range, HttpHead *request);

/* Makes the head describe the range that the guest asked for. Sets `is_partial` if the next two functions
 * must be applied to the content. */
int range_filter_narrow(RangeFilter *range, HttpHead *response, bool is_coded, Error *err);

/* Call it with the size of each piece before redaction, and with 0 at the end. Fails if the content's
 * length differs from its Content-Range. */
int range_filter_count(RangeFilter *range, size_t count, Error *err);

/* Returns the guest's part of the next redacted piece. The very last byte is left in `ending`, to be sent
 * after the margin has been read, because a client may disconnect once it has all that it asked for. */
Str range_filter_cut(RangeFilter *range, Str piece);
