#include "gateway/dns/name_table.h"

#include <unistd.h>

#include "base/fs.h"
#include "crypto/primitives.h"

#define HEADER "airlock-names 1\n"

enum {
    SLOT_SIZE = 256,
    BUCKET_SLOTS = 16,
    BUCKETS = 4096, /* the first holds the header */
};

typedef char Slot[SLOT_SIZE];

static const AddressRange synthetic_range = {{{[10] = 0xff, 0xff, 198, 18}}, 96 + 16};

int name_table_open(int fd, Error *err) {
    char header[sizeof(HEADER)] = {};
    ssize_t n = pread(fd, header, sizeof(header) - 1, 0);
    int r = n < 0 ? negative_errno() : n == 0 ? write_all_at(fd, STR(HEADER), 0) : 0;
    if (r < 0)
        return fail_code(err, r, "cannot use the sandbox's name table");
    if (n > 0 && !streq(header, HEADER))
        return fail(err, -EPROTO,
                    "the sandbox's name table was written by a newer Airlock; upgrade this one");
    return 0;
}

int name_table_assign(int fd, const Host *host, Address *ret) {
    Slot bucket[BUCKET_SLOTS] = {}, wanted = {};
    size_t first = (size_t)(1 + str_hash(str_from(host->name)) % (BUCKETS - 1)) * BUCKET_SLOTS, i = 0;
    STR_COPY(wanted, str_from(host->name));
    if (pread(fd, bucket, sizeof(bucket), (off_t)(first * SLOT_SIZE)) < 0)
        return negative_errno();

    while (i < BUCKET_SLOTS && bucket[i][0] && memcmp(bucket[i], wanted, SLOT_SIZE) != 0)
        i++;
    if (i == BUCKET_SLOTS)
        i = random_u64() % BUCKET_SLOTS;
    if (memcmp(bucket[i], wanted, SLOT_SIZE) != 0)
        TRY(write_all_at(fd, (Str){wanted, SLOT_SIZE}, (first + i) * SLOT_SIZE));

    *ret = synthetic_range.base;
    ret->bytes[14] = (uint8_t)((first + i) >> 8);
    ret->bytes[15] = (uint8_t)(first + i);
    return 0;
}

Host name_table_resolve(int fd, const Address *address) {
    Host host;
    Slot name = {};
    size_t slot = (size_t)address->bytes[14] << 8 | address->bytes[15];
    if (!range_contains(&synthetic_range, address) ||
        pread(fd, name, SLOT_SIZE - 1, (off_t)(slot * SLOT_SIZE)) < 0 ||
        host_parse(str_from(name), &host, NULL) < 0)
        STR_COPY(host.name, str_from(address_format(address).text));
    return host;
}
