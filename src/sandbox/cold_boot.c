#include "sandbox/cold_boot.h"

#include <unistd.h>

#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "guest_client/command.h"
#include "guest_client/system.h"
#include "sandbox/host_calls.h"
#include "sandbox/machine.h"
#include "sandbox/spec.h"
#include "sandbox/volumes.h"
#include "store/volume_copies.h"

#define BOOT_TIMEOUT (10 * MINUTE)
#define RETRY_TIME (500 * MSEC)
#define SETTLING_TIME (1 * SEC) /* for a start command that has no ready command */

/* What most tasks begin with. Once it is in the snapshot's page cache, all sandboxes share one copy and read
 * none from disk. In a user's template these names could be anything, so they are not run there. */
#define COMMON_PROGRAMS "bash -c :; git --version; python3 -B -c pass"

enum {
    QUOTED_TAIL = 400,
    MAX_ARGUMENTS = 4096,
};

int install_gateway_ca(Channel *channel, bool search, Error *err) {
    _message_ Message authority = {};
    TRY(vault_call("authority", &(Message){}, &authority, err));
    return guest_trust_ca(channel, json_text(authority.body, "pem"), search, BOOT_TIMEOUT, err);
}

typedef struct {
    uint64_t pid;
    CommandEvent end;
    Buf tail; /* of its output */
} Outcome;

static void outcome_free(Outcome *outcome) {
    buf_free(&outcome->tail);
}

static void keep_tail(Buf *tail, Str output) {
    for (size_t i = output.len - MIN(output.len, QUOTED_TAIL); i < output.len; i++)
        buf_append(tail, output.ptr[i] == '\n' ? STR(" ") : (Str){output.ptr + i, 1});
    buf_consume(tail, buf_len(tail) - MIN(buf_len(tail), QUOTED_TAIL));
}

/* A command with no output leaves the earlier tail, since the deadline may cut a last try short. */
static int read_outcome(Command *command, Outcome *ret, Error *err) {
    CommandEvent event;
    _buf_ Buf tail = {};
    while (TRY(command_next(command, &event, err)))
        keep_tail(&tail, event.data);
    if (buf_len(&tail) > 0) {
        buf_clear(&ret->tail);
        buf_move(&ret->tail, &tail);
    }
    ret->pid = command->pid;
    ret->end = event;
    return 0;
}

/* A command with no timeout is either not followed, or ends at once. */
static int run(Channel *channel, const CommandSpec *spec, Outcome *ret, Error *err) {
    _command_ Command command = {};
    TRY(guest_exec(channel, spec, &command, err));
    if (!spec->timeout)
        command_expect_end(&command);
    return read_outcome(&command, ret, err);
}

static void run_script(Channel *channel, json_t *env, const char *user, const char *script) {
    _cleanup_(outcome_free) Outcome outcome = {};
    _strv_ Strv argv = {};
    STRV_ADD(&argv, "sh", "-c", script);
    run(channel, &(CommandSpec){argv, env, user, .flags = FLAG_OWN | FLAG_FOLLOW}, &outcome, NULL);
}

void warm_up_commands(Channel *channel, json_t *env, const char *user) {
    run_script(channel, env, user, "echo");
}

/* Runs the command that the template's settings have under `key`. */
static int run_setting(Channel *channel, const json_t *settings, const char *key, CommandSpec spec,
                       Outcome *ret, Error *err) {
    json_auto_t *env = json_object();
    _strv_ Strv argv = {};
    TRY(env_of_template(settings, env, err));
    TRY(json_to_strv(json_object_get(settings, key), key, MAX_ARGUMENTS, &argv, err));
    spec.argv = argv;
    spec.env = env;
    spec.user = json_text(settings, "user");
    spec.cwd = json_text(settings, "workdir");
    return run(channel, &spec, ret, err);
}

/* A start command may exit with 0, as one that forks a daemon does. */
static int check_start(Channel *channel, Outcome *start, Error *err) {
    _command_ Command command = {};
    if (start->pid == 0 || (start->end.kind == COMMAND_EXITED && start->end.status == 0))
        return 0;
    TRY(guest_attach(channel, start->pid, 0, 0, &command, err));
    command_expect_end(&command);
    TRY(read_outcome(&command, start, err));
    if (start->end.kind == COMMAND_EXITED && start->end.status != 0)
        return fail(err, -EINVAL, "its start command exited with %d: %s", start->end.status,
                    buf_cstr(&start->tail));
    return 0;
}

/* Returns once "ready" has succeeded, with "start" left running. An error quotes the end of their output. */
static int run_start_commands(Channel *channel, const json_t *settings, Error *err) {
    _cleanup_(outcome_free) Outcome start = {}, ready = {};
    usec_t timeout = 0;
    TRY(duration_from_request(settings, "ready_timeout", DAY, &timeout, err));
    if (json_object_get(settings, "start"))
        TRY(run_setting(channel, settings, "start", (CommandSpec){.flags = FLAG_SERVICE}, &start, err));
    if (!json_object_get(settings, "ready"))
        return start.pid ? fiber_sleep(SETTLING_TIME) ?: check_start(channel, &start, err) : 0;

    for (usec_t deadline = after(timeout), now; (now = clock_now()) < deadline;) {
        TRY(run_setting(channel, settings, "ready",
                        (CommandSpec){.timeout = deadline - now, .flags = FLAG_OWN | FLAG_FOLLOW}, &ready,
                        err));
        TRY(check_start(channel, &start, err));
        if (ready.end.status == 0)
            return 0;
        TRY(fiber_sleep(RETRY_TIME));
    }
    return fail(err, -EINVAL,
                "its ready command did not succeed in %d seconds: %s; check it, or raise --ready-timeout",
                (int)(timeout / SEC), buf_len(&ready.tail) ? buf_cstr(&ready.tail) : buf_cstr(&start.tail));
}

static int boot_and_save(const ColdBoot *boot, Machine *machine, const int files[VM_FILE_COUNT], Error *err) {
    TRY(machine_launch(machine, true, files, err));
    TRY(boot->driver->boot(&machine->vm, err));
    channel_start(&machine->channel, boot->driver, &machine->vm);
    TRY(channel_wait_established(&machine->channel, after(BOOT_TIMEOUT), err));
    if (boot->settings) {
        TRY(install_gateway_ca(&machine->channel, false, err));
        run_script(&machine->channel, json_object_get(boot->settings, "env"),
                   json_text(boot->settings, "user"), boot->is_stock ? COMMON_PROGRAMS : "echo");
        TRY(run_start_commands(&machine->channel, boot->settings, err));
    }
    /* An answer to any request shows that guest init has finished with the earlier ones. */
    TRY(guest_idle_time(&machine->channel, GUEST_REPLY_TIMEOUT, NULL, err));
    channel_sleep(&machine->channel);
    return boot->driver->snapshot(&machine->vm, files[VM_STATE], err);
}

int cold_boot(const ColdBoot *boot, const Folder *draft, Error *err) {
    _close_ int kernel = open_at(AT_FDCWD, HOME_KERNEL, O_RDONLY, 0),
                initrd = open_at(AT_FDCWD, HOME_INITRD, O_RDONLY, 0);
    if (kernel < 0 || initrd < 0)
        return fail(err, ERR_NOT_SET_UP, "the guest kernel is not installed; run `sudo airlock setup`");
    TRY(part_remove(draft, PART_MAP, err)); /* as the disk is about to change */
    TRY(part_remove(draft, PART_SAVED_AS, err));
    _close_ int disk = TRY(part_open(draft, PART_DISK, err));
    _close_ int memory = TRY(part_new(draft, PART_MEMORY, err));
    _close_ int state = TRY(part_new(draft, PART_STATE, err));
    if (ftruncate(memory, (off_t)boot->size.memory) < 0)
        return fail_errno(err, "cannot make a snapshot in %s", home_path());

    /* A file can be mounted in a jail only while it still has the name by which it was opened. */
    _draft_ Folder holder = {};
    TRY(draft_new(&holder, err));
    TRY(link_image(&holder, boot->image, err));
    _close_ int image = part_open_readonly(&holder, PART_IMAGE);

    _draft_ Folder scratch = {};
    _volume_drives_ VolumeDrives drives = VOLUME_DRIVES_CLOSED;
    TRY(work_draft_new(&scratch, err));
    int files[VM_FILE_COUNT] = {[VM_IMAGE] = image, [VM_DISK] = disk,     [VM_MEMORY] = memory,
                                [VM_STATE] = state, [VM_KERNEL] = kernel, [VM_INITRD] = initrd};
    for (unsigned i = 0; i < GUEST_VOLUME_DRIVES; i++)
        files[VM_VOLUME + i] = drives.of[i] =
            TRY(volume_drive_new(&scratch, i, NULL, (uint64_t)(i + 1) * GUEST_DRIVE_MARK, err));

    _cleanup_(machine_free) Machine machine;
    machine_init_for_boot(&machine, boot->driver, boot->size);
    machine.has_volume_drives = true;
    int r = boot_and_save(boot, &machine, files, err);
    if (r < 0)
        r = machine_explain(&machine, r, err);
    int removed = machine_remove_jail(machine.id, r < 0 ? NULL : err);
    TRY(r);
    TRY(removed);
    if (fchmod(disk, 0644) < 0 || fchmod(memory, 0444) < 0 || fchmod(state, 0444) < 0)
        return fail_errno(err, "cannot make a snapshot in %s", home_path());
    return 0;
}
