/* One interface over Firecracker and QEMU. The launcher uses the first half of a driver to start a VMM
 * in its jail; the server uses the second to talk to it. */
#pragma once

#include <sys/types.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/strv.h"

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

/* A jail's files have fixed names, because a snapshot remembers them. */
typedef enum {
    VM_IMAGE,
    VM_DISK,
    VM_MEMORY,
    VM_STATE,
    VM_KERNEL, /* these two only for a cold boot */
    VM_INITRD,
    VM_CHANGES, /* and these two only for a restore: where a capture puts memory, and devices */
    VM_CAPTURE,
    VM_FILE_COUNT,
} VmFile;

extern const char *const vm_file_names[VM_FILE_COUNT];

enum {
    VM_FILES_GIVEN = VM_FILE_COUNT - 2
};

/* The `index`th of the files that a VMM is given. */
VmFile vm_file_given(size_t index, bool cold);

typedef struct {
    const char *id;
    uid_t uid;
    VmSize size;
    bool cold; /* boots, and is then snapshotted; otherwise it is restored */
} VmLaunch;

/* What a VMM with no jailer of its own finds open. A restored one has VM_MEMORY, read-only, as stdin. */
enum {
    VM_FD_TAP = 3
};

typedef struct {
    VmSize size;
    int process;    /* a pidfd */
    int sockets;    /* the folder where it listens */
    usec_t timeout; /* with each call */
} Vm;

/* A VMM's files in /proc, which only the launcher can open. */
typedef struct {
    int maps, pagemap, memory;
} VmProcFiles;

typedef struct {
    const char *name;
    const char *isolation;
    const char *version_prefix; /* in the output of --version */

    /* The path of its program, which the caller frees. */
    int (*locate)(char **ret, Error *err);

    bool has_jailer;
    int (*command)(const VmLaunch *launch, Strv *argv, Error *err);

    /* `state` is VM_STATE. A snapshot leaves the guest paused, and so does a restore unless `run` is set. */
    int (*boot)(const Vm *vm, Error *err);
    int (*snapshot)(const Vm *vm, int state, Error *err);
    int (*restore)(const Vm *vm, int state, bool run, Error *err);

    /* Either may be repeated. */
    int (*pause)(const Vm *vm, Error *err);
    int (*resume)(const Vm *vm, Error *err);

    /* Of a restored guest that is paused: writes its devices to VM_CAPTURE, and the pages that it has changed
     * to their places in VM_CHANGES, which is open as `changes`. With a dirty log those are the pages since
     * the last capture, so the file must be kept; without, they are all since the restore, and `view` is
     * needed. */
    bool has_dirty_log;
    int (*capture)(const Vm *vm, const VmProcFiles *view, int changes, Error *err);

    /* In bytes a second, for reads and writes together; 0 for no limit. */
    int (*limit_disk)(const Vm *vm, uint64_t rate, Error *err);

    /* Succeeds if the VMM itself answers, whatever its guest is doing. -ENOSPC if it has paused the guest by
     * itself, as the host's disk was full. */
    int (*ping)(const Vm *vm, Error *err);

    /* A byte stream to the agent, which may yet be cut. */
    int (*connect)(const Vm *vm, usec_t deadline);
} VmmDriver;

/* Ends with NULL. */
extern const VmmDriver *const vmm_drivers[];

const VmmDriver *vmm_find(const char *name);

typedef struct {
    unsigned major, minor;
    char text[32];
} VmmVersion;

VmmVersion vmm_version_parse(Str text);

/* Of the program that is installed now. */
int vmm_version(const VmmDriver *driver, VmmVersion *ret, Error *err);

/* From the `vmm` setting; `note` says why. "auto" ends up with emulation only in a home that has no
 * Firecracker, and for a server that other hosts cannot reach. The working folder must be the home. */
int vmm_choose(const char *setting, bool is_beyond_loopback, const VmmDriver **ret, Error *note);
