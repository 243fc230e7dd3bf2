#include "guest_client/system.h"

#include "crypto/primitives.h"

#define SAMPLING_START_TIMEOUT (1 * SEC)

int guest_set_identity(Channel *channel, const GuestIdentity *identity, char *kernel, size_t kernel_size,
                       Error *err) {
    char seed[GUEST_SEED_SIZE];
    _buf_ Buf fields = {}, result = {};
    random_fill(seed, sizeof(seed));
    field_put(&fields, TAG_SEED, (Str){seed, sizeof(seed)});
    field_put(&fields, TAG_NAME, str_from(identity->hostname));
    field_put(&fields, TAG_PATH, str_from(identity->workdir));
    field_put_uint(&fields, TAG_FLAGS, identity->flags);
    field_put_uint(&fields, TAG_TIME, clock_wall());
    TRY(call_once(channel, REQ_IDENTITY, buf_str(&fields), GUEST_REPLY_TIMEOUT, &result, err));
    str_copy(kernel, kernel_size, field_get(buf_str(&result), TAG_TEXT));
    return 0;
}

int guest_trust_ca(Channel *channel, const char *pem, bool search, usec_t timeout, Error *err) {
    _buf_ Buf fields = {};
    field_put_uint(&fields, TAG_TIME, clock_wall());
    field_put(&fields, TAG_TEXT, str_from(pem));
    field_put_uint(&fields, TAG_FLAGS, search ? FLAG_RECURSIVE : 0);
    return call_once(channel, REQ_TRUST, buf_str(&fields), timeout, NULL, err);
}

int guest_sync(Channel *channel, usec_t timeout, Error *err) {
    _buf_ Buf fields = {};
    field_put(&fields, TAG_USER, STR("root"));
    return call_once(channel, REQ_SYNC, buf_str(&fields), timeout, NULL, err);
}

int guest_list_free_ranges(Channel *channel, int drive, uint64_t held, usec_t timeout,
                           void (*visit)(void *context, uint64_t start, uint64_t end), void *context,
                           Error *err) {
    _call_ Call call = {};
    _buf_ Buf fields = {};
    field_put(&fields, TAG_USER, STR("root"));
    if (drive >= 0)
        field_put_uint(&fields, TAG_DRIVE, (uint64_t)drive);
    field_put_uint(&fields, TAG_SIZE, held);
    TRY(call_open(channel, REQ_FREE_RANGES, buf_str(&fields), &call, err));

    usec_t deadline = after(timeout);
    uint64_t end = 0, count = 0;
    for (Reader pairs = {}; TRY(call_receive_item(&call, MSG_DATA, &pairs.rest, deadline, err));) {
        while (pairs.rest.len > 0) {
            uint64_t start = read_u64(&pairs), length = read_u64(&pairs);
            if (pairs.failed || start < end || (start | length) > INT64_MAX / 2 ||
                length < GUEST_MIN_FREE_RANGE)
                return call_protocol_error(err);
            if (++count > GUEST_MAX_FREE_RANGES)
                return 0;
            visit(context, start, end = start + length);
        }
    }
    return 0;
}

int guest_idle_time(Channel *channel, usec_t timeout, usec_t *ret, Error *err) {
    _buf_ Buf result = {};
    TRY(call_once(channel, REQ_IDLE_TIME, STR(""), timeout, &result, err));
    if (ret)
        *ret = field_uint(buf_str(&result), TAG_TIMEOUT);
    return 0;
}

void guest_start_sampling(Channel *channel) {
    _call_ Call call = {};
    if (call_open(channel, REQ_METRICS, STR(""), &call, NULL) == 0)
        call_await(&call, after(SAMPLING_START_TIMEOUT), NULL);
}

static GuestSample decode_sample(Str fields) {
    GuestSample sample = {.time = field_uint(fields, TAG_TIME)};
    Str value;
    for (size_t item = 0; item < SAMPLE_ITEMS && field_next(&fields, TAG_SIZE, &value); item++)
        sample.values[item] = read_u64(&(Reader){.rest = value}) & INT64_MAX;
    return sample;
}

int guest_list_samples(Channel *channel, void (*visit)(void *context, const GuestSample *sample),
                       void *context, Error *err) {
    _call_ Call call = {};
    Str fields;
    TRY(call_open(channel, REQ_METRICS, STR(""), &call, err));
    usec_t deadline = after(GUEST_REPLY_TIMEOUT);
    for (size_t i = 0;
         i < GUEST_MAX_SAMPLES && TRY(call_receive_item(&call, MSG_ENTRY, &fields, deadline, err)); i++) {
        GuestSample sample = decode_sample(fields);
        visit(context, &sample);
    }
    return 0;
}
