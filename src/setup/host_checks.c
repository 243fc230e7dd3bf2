#include "setup/host_checks.h"

#include <fcntl.h>
#include <sys/utsname.h>

#include "base/alloc.h"
#include "base/fs.h"
#include "launcher/cgroup.h"

#define VULNERABILITIES "/sys/devices/system/cpu/vulnerabilities"
#define KVM_PARAMETERS "/sys/module/kvm/parameters"

static bool file_has(const char *path, const char *text) {
    _buf_ Buf content = {};
    return read_file(AT_FDCWD, path, MIB, &content) == 0 && strstr(buf_cstr(&content), text);
}

static int check_smt(Error *note) {
    return file_has("/sys/devices/system/cpu/smt/active", "1")
               ? warning(note, "guests share cores, and may spy on each other; boot with nosmt")
               : fine(note, "off");
}

static int check_ksm(Error *note) {
    return file_has("/sys/kernel/mm/ksm/run", "1")
               ? warning(note, "merged pages let guests spy on each other; write 0 to /sys/kernel/mm/ksm/run")
               : fine(note, "off");
}

static int check_swap(Error *note) {
    return file_has("/proc/swaps", "\n/")
               ? warning(note,
                         "guests' memory and secrets may reach a disk; run `sudo swapoff -a`, or encrypt it")
               : fine(note, "none");
}

static int check_processor(Error *note) {
    _strv_ Strv names = {};
    _buf_ Buf open = {};
    if (list_folder(AT_FDCWD, VULNERABILITIES, &names) < 0)
        return warning(note, "the kernel does not say which flaws it has; mount /sys");
    for (size_t i = 0; i < names.count; i++) {
        _free_ char *path = xasprintf(VULNERABILITIES "/%s", names.items[i]);
        if (file_has(path, "Vulnerable"))
            buf_printf(&open, "%s%s", buf_len(&open) ? ", " : "", names.items[i]);
    }
    return buf_len(&open)
               ? warning(note, "open to %s; update the microcode and the kernel, and leave mitigations on",
                         buf_cstr(&open))
               : fine(note, "no known flaw is open");
}

static int check_ecc(Error *note) {
    return path_exists("/sys/devices/system/edac/mc/mc0")
               ? fine(note, "the memory corrects errors")
               : warning(note,
                         "no error correction is reported; against Rowhammer, use memory with ECC and TRR");
}

static int check_timers(Error *note) {
    _buf_ Buf period = {};
    if (read_file(AT_FDCWD, KVM_PARAMETERS "/min_timer_period_us", KIB, &period) < 0)
        return fine(note, "KVM emulates no timer here");
    unsigned least = (unsigned)str_number_after(buf_str(&period), STR(""));
    return least < 200 ? warning(note,
                                 "a guest's timer may fire every %u microseconds, outside its cgroup; give "
                                 "kvm min_timer_period_us=200 or more",
                                 least)
                       : fine(note, "at most one each %u microseconds", least);
}

static int check_start_up(Error *note) {
    struct utsname host;
    uname(&host);
    if (cgroup_version(NULL) == 1)
        return warning(note, "cgroup v1 makes restores slow; boot with systemd.unified_cgroup_hierarchy=1");
    if (strncmp(host.release, "6.1.", 4) == 0 && path_exists(KVM_PARAMETERS "/nx_huge_pages") &&
        !file_has(KVM_PARAMETERS "/nx_huge_pages", "never") && !file_has("/proc/mounts", "favordynmods"))
        return warning(
            note, "Linux 6.1 starts VMs slowly; run `sudo mount -o remount,favordynmods /sys/fs/cgroup`");
    return fine(note, "nothing known slows it");
}

const HostCheck production_checks[] = {
    {"smt", check_smt},           {"ksm", check_ksm},
    {"swap", check_swap},         {"processor", check_processor},
    {"ecc", check_ecc},           {"timers", check_timers},
    {"start-up", check_start_up}, {},
};
