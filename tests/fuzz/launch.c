/* What a server that has been taken over could ask of the launcher. */
#include "fuzz.h"

#include "launcher/vmm_process.h"

static void check_jail(const char *id) {
    Jail jail;
    if (jail_name(&(Launcher){.uids = INT32_MAX}, id, &jail, &(Error){}) < 0)
        return;
    Str cgroup = str_from(jail.gateway_cgroup.name);
    assert(*id && streq(jail.id, id) && !strpbrk(id, "/.,=- \n"));
    assert(str_strip_suffix(&cgroup, STR("-gateway")) && str_strip_suffix(&cgroup, str_from(id)));
}

static void check_launch(const Message *request) {
    const VmmDriver *driver;
    VmLaunch launch;
    if (launch_from_request(request, &driver, &launch, &(Error){}) < 0)
        return;
    assert(request->n_fds == vm_files_given(launch.has_volume_drives) &&
           streq(driver->name, json_text(request->body, "vmm")));
    assert(launch.size.cpus <= VM_MAX_CPUS && launch.size.memory <= VM_MAX_MEMORY &&
           launch.size.disk <= VM_MAX_DISK && launch.largest_volume <= VM_MAX_DISK);
    assert(!launch.id && launch.uid == 0);
}

static void fuzz(Str input) {
    json_auto_t *body = NULL;
    if (json_parse_object(input, &body, NULL) < 0)
        return;
    check_jail(json_text(body, "id"));
    for (size_t n_fds = 0; n_fds <= MESSAGE_MAX_FDS; n_fds++)
        check_launch(&(Message){.body = body, .n_fds = n_fds});
}
