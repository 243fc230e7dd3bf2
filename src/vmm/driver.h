/* One interface over Firecracker and QEMU; no code outside vmm/ knows which of them runs. The launcher
 * uses a driver's `command` to start the VMM in its jail. The server uses the calls that take a Vm to
 * control it, and all of those yield. */
#pragma once

#include <sys/types.h>

#include "base/buf.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/strv.h"
#include "protocol/guest.h"

#define VM_TAP "tap0"
#define VM_SOCKETS "sockets"

#define VM_MIN_MEMORY (256 * MIB)
#define VM_MAX_MEMORY (1024 * GIB)
#define VM_MIN_DISK (64 * MIB)
#define VM_MAX_DISK (4096 * GIB)
enum {
    VM_MAX_CPUS = 32
};

typedef struct {
    uint64_t cpus, memory, disk;
} VmSize;

int vm_size_check(const VmSize *size, Error *err);

/* The files in a VMM's jail. Their names are fixed, because a snapshot refers to them by name. */
typedef enum {
    VM_IMAGE,
    VM_DISK,
    VM_MEMORY,
    VM_STATE,
    VM_KERNEL, /* this and VM_INITRD exist only for a cold boot */
    VM_INITRD,
    VM_CHANGES, /* only for a restore: where a capture writes memory */
    VM_CAPTURE, /* only for a restore: where a capture writes the state of the devices */
    VM_VOLUME,  /* the first of the drives for volumes */
    VM_FILE_COUNT = VM_VOLUME + GUEST_VOLUME_DRIVES,
} VmFile;

extern const char *const vm_file_names[VM_FILE_COUNT];

/* The number of descriptors in a request to start a VMM, and the kind of the `index`th. */
size_t vm_files_given(bool has_volume_drives);
VmFile vm_file_given(size_t index, bool cold);

typedef struct {
    const char *id;
    uid_t uid;
    VmSize size;
    bool cold; /* whether it boots a kernel, to be snapshotted; otherwise it restores a snapshot */
    bool has_volume_drives;  /* a guest that release 0.1.0 booted has none */
    uint64_t largest_volume; /* that it may be given */
} VmLaunch;

/* The descriptors that a VMM without a jailer inherits. When it restores, its stdin is also VM_MEMORY,
 * read-only. */
enum {
    VM_FD_TAP = 3
};

typedef struct {
    VmSize size;
    int process;    /* a pidfd */
    int sockets;    /* the folder that holds its sockets */
    usec_t timeout; /* for each call */
} Vm;

/* A VMM's files in /proc. Only the launcher can open them. */
typedef struct {
    int maps, pagemap, memory;
    int write_tracker; /* its userfaultfd, or negative; see private_pages.h */
} VmProcFiles;

typedef struct {
    const char *name;
    const char *isolation;
    const char *version_prefix; /* in the output of --version */

    /* Gives the path of its program, which the caller frees. */
    int (*locate)(char **ret, Error *err);

    bool uses_kvm;

    /* Appends the guest kernel's command line, except for values that are measured at each boot. */
    void (*boot_arguments)(Buf *out);

    bool has_jailer;
    int (*command)(const VmLaunch *launch, Strv *argv, Error *err);

    /* `state` is the open VM_STATE. The guest is paused after a snapshot, and after a restore unless `run`
     * is set. */
    int (*boot)(const Vm *vm, Error *err);
    int (*snapshot)(const Vm *vm, int state, Error *err);
    int (*restore)(const Vm *vm, int state, bool run, Error *err);

    /* Both succeed if the guest is in that state already. */
    int (*pause)(const Vm *vm, Error *err);
    int (*resume)(const Vm *vm, Error *err);

    /* Captures a restored guest, which must be paused. Writes the state of its devices to VM_CAPTURE, and
     * each changed page to its offset in VM_CHANGES, which is open as `changes`. Pages that an earlier
     * capture wrote may be left out, so the file must be kept until it has been merged. Without a dirty log,
     * `view` is required. */
    bool has_dirty_log;
    int (*capture)(const Vm *vm, const VmProcFiles *view, int changes, Error *err);

    /* Limits reads and writes together, in bytes per second. 0 means no limit. */
    int (*limit_disk)(const Vm *vm, uint64_t rate, Error *err);

    /* For one of the drives for volumes. The first tells the VMM and the guest that the drive's file
     * now has `size`. The second is as `limit_disk`. */
    int (*resize_volume)(const Vm *vm, unsigned drive, uint64_t size, Error *err);
    int (*limit_volume)(const Vm *vm, unsigned drive, uint64_t rate, Error *err);

    /* It completes a request beyond the end of a drive with no error, and does nothing. */
    bool ignores_bad_requests;

    /* A guest may drop a connection that is made just after a restore, which shows only at the next write. */
    bool drops_connections;

    /* Succeeds if the VMM answers, whatever its guest is doing. Fails with -ENOSPC if the VMM has paused
     * the guest because the host's disk is full. */
    int (*ping)(const Vm *vm, Error *err);

    /* Returns a socket to guest init. Just after a restore, the VMM may still close it. */
    int (*connect)(const Vm *vm, usec_t deadline);
} VmmDriver;

/* How large VM_CHANGES can be after the next capture, counting what earlier ones wrote. */
uint64_t vm_changes_bound(const VmmDriver *driver, const Vm *vm);

typedef struct {
    unsigned major, minor;
    char text[32];
} VmmVersion;

VmmVersion vmm_version_parse(Str text);

/* The version of the installed program. It is cached until that file changes. Yields. */
int vmm_version(const VmmDriver *driver, VmmVersion *ret, Error *err);

/* The rest is for the drivers themselves. */

extern const VmmDriver firecracker_driver, qemu_driver;

#define VM_BOOT_ARGUMENTS "quiet panic=-1 swiotlb=noforce"

/* Connects to one of the sockets of the VMM, and waits until it listens. Fails with -ESRCH if it exits
 * first. Yields. */
int vm_connect(const Vm *vm, const char *socket, usec_t deadline);
