#include "http/content_coding.h"

#define ZLIB_CONST
#include <brotli/decode.h>
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#include "async/fiber.h"
#include "base/alloc.h"

enum {
    PIECE_SIZE = 32 * KIB,
    ZSTD_WINDOW_LOG = 23, /* RFC 9659 */
    GZIP_WRAPPER = 16,
};

typedef struct Decoder Decoder;

/* `step` decodes some input into `piece`, and returns how much it made. */
typedef struct {
    const char *name;
    int (*step)(Decoder *decoder);
} Coding;

struct Decoder {
    HttpSource source; /* must be first */
    const Coding *coding;
    HttpSource *coded;
    Str input;
    bool is_midway; /* the content cannot end here */
    bool is_full;   /* the last step filled `piece`, so more output may be pending */
    z_stream zlib;
    BrotliDecoderState *brotli;
    ZSTD_DStream *zstd;
    int zstd_window_log;
    char piece[PIECE_SIZE];
};

/* A gzip stream may have several members, one after another. */
static int step_zlib(Decoder *decoder, int window_bits) {
    z_stream *zlib = &decoder->zlib;
    if (!decoder->is_midway && decoder->input.len == 0)
        return 0;
    if (!decoder->is_midway && (zlib->state ? inflateReset(zlib) : inflateInit2(zlib, window_bits)) != Z_OK)
        return -ENOMEM;
    Str input = str_head(decoder->input, PIECE_SIZE);
    zlib->next_in = (const Bytef *)input.ptr;
    zlib->avail_in = (uInt)input.len;
    zlib->next_out = (Bytef *)decoder->piece;
    zlib->avail_out = PIECE_SIZE;
    int status = inflate(zlib, Z_SYNC_FLUSH);
    decoder->input = str_skip(decoder->input, input.len - zlib->avail_in);
    decoder->is_midway = status != Z_STREAM_END;
    return status == Z_OK || status == Z_STREAM_END || status == Z_BUF_ERROR
               ? (int)(PIECE_SIZE - zlib->avail_out)
               : -EBADMSG;
}

static int step_gzip(Decoder *decoder) {
    return step_zlib(decoder, MAX_WBITS + GZIP_WRAPPER);
}

/* Some servers leave out zlib's wrapper. */
static int step_deflate(Decoder *decoder) {
    bool is_wrapped = decoder->input.len > 0 && (decoder->input.ptr[0] & 0x8f) == Z_DEFLATED;
    return step_zlib(decoder, is_wrapped ? MAX_WBITS : -MAX_WBITS);
}

static int step_brotli(Decoder *decoder) {
    decoder->brotli = decoder->brotli ?: BrotliDecoderCreateInstance(NULL, NULL, NULL);
    if (!decoder->brotli)
        return -ENOMEM;
    size_t left = decoder->input.len, room = PIECE_SIZE;
    BrotliDecoderResult result = BrotliDecoderDecompressStream(
        decoder->brotli, &left, &(const uint8_t *){(const uint8_t *)decoder->input.ptr}, &room,
        &(uint8_t *){(uint8_t *)decoder->piece}, NULL);
    decoder->input = str_skip(decoder->input, decoder->input.len - left);
    decoder->is_midway = result != BROTLI_DECODER_RESULT_SUCCESS;
    return result == BROTLI_DECODER_RESULT_ERROR || (!decoder->is_midway && left > 0)
               ? -EBADMSG
               : (int)(PIECE_SIZE - room);
}

static int step_zstd(Decoder *decoder) {
    if (!decoder->is_midway && decoder->input.len == 0)
        return 0;
    if (!decoder->zstd &&
        (!(decoder->zstd = ZSTD_createDStream()) ||
         ZSTD_isError(ZSTD_DCtx_setParameter(decoder->zstd, ZSTD_d_windowLogMax, decoder->zstd_window_log))))
        return -ENOMEM;
    ZSTD_inBuffer in = {decoder->input.ptr, decoder->input.len, 0};
    ZSTD_outBuffer out = {decoder->piece, PIECE_SIZE, 0};
    size_t wanted = ZSTD_decompressStream(decoder->zstd, &out, &in);
    decoder->input = str_skip(decoder->input, in.pos);
    decoder->is_midway = wanted != 0;
    if (ZSTD_getErrorCode(wanted) == ZSTD_error_frameParameter_windowTooLarge)
        return -E2BIG;
    return ZSTD_isError(wanted) ? -EBADMSG : (int)out.pos;
}

static const Coding codings[] = {
    {"gzip", step_gzip}, {"x-gzip", step_gzip}, {"deflate", step_deflate},
    {"br", step_brotli}, {"zstd", step_zstd},
};

static const Coding *find(Str name) {
    FOR_EACH(coding, codings)
        if (str_equal_nocase(name, str_from(coding->name)))
            return coding;
    return NULL;
}

bool coding_is_known(Str name) {
    return find(name);
}

static int read_decoded(HttpSource *source, Str *ret, usec_t deadline, Error *err) {
    Decoder *decoder = (Decoder *)source;
    for (;;) {
        TRY(fiber_maybe_yield());
        if (decoder->input.len == 0 && !decoder->is_full) {
            Str input;
            if (TRY(decoder->coded->read(decoder->coded, &input, deadline, err)) == 0)
                return decoder->is_midway
                           ? fail(err, -EBADMSG, "the %s content ends early", decoder->coding->name)
                           : 0;
            decoder->input = input;
        }
        int made = decoder->coding->step(decoder);
        if (made == -E2BIG)
            return fail(err, -EBADMSG, "the zstd content has a window of more than %d MiB",
                        1 << (decoder->zstd_window_log - 20));
        if (made < 0)
            return fail(err, made, "the %s content is damaged", decoder->coding->name);
        decoder->is_full = made == PIECE_SIZE;
        if (made > 0) {
            *ret = (Str){decoder->piece, (size_t)made};
            return 1;
        }
    }
}

HttpSource *decoder_new(Str name, HttpSource *coded) {
    Decoder *decoder = NEW(Decoder);
    decoder->source.read = read_decoded;
    decoder->coding = find(name);
    decoder->coded = coded;
    decoder->zstd_window_log = ZSTD_WINDOW_LOG;
    return &decoder->source;
}

void decoder_allow_window(HttpSource *decoder, int log) {
    ((Decoder *)decoder)->zstd_window_log = log;
}

void decoder_free(HttpSource *source) {
    Decoder *decoder = (Decoder *)source;
    inflateEnd(&decoder->zlib);
    BrotliDecoderDestroyInstance(decoder->brotli);
    ZSTD_freeDStream(decoder->zstd);
    free(decoder);
}
