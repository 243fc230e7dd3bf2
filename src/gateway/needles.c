#include "gateway/needles.h"

#include "base/alloc.h"

enum {
    GRAM = sizeof(uint32_t),
    MAX_SPAN = 64,    /* of each secret, that is in the sieve */
    LOOK_BEHIND = 12, /* no escape begins further before its last byte */
    GRAM_WORD_BITS = 11,
};

typedef char Block __attribute__((vector_size(LOOK_BEHIND + GRAM)));

typedef struct Sieve {
    size_t stride;                       /* 0 if some secret is too short for that */
    uint64_t grams[1 << GRAM_WORD_BITS]; /* a Bloom filter, with both bits of a gram in one word */
    uint8_t pairs[256 * 256 / 8];        /* a bit for each two bytes that might begin a needle */
    uint8_t alphabet[256];               /* of all spellings */
    bool has_space;                      /* then "+" is an escape too */
} Sieve;

static void mark_pair(Sieve *sieve, char first, char second) {
    unsigned pair = (unsigned)(uint8_t)first << 8 | (uint8_t)second;
    sieve->pairs[pair / 8] |= (uint8_t)(1U << pair % 8);
}

static bool has_pair(const Sieve *sieve, const char *bytes) {
    unsigned pair = (unsigned)(uint8_t)bytes[0] << 8 | (uint8_t)bytes[1];
    return sieve->pairs[pair / 8] >> pair % 8 & 1;
}

typedef struct {
    size_t word;
    uint64_t bits;
} GramPlace;

static GramPlace place_of(const char *bytes) {
    uint32_t gram;
    memcpy(&gram, bytes, GRAM);
    uint64_t hash = gram * UINT64_C(0x9e3779b97f4a7c15);
    return (GramPlace){hash >> (64 - GRAM_WORD_BITS),
                       UINT64_C(1) << (hash >> 47 & 63) | UINT64_C(1) << (hash >> 41 & 63)};
}

static Sieve *sieve_new(void) {
    Sieve *sieve = NEW(Sieve);
    sieve->stride = MAX_SPAN - GRAM + 1;
    for (int c = '!'; c <= 'z'; c++)
        sieve->alphabet[c] = is_alnum((char)c) || strchr(ESCAPE_STARTS "#;+", c);
    return sieve;
}

static void sieve_add(Sieve *sieve, Str secret) {
    sieve->stride = MIN(sieve->stride, secret.len - MIN(secret.len, GRAM - 1));
    sieve->has_space |= str_has(secret, ' ');
    for (size_t i = 0; i < secret.len; i++)
        sieve->alphabet[(uint8_t)secret.ptr[i]] = true;
    for (size_t i = 0; i + GRAM <= MIN(secret.len, MAX_SPAN); i++) {
        GramPlace place = place_of(secret.ptr + i);
        sieve->grams[place.word] |= place.bits;
    }

    char first = secret.ptr[0];
    const char seconds[] = {secret.ptr[1], '%', '\\', '&', (char)(secret.ptr[1] == ' ' ? '+' : '%')};
    FOR_EACH(second, seconds)
        mark_pair(sieve, first, *second);
    mark_pair(sieve, '%', "0123456789abcdef"[(uint8_t)first >> 4]);
    mark_pair(sieve, '%', "0123456789ABCDEF"[(uint8_t)first >> 4]);
    mark_pair(sieve, '\\', 'u');
    mark_pair(sieve, '\\', 'U');
    mark_pair(sieve, '\\', first);
    for (const char *second = "#aglqAGLQ"; *second && !is_alnum(first); second++)
        mark_pair(sieve, '&', *second);
}

static void add(Needles *needles, Str secret, Str stand_in, bool is_doubtful) {
    secret = str_trim(secret); /* as a header's value is */
    FOR_EACH_OF(needle, needles->needles, needles->count) {
        if (str_equal(str_from(needle->secret), secret)) {
            needle->is_doubtful &= is_doubtful;
            return;
        }
    }
    if (secret.len < 2)
        return;
    *APPEND(needles->needles, needles->count) = (Needle){str_dup(secret), str_dup(stand_in), is_doubtful};
    needles->has_doubtful |= is_doubtful;
    needles->sieve = needles->sieve ?: sieve_new();
    sieve_add(needles->sieve, secret);
}

void needles_add(Needles *needles, Str secret, Str stand_in) {
    add(needles, secret, stand_in, false);
}

void needles_add_doubtful(Needles *needles, Str secret, Str stand_in) {
    add(needles, secret, stand_in, true);
}

static void needle_free(Needle *needle) {
    free_wiped(needle->secret);
    free(needle->stand_in);
}

/* They stay in the sieve, which only makes that less fine. */
void needles_forget_doubtful(Needles *needles) {
    size_t kept = 0;
    FOR_EACH_OF(needle, needles->needles, needles->count) {
        if (needle->is_doubtful)
            needle_free(needle);
        else
            needles->needles[kept++] = *needle;
    }
    needles->count = kept;
}

void needles_free(Needles *needles) {
    FOR_EACH_OF(needle, needles->needles, needles->count)
        needle_free(needle);
    free(needles->needles);
    free_wiped(needles->sieve);
    *needles = (Needles){};
}

/* With no branch, as no branch here could be predicted. */
static bool may_be_in_spelling(const Sieve *sieve, const char *gram) {
    Block around;
    uint64_t halves[2];
    memcpy(&around, gram - LOOK_BEHIND, sizeof(around));
    Block starts = (around == '%') | (around == '\\') | (around == '&') |
                   (around == (char)(sieve->has_space ? '+' : '%'));
    memcpy(halves, &starts, sizeof(halves));

    const uint8_t *bytes = (const uint8_t *)gram, *alphabet = sieve->alphabet;
    unsigned is_in_alphabet =
        alphabet[bytes[0]] & alphabet[bytes[1]] & alphabet[bytes[2]] & alphabet[bytes[3]];
    GramPlace place = place_of(gram);
    return is_in_alphabet &
           (((halves[0] | halves[1]) != 0) | ((sieve->grams[place.word] & place.bits) == place.bits));
}

static size_t skip_strides(const Sieve *sieve, Str text, size_t at) {
    size_t stride = sieve->stride, last = at + stride - 1;
    if (stride == 0 || last < LOOK_BEHIND)
        return at;
    while (last + GRAM <= text.len && !may_be_in_spelling(sieve, text.ptr + last))
        last += stride;
    return last + 1 - stride;
}

size_t needles_seek(const Needles *needles, Str text, size_t at) {
    const Sieve *sieve = needles->sieve;
    while (sieve && at < text.len) {
        at = skip_strides(sieve, text, at);
        for (size_t end = at + (sieve->stride ?: text.len); at < end; at++)
            if (at + 1 == text.len || has_pair(sieve, text.ptr + at))
                return at;
    }
    return text.len;
}

bool needles_may_be_in(const Needles *needles, Str text) {
    return needles->sieve && text.len > needles->sieve->stride &&
           needles_seek(needles, text, 0) + 1 < text.len;
}
