#include "sandbox/cold_boot.h"

#include <unistd.h>

#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "sandbox/command.h"
#include "sandbox/host_calls.h"
#include "sandbox/machine.h"
#include "sandbox/service.h"

#define BOOT_TIMEOUT (10 * MINUTE)

void rehearse_command(Channel *channel, json_t *env, const char *user) {
    _buf_ Buf fields = {};
    _call_ Call call = {};
    MuxMessage message = {};
    _strv_ Strv argv = {};
    STRV_ADD(&argv, "sh", "-c", "echo");
    const CommandSpec spec = {argv, .flags = FLAG_OWN | FLAG_FOLLOW};
    command_encode(&spec, env, user, &fields);
    int r = call_open(channel, REQ_EXEC, buf_str(&fields), &call, NULL);
    for (usec_t deadline = after(GUEST_REPLY_TIMEOUT);
         r == 0 && message.kind != MSG_DONE && clock_now() < deadline;)
        r = call_receive(&call, &message, deadline, NULL);
}

int install_gateway_ca(Channel *channel, uint64_t flags, Error *err) {
    _message_ Message authority = {};
    _buf_ Buf fields = {};
    TRY(vault_call("authority", &(Message){}, &authority, err));
    field_put_uint(&fields, TAG_TIME, clock_wall());
    field_put(&fields, TAG_TEXT, str_from(json_text(authority.body, "pem")));
    field_put_uint(&fields, TAG_FLAGS, flags);
    return channel_ask_within(channel, REQ_TRUST, buf_str(&fields), BOOT_TIMEOUT, NULL, err);
}

static int boot_and_save(const ColdBoot *boot, Machine *machine, const int files[VM_FILE_COUNT], Error *err) {
    TRY(machine_launch(machine, true, files, err));
    TRY(boot->driver->boot(&machine->vm, err));
    channel_start(&machine->channel, boot->driver, &machine->vm);
    TRY(channel_wait_established(&machine->channel, after(BOOT_TIMEOUT), err));
    if (boot->settings) {
        TRY(install_gateway_ca(&machine->channel, 0, err));
        rehearse_command(&machine->channel, json_object_get(boot->settings, "env"),
                         json_text(boot->settings, "user"));
        TRY(service_bring_up(&machine->channel, boot->settings, err));
    }
    /* Any answer shows that the agent has let go of what came before. */
    TRY(channel_ask(&machine->channel, REQ_IDLE_TIME, STR(""), NULL, err));
    channel_sleep(&machine->channel);
    return boot->driver->snapshot(&machine->vm, files[VM_STATE], err);
}

int cold_boot(const ColdBoot *boot, const Folder *draft, Error *err) {
    _close_ int kernel = open_at(AT_FDCWD, HOME_KERNEL, O_RDONLY, 0),
                initrd = open_at(AT_FDCWD, HOME_INITRD, O_RDONLY, 0);
    if (kernel < 0 || initrd < 0)
        return fail(err, ERR_NOT_SET_UP, "the guest kernel is not installed; run `sudo airlock setup`");
    _close_ int disk = TRY(part_open(draft, PART_DISK, err));
    _close_ int memory = TRY(part_new(draft, PART_MEMORY, err));
    _close_ int state = TRY(part_new(draft, PART_STATE, err));
    if (ftruncate(memory, (off_t)boot->size.memory) < 0)
        return fail_errno(err, "cannot make a snapshot in %s", home_path());

    const int files[VM_FILE_COUNT] = {[VM_IMAGE] = boot->image, [VM_DISK] = disk,     [VM_MEMORY] = memory,
                                      [VM_STATE] = state,       [VM_KERNEL] = kernel, [VM_INITRD] = initrd};
    _cleanup_(machine_free) Machine machine;
    machine_init_for_boot(&machine, boot->driver, boot->size);
    int r = boot_and_save(boot, &machine, files, err);
    if (r < 0)
        r = machine_explain(&machine, r, err);
    int removed = jail_dismantle(machine.id, r < 0 ? NULL : err);
    TRY(r);
    TRY(removed);
    if (fchmod(disk, 0644) < 0 || fchmod(memory, 0444) < 0 || fchmod(state, 0444) < 0)
        return fail_errno(err, "cannot make a snapshot in %s", home_path());
    return 0;
}
