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

enum {
    ENTRIES_AT_ONCE = 8192,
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

static int copy_now(void *argument) {
    Copy *copy = argument;
    TRY(find_mapping(copy));
    copy->tracks_writes = track_writes(copy);
    for (uint64_t page = 0, pages = copy->size / copy->page_size; page < pages; page += ENTRIES_AT_ONCE)
        TRY(offload_check() ?: copy_range(copy, page, MIN(pages - page, ENTRIES_AT_ONCE)));
    return 0;
}

int private_pages_copy(const VmProcFiles *view, uint64_t size, int out, Error *err) {
    _free_ char *buffer = xcalloc(1, MAX_RUN);
    int r = fiber_offload(copy_now, &(Copy){view, size, (uint64_t)sysconf(_SC_PAGESIZE), 0, out, buffer});
    return r < 0 ? fail_code(err, r, "cannot copy the guest's memory into %s", home_path()) : 0;
}
