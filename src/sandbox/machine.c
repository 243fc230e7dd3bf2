#include "sandbox/machine.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/fd.h"
#include "crypto/primitives.h"
#include "sandbox/host_calls.h"
#include "sandbox/spans.h"
#include "store/image_copies.h"

/* Generous, for hosts that are themselves emulated or very busy. */
#define VMM_TIMEOUT (5 * MINUTE)
#define SLOWEST_DISK (16 * MIB) /* a second */
#define BOOT_PREFIX "boot"      /* which is not hex, as the id of a sandbox is */
#define EXIT_GRACE (200 * MSEC)

enum {
    MAX_QUOTED_LINE = 300,
};

void machine_init(Machine *machine, const char *id, const VmmDriver *driver, VmSize size) {
    *machine = (Machine){.driver = driver,
                         .vm = {size, -1, -1, VMM_TIMEOUT + size.memory / SLOWEST_DISK * SEC},
                         .console = -1};
    STR_COPY(machine->id, str_from(id ?: random_hex(MACHINE_ID_LENGTH / 2).text));
    channel_init(&machine->channel);
}

void machine_init_for_boot(Machine *machine, const VmmDriver *driver, VmSize size) {
    machine_init(machine, NULL, driver, size);
    memcpy(machine->id, BOOT_PREFIX, strlen(BOOT_PREFIX));
}

bool machine_is_for_boot(const char *id) {
    return strlen(id) == MACHINE_ID_LENGTH && strncmp(id, BOOT_PREFIX, strlen(BOOT_PREFIX)) == 0;
}

static int take_over(Machine *machine, const char *call, Message *request, Error *err) {
    _message_ Message reply = {};
    json_object_set_new(request->body, "id", json_string(machine->id));
    TRY(launcher_call(call, request, &reply, err));
    machine->vm.process = message_take_fd(&reply, 0);
    machine->vm.sockets = message_take_fd(&reply, 1);
    machine->console = message_take_fd(&reply, 2);
    return 0;
}

static int add_copy(Message *request, int file, Error *err) {
    int copy = fcntl(file, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        return fail_errno(err, "cannot pass the sandbox's files to the launcher");
    message_add_fd(request, copy);
    return 0;
}

int machine_launch(Machine *machine, bool cold, const int files[VM_FILE_COUNT], Error *err) {
    const VmSize *size = &machine->vm.size;
    _message_ Message request = {.body =
                                     json_pack("{ss, sI, sI, sI, sb}", "vmm", machine->driver->name, "cpus",
                                               (json_int_t)size->cpus, "memory", (json_int_t)size->memory,
                                               "disk", (json_int_t)size->disk, "cold", cold)};
    json_object_update_new(request.body, json_pack("{sb, sI}", "volume_drives", machine->has_volume_drives,
                                                   "largest_volume", (json_int_t)machine->largest_volume));
    for (size_t i = 0; i < vm_files_given(machine->has_volume_drives); i++)
        TRY(add_copy(&request, files[vm_file_given(i, cold)], err));
    return take_over(machine, "vmm.start", &request, err);
}

int machine_adopt(Machine *machine, Error *err) {
    return take_over(machine, "vmm.open", &(Message){.body = json_object()}, err);
}

int machine_view(const Machine *machine, VmProcFiles *ret, Error *err) {
    _message_ Message reply = {};
    TRY(launcher_call("vmm.view", &(Message){.body = json_pack("{ss}", "id", machine->id)}, &reply, err));
    *ret = (VmProcFiles){message_take_fd(&reply, 0), message_take_fd(&reply, 1), message_take_fd(&reply, 2),
                         message_take_fd(&reply, 3)};
    return 0;
}

void vm_view_close(VmProcFiles *view) {
    fd_close(&view->maps);
    fd_close(&view->pagemap);
    fd_close(&view->memory);
    fd_close(&view->write_tracker);
}

static int link_or_ask_launcher(const Folder *folder, int image, Error *err) {
    _close_ int place = TRY(folder_open(folder, err));
    int r = part_link(folder, PART_IMAGE, image, err);
    if (r != -EPERM)
        return r;
    _message_ Message request = {};
    TRY(add_copy(&request, image, err));
    message_add_fd(&request, fd_take(&place));
    return launcher_call("image.keep", &request, NULL, err);
}

int link_image(const Folder *folder, int image, Error *err) {
    int r = link_or_ask_launcher(folder, image, err);
    return r == -EMLINK ? image_copy_link(folder, image, err) : r;
}

static bool mentions(Str line, const char *words) {
    return memmem(line.ptr, line.len, words, strlen(words));
}

/* A guest's panic is followed by a long trace, so the line that names it is preferred to the last.
 * If an oops led to it, `place` is the line that says where the kernel was. */
static Str find_cause(Str console, Str *place) {
    Str chosen = *place = STR("");
    for (Str line; str_next(&console, '\n', &line);) {
        str_strip_suffix(&line, STR("\r"));
        if (line.len > 0)
            chosen = line;
        if (mentions(line, "Kernel panic") || mentions(line, "airlock-guest:"))
            break;
        if (place->len == 0 && (mentions(line, "] RIP: ") || mentions(line, "] pc : ")))
            *place = str_head(line, MAX_QUOTED_LINE);
    }
    return str_head(chosen, MAX_QUOTED_LINE);
}

int machine_explain(const Machine *machine, int code, Error *err) {
    if (machine->vm.process < 0 || fd_wait(machine->vm.process, POLLIN, after(EXIT_GRACE)) < 0)
        return code;

    char console[64 * KIB];
    ssize_t length = pread(machine->console, console, sizeof(console), 0);
    Str place, words = find_cause((Str){console, strnlen(console, (size_t)MAX(length, 0))}, &place);
    if (words.len == 0)
        words = STR("it was killed, or the guest crashed or shut down");
    return fail(err, -EIO, "%s exited: %.*s%s%.*s", machine->driver->name, (int)words.len, words.ptr,
                place.len > 0 ? ", after " : "", (int)place.len, place.ptr);
}

int machine_stop_gateway(const char *id, Error *err) {
    return launcher_call("gateway.stop", &(Message){.body = json_pack("{ss}", "id", id)}, NULL, err);
}

typedef struct {
    const char *id;
    Error *err;
} JailRemoval;

static int remove_jail(void *argument) {
    const JailRemoval *job = argument;
    _message_ Message reply = {};
    TRY(launcher_call("jail.remove", &(Message){.body = json_pack("{ss}", "id", job->id)}, &reply, job->err));
    if (json_u64(reply.body, "vmm_exit"))
        span_add(SPAN_VMM_EXIT, json_u64(reply.body, "vmm_exit"));
    return 0;
}

int machine_remove_jail(const char *id, Error *err) {
    return fiber_shielded(remove_jail, &(JailRemoval){id, err});
}

void machine_release(Machine *machine) {
    fd_close(&machine->vm.process);
    fd_close(&machine->vm.sockets);
    fd_close(&machine->console);
}

void machine_free(Machine *machine) {
    channel_free(&machine->channel);
    machine_release(machine);
}
