#include "guest/free_space.h"

#include <linux/fsmap.h>
#include <sys/ioctl.h>
#include <sys/statvfs.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "guest/boot.h"
#include "guest/volumes.h"

#define LEAST_GAIN (8 * MIB) /* for which reading the filesystem's bitmaps is worth the time */

enum {
    RECORDS_AT_ONCE = 1024
};

static int send_free_ranges(int filesystem, Error *err) {
    _free_ struct fsmap_head *query = xcalloc(1, fsmap_sizeof(RECORDS_AT_ONCE));
    query->fmh_count = RECORDS_AT_ONCE;
    query->fmh_keys[1] = (struct fsmap){UINT32_MAX, UINT32_MAX, UINT64_MAX, UINT64_MAX, UINT64_MAX};
    for (;; fsmap_advance(query)) {
        if (ioctl(filesystem, FS_IOC_GETFSMAP, query) < 0)
            return fail_errno(err, "cannot list the disk's free space");
        _buf_ Buf ranges = {};
        FOR_EACH_OF(record, &query->fmh_recs[0], query->fmh_entries) {
            if (!(record->fmr_flags & FMR_OF_SPECIAL_OWNER) || record->fmr_owner != FMR_OWN_FREE ||
                record->fmr_length < GUEST_MIN_FREE_RANGE)
                continue;
            buf_put_uint(&ranges, record->fmr_physical, sizeof(uint64_t));
            buf_put_uint(&ranges, record->fmr_length, sizeof(uint64_t));
        }
        TRY(buf_len(&ranges) > 0 ? worker_send(MSG_DATA, buf_str(&ranges)) : 0);
        if (query->fmh_entries == 0 || query->fmh_recs[query->fmh_entries - 1].fmr_flags & FMR_OF_LAST)
            return 0;
    }
}

static int list_free_ranges(Str fields, Buf *result, Error *err) {
    _close_ int filesystem = field_get(fields, TAG_DRIVE).len > 0
                                 ? TRY(volume_open_root(fields, err))
                                 : open_folder(AT_FDCWD, writable_disk_path());
    struct statvfs status;
    if (filesystem < 0 || fstatvfs(filesystem, &status) < 0)
        return fail_errno(err, "cannot open the disk");
    uint64_t used = (uint64_t)(status.f_blocks - status.f_bfree) * status.f_frsize;
    return field_uint(fields, TAG_SIZE) < used + LEAST_GAIN ? 0 : send_free_ranges(filesystem, err);
}

const Worker free_ranges_worker = WORKER(REQ_FREE_RANGES, list_free_ranges);
