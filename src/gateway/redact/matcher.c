#include "gateway/redact/matcher.h"

#include <endian.h>

#include "base/alloc.h"
#include "crypto/primitives.h"

enum {
    MIN_BUCKET_BITS = 11,
    BUCKETS_PER_PATTERN = 16, /* at least, so that most look-ups end at an empty one */
    MAX_PROBE = 32,           /* bytes; that many random ones nearly always include a control character */
};

typedef struct HashedLength {
    size_t length;
    uint64_t power; /* the key raised to `length` */
} HashedLength;

/* One key serves the whole process, since timing could reveal a few bits of a secret's hash under each
 * key. */
static uint64_t key;

/* The decoded text, which grows towards the front. Nothing here yields, so all searches share it. */
static struct {
    char *bytes;
    uint64_t *hashes; /* of the bytes from each place to the end */
    size_t size;
} plain;

static void make_room(size_t size) {
    if (plain.bytes && size <= plain.size)
        return;
    free_wiped(plain.bytes);
    free_wiped(plain.hashes);
    plain.size = MAX(size, 2 * plain.size);
    plain.bytes = xcalloc(plain.size + 1, 1);
    plain.hashes = xcalloc(plain.size + 1, sizeof(uint64_t));
}

static Str plain_from(size_t front) {
    return (Str){plain.bytes + front, plain.size - front};
}

/* This and the next return the new front. */
static size_t put(size_t front, char c) {
    plain.bytes[front - 1] = c;
    plain.hashes[front - 1] = (plain.hashes[front] + (uint8_t)c) * key;
    return front - 1;
}

/* Prepends `c`, so that every way of escaping a text decodes to the same bytes. An escape is decoded, and
 * decoded again if the result begins another. "+" becomes a space, and any other backslash is dropped.
 *
 * When adding a secret, the text that will follow it is unknown. If that text could change the decoding,
 * only the part of the secret before that point is kept. */
static size_t put_unescaped(size_t front, char c, bool is_secret) {
    for (;;) {
        Escape escape = escape_read(c, plain_from(front));
        if (is_secret && escape.is_cut)
            return plain.size;
        if (escape.length == 0)
            return c == '\\' ? front : put(front, (char)(c == '+' ? ' ' : c));
        front += escape.length;
        while (escape.n_bytes > 1)
            front = put(front, escape.bytes[--escape.n_bytes]);
        c = escape.bytes[0];
    }
}

/* A backslash may be escaped as two, so the result must be the same if it is put twice. */
static size_t put_secret(Str secret) {
    make_room(secret.len);
    size_t front = plain.size;
    while (secret.len > 0) {
        char c = secret.ptr[--secret.len];
        front = put_unescaped(front, c, true);
        if (c == '\\' && put_unescaped(front, c, true) != front)
            front = plain.size;
    }
    return front;
}

static uint32_t *bucket_of(const SecretMatcher *matcher, uint64_t hash) {
    return &matcher->buckets[hash >> (64 - matcher->bucket_bits)];
}

static void link_pattern(SecretMatcher *matcher, size_t index) {
    uint32_t *bucket = bucket_of(matcher, matcher->patterns[index].hash);
    matcher->patterns[index].next = *bucket;
    *bucket = (uint32_t)index + 1;
}

static void grow_buckets(SecretMatcher *matcher) {
    if (matcher->buckets && matcher->count * BUCKETS_PER_PATTERN < (size_t)1 << matcher->bucket_bits)
        return;
    free_wiped(matcher->buckets);
    matcher->bucket_bits = MAX(matcher->bucket_bits + 1, MIN_BUCKET_BITS);
    matcher->buckets = xcalloc((size_t)1 << matcher->bucket_bits, sizeof(uint32_t));
    for (size_t i = 0; i < matcher->count; i++)
        link_pattern(matcher, i);
}

/* Keeps the lengths in ascending order. */
static void add_length(SecretMatcher *matcher, size_t length) {
    size_t at = 0;
    while (at < matcher->n_lengths && matcher->lengths[at].length < length)
        at++;
    if (at < matcher->n_lengths && matcher->lengths[at].length == length)
        return;
    HashedLength added = {length, 1};
    for (size_t i = 0; i < length; i++)
        added.power *= key;
    *APPEND(matcher->lengths, matcher->n_lengths) = added;
    memmove(&matcher->lengths[at + 1], &matcher->lengths[at], (matcher->n_lengths - 1 - at) * sizeof(added));
    matcher->lengths[at] = added;
}

void matcher_add(SecretMatcher *matcher, Str secret, Str placeholder) {
    secret = str_trim(secret); /* as a header's value is */
    if (secret.len < 2)
        return;
    key = key ?: random_u64() | 1;
    size_t front = put_secret(secret);
    uint64_t hash = plain.hashes[front];

    grow_buckets(matcher);
    for (uint32_t i = *bucket_of(matcher, hash); i > 0; i = matcher->patterns[i - 1].next)
        if (matcher->patterns[i - 1].hash == hash &&
            str_equal(str_from(matcher->patterns[i - 1].secret), secret))
            return;
    *APPEND(matcher->patterns, matcher->count) = (SecretPattern){str_dup(secret), str_dup(placeholder), hash};
    link_pattern(matcher, matcher->count - 1);
    add_length(matcher, plain.size - front);
    matcher->shortest = MIN(matcher->shortest ?: secret.len, secret.len);
    matcher->longest = MAX(matcher->longest, secret.len);
}

void matcher_free(SecretMatcher *matcher) {
    FOR_EACH_OF(pattern, matcher->patterns, matcher->count) {
        free_wiped(pattern->secret);
        free(pattern->placeholder);
    }
    free_wiped(matcher->patterns);
    free_wiped(matcher->buckets);
    free(matcher->lengths);
    *matcher = (SecretMatcher){};
}

typedef struct {
    const SecretMatcher *matcher;
    Str text;
    size_t from, until;
    MatchCallback found;
    void *context;
} Search;

static void compare_bucket(const Search *search, size_t at, uint64_t hash) {
    const SecretMatcher *matcher = search->matcher;
    for (uint32_t i = *bucket_of(matcher, hash); i > 0 && at < search->until;) {
        const SecretPattern *pattern = &matcher->patterns[i - 1];
        size_t length =
            pattern->hash == hash ? escaped_match(str_skip(search->text, at), pattern->secret) : 0;
        if (length > 0)
            search->found(search->context, pattern, at, at + length);
        i = pattern->next;
    }
}

/* Searches from `at` back to the start of its line, and returns that position. */
static size_t search_line(const Search *search, size_t at) {
    static const bool is_special[256] = {
        [0 ... ' ' - 1] = true, ['%'] = true, ['\\'] = true, ['&'] = true, ['+'] = true};

    /* Copied to locals, or each byte stored would make the compiler load them all again. */
    const SecretMatcher matcher = *search->matcher;
    const char *text = search->text.ptr;
    const size_t from = search->from, size = plain.size;
    const uint64_t factor = key;
    char *bytes = plain.bytes;
    uint64_t *hashes = plain.hashes, all = 0;

    for (size_t front = size; at > from; at--) {
        char c = text[at - 1];
        if (!is_special[(uint8_t)c]) {
            bytes[--front] = c;
            hashes[front] = all = (all + (uint8_t)c) * factor;
        } else if ((uint8_t)c < ' ') {
            break;
        } else {
            front = put_unescaped(front, c, false);
            all = hashes[front];
        }
        for (size_t i = 0; i < matcher.n_lengths && matcher.lengths[i].length <= size - front; i++) {
            uint64_t hash = all - hashes[front + matcher.lengths[i].length] * matcher.lengths[i].power;
            if (*bucket_of(&matcher, hash))
                compare_bucket(search, at - 1, hash);
        }
    }
    return at;
}

/* Marks the first control character among 8 bytes with its top bit, and perhaps later bytes too. */
static uint64_t find_controls(const char *bytes) {
    const uint64_t ones = UINT64_MAX / 0xff;
    uint64_t word;
    memcpy(&word, bytes, sizeof(word));
    word = le64toh(word);
    return (word - ones * ' ') & ~word & ones * 0x80;
}

/* How many bytes come before the first control character. */
static size_t first_line_length(Str text) {
    size_t length = 0;
    for (; length + sizeof(uint64_t) <= text.len; length += sizeof(uint64_t)) {
        uint64_t controls = find_controls(text.ptr + length);
        if (controls)
            return length + (size_t)__builtin_ctzll(controls) / 8;
    }
    while (length < text.len && (uint8_t)text.ptr[length] >= ' ')
        length++;
    return length;
}

/* Moves `end` back for as long as a control character is near the start of the last `shortest` bytes. Every
 * step has the same length, so the processor can run ahead instead of waiting to learn where a line ended. */
static size_t skip_binary(const char *text, size_t from, size_t end, size_t shortest) {
    const size_t width = MIN(shortest * 3 / 5, MAX_PROBE) & ~(sizeof(uint64_t) - 1),
                 step = shortest - width + 1;
    for (; end >= from + shortest + step; end -= step) {
        uint64_t controls = 0;
        for (size_t at = 0; at < width; at += sizeof(uint64_t))
            controls |= find_controls(text + end - shortest + at);
        if (!controls)
            break;
    }
    return end;
}

/* Skips lines that are shorter than every secret. In binary content that is nearly all of them. */
void matcher_search(const SecretMatcher *matcher, Str text, size_t from, size_t until, MatchCallback found,
                    void *context) {
    const Search search = {matcher, text, from, until, found, context};
    size_t shortest = matcher->shortest, end = MIN(text.len, until + matcher->longest * ESCAPE_MAX_GROWTH);
    if (matcher->count == 0 || from >= until || end < from + shortest)
        return;
    make_room(end - from);
    while (end >= from + shortest) {
        end = skip_binary(text.ptr, from, end, shortest);
        size_t length = first_line_length((Str){text.ptr + end - shortest, shortest});
        end = length < shortest ? end - shortest + length : search_line(&search, end);
    }
}
