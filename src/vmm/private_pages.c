#include "vmm/private_pages.h"

#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "async/fiber.h"
#include "base/alloc.h"
#include "base/fs.h"
#include "base/home.h"

/* From the kernel's Documentation/admin-guide/mm/pagemap.rst. */
#define PAGE_IS_PRESENT (UINT64_C(1) << 63)
#define PAGE_IS_SWAPPED (UINT64_C(1) << 62)
#define PAGE_IS_FILE_BACKED (UINT64_C(1) << 61)
#define PAGE_IS_WRITE_PROTECTED (UINT64_C(1) << 57)

/* The same page describes PAGEMAP_SCAN, which the headers of older distributions lack. */
typedef struct {
    uint64_t size, flags, start, end, walk_end, regions, n_regions, max_pages;
    uint64_t inverted, all_of, any_of, reported;
} PageScan;
#define SCAN_PAGEMAP _IOWR('f', 16, PageScan)

enum {
    SCAN_WRITTEN = 1 << 1,
    SCAN_PRESENT = 1 << 3,
    SCAN_SWAPPED = 1 << 4,
};

enum {
    ENTRIES_AT_ONCE = 512,
    MAX_RUN = 256 * KIB,
    MAX_MAPS = 16 * MIB,
};

typedef struct {
    const VmProcFiles *view;
    uint64_t size, page_size;
    uint64_t address; /* where the VMM has mapped the file's first byte */
    int out;
    char *buffer;
    bool tracks_writes;
} Copy;

/* A line is "START-END rw-p OFFSET DEVICE INODE PATH". The mapping may have been split into several. */
static int find_mapping(Copy *copy) {
    _buf_ Buf maps = {};
    uint64_t found = 0;
    TRY(read_all(copy->view->maps, MAX_MAPS, &maps));
    buf_cstr(&maps);
    for (Str rest = buf_str(&maps), line; str_next(&rest, '\n', &line);) {
        str_strip_suffix(&line, STR(" (deleted)"));
        if (!str_strip_suffix(&line, str_from(vm_file_names[VM_MEMORY])) ||
            !str_strip_suffix(&line, STR("/")))
            continue;
        char *at;
        uint64_t start = strtoull(line.ptr, &at, 16), end = strtoull(at + 1, &at, 16);
        if (strncmp(at, " rw-p ", 6) != 0)
            continue;
        copy->address = start - strtoull(at + 6, NULL, 16);
        found += end - start;
    }
    return found == copy->size ? 0 : -EFAULT;
}

static bool is_changed(uint64_t entry) {
    return entry & (PAGE_IS_PRESENT | PAGE_IS_SWAPPED) &&
           !(entry & (PAGE_IS_FILE_BACKED | PAGE_IS_WRITE_PROTECTED));
}

/* Registering again does nothing. */
static bool track_writes(const Copy *copy) {
    struct uffdio_register request = {.range = {copy->address, copy->size}, .mode = UFFDIO_REGISTER_MODE_WP};
    return ioctl(copy->view->write_tracker, UFFDIO_REGISTER, &request) == 0;
}

/* If this fails, the next capture only copies the pages again. */
static void mark_copied(const Copy *copy, uint64_t offset, uint64_t length) {
    struct uffdio_writeprotect request = {{copy->address + offset, length}, UFFDIO_WRITEPROTECT_MODE_WP};
    if (copy->tracks_writes)
        ioctl(copy->view->write_tracker, UFFDIO_WRITEPROTECT, &request);
}

static int copy_range(const Copy *copy, uint64_t first_page, size_t count) {
    uint64_t entries[ENTRIES_AT_ONCE], page_size = copy->page_size;
    TRY(read_all_at(copy->view->pagemap, entries, count * sizeof(*entries),
                    (copy->address / page_size + first_page) * sizeof(*entries)));
    for (size_t i = 0, run; i < count; i += MAX(run, 1)) {
        for (run = 0; i + run < count && run < MAX_RUN / page_size && is_changed(entries[i + run]);)
            run++;
        if (run == 0)
            continue;
        uint64_t offset = (first_page + i) * page_size;
        TRY(read_all_at(copy->view->memory, copy->buffer, run * page_size, copy->address + offset));
        TRY(write_all_at(copy->out, (Str){copy->buffer, run * page_size}, offset));
        mark_copied(copy, offset, run * page_size);
    }
    return 0;
}

/* The first page from `page` on that is mapped and not write-protected. Reading pagemap would look at the
 * owner of every mapped page, whereas this reads only the page tables. A kernel that cannot scan skips
 * nothing. */
static uint64_t skip_unchanged(const Copy *copy, uint64_t page) {
    struct {
        uint64_t start, end, categories;
    } first = {};
    PageScan scan = {.size = sizeof(scan),
                     .start = copy->address + page * copy->page_size,
                     .end = copy->address + copy->size,
                     .regions = (uintptr_t)&first,
                     .n_regions = 1,
                     .max_pages = 1,
                     .all_of = SCAN_WRITTEN,
                     .any_of = SCAN_PRESENT | SCAN_SWAPPED};
    int found =
        copy->tracks_writes && scan.start < scan.end ? ioctl(copy->view->pagemap, SCAN_PAGEMAP, &scan) : -1;
    return found < 0 ? page : ((found ? first.start : scan.end) - copy->address) / copy->page_size;
}

static int copy_now(void *argument) {
    Copy *copy = argument;
    TRY(find_mapping(copy));
    copy->tracks_writes = track_writes(copy);
    uint64_t pages = copy->size / copy->page_size;
    for (uint64_t page = 0; (page = skip_unchanged(copy, page)) < pages; page += ENTRIES_AT_ONCE)
        TRY(offload_check() ?: copy_range(copy, page, MIN(pages - page, ENTRIES_AT_ONCE)));
    return 0;
}

int private_pages_copy(const VmProcFiles *view, uint64_t size, int out, Error *err) {
    _free_ char *buffer = xcalloc(1, MAX_RUN);
    int r = fiber_offload(copy_now, &(Copy){view, size, (uint64_t)sysconf(_SC_PAGESIZE), 0, out, buffer});
    return r < 0 ? fail_code(err, r, "cannot copy the guest's memory into %s", home_path()) : 0;
}
