#include "vmm/platform.h"

#include <sys/utsname.h>

#include "base/fs.h"
#include "crypto/primitives.h"
#include "vmm/guest_cpu.h"

/* Raise this whenever a driver changes the devices that it gives a guest, since older saves would not fit
 * them. */
#define MACHINE_REVISION "1"

enum {
    DIGEST_LENGTH = 16
};

/* Appends the values of those keys for the first processor in /proc/cpuinfo. */
static void append_cpuinfo(Str processors, const char *const *keys, Buf *out) {
    for (Str line, key, value; str_next(&processors, '\n', &line) && line.len > 0;) {
        str_cut(line, ':', &key, &value);
        for (const char *const *wanted = keys; *wanted; wanted++)
            if (str_equal(str_trim(key), str_from(*wanted)))
                buf_printf(out, "%s%.*s", buf_len(out) ? " " : "", (int)str_trim(value).len,
                           str_trim(value).ptr);
    }
}

static json_t *describe_host(void) {
    static json_t *host;
    if (host)
        return host;

    static const char *const model_keys[] = {"cpu family",      "model",    "model name",
                                             "CPU implementer", "CPU part", NULL};
    static const char *const feature_keys[] = {"flags", "Features", NULL};
    static const char *const vendor_keys[] = {"vendor_id", "CPU implementer", NULL};
    _buf_ Buf processors = {}, model = {}, vendor = {}, features = {};
    struct utsname kernel;
    uname(&kernel);
    read_file(AT_FDCWD, "/proc/cpuinfo", 16 * KIB, &processors);
    append_cpuinfo(buf_str(&processors), model_keys, &model);
    append_cpuinfo(buf_str(&processors), feature_keys, &features);
    append_cpuinfo(buf_str(&processors), vendor_keys, &vendor);
    return host = json_pack("{so, so, ss#, so}", "cpu", json_sanitized(buf_str(&model)), "cpu_vendor",
                            json_sanitized(buf_str(&vendor)), "cpu_features", sha256(buf_str(&features)).hex,
                            DIGEST_LENGTH, "host_kernel", json_sanitized(str_from(kernel.release)));
}

static json_t *digest_of(const json_t *template) {
    _buf_ Buf text = {};
    json_append(&text, template);
    return json_stringn(sha256(buf_str(&text)).hex, DIGEST_LENGTH);
}

int platform_get(const VmmDriver *driver, json_t **ret, Error *err) {
    VmmVersion version;
    _buf_ Buf arguments = {};
    TRY(vmm_version(driver, &version, err));
    driver->boot_arguments(&arguments);
    const GuestCpu cpu = guest_cpu_get();
    *ret = json_pack("{ss, ss, ss, ss, ss*, so*}", "vmm", driver->name, "vmm_version", version.text,
                     "machine", MACHINE_REVISION, "boot_arguments", buf_cstr(&arguments),
                     "guest_cpu_features", *cpu.guest_features ? cpu.guest_features : NULL, "cpu_template",
                     cpu.template ? digest_of(cpu.template) : NULL);
    json_object_set_new(*ret, "volume_drives", json_sprintf("%d", GUEST_VOLUME_DRIVES));
    return json_object_update(*ret, describe_host());
}

int platform_get_restored(const VmmDriver *driver, const json_t *origin, json_t **ret, Error *err) {
    static const char *const fixed_at_boot[] = {"boot_arguments", "guest_cpu_features", "cpu_template",
                                                "volume_drives"};
    TRY(platform_get(driver, ret, err));
    if (!origin)
        return 0;
    FOR_EACH(key, fixed_at_boot) {
        json_object_del(*ret, *key);
        if (*json_text(origin, *key))
            json_object_set_new(*ret, *key, json_string(json_text(origin, *key)));
    }
    return 0;
}

bool platform_has_volume_drives(const json_t *platform) {
    return json_object_get(platform, "volume_drives");
}

static bool differ(const json_t *then, const json_t *now, const char *key) {
    return !streq(json_text(then, key), json_text(now, key));
}

/* Without a list of the guest's features, only the same model is known to be safe. That is always so under
 * QEMU, whose guests also depend on the rate of the host's time stamp counter.
 *
 * The list is compared with what KVM offers, not with what the present CPU template leaves of that:
 * Firecracker restores the guest's own view of the processor, whatever the template. */
static int check_processor(const json_t *then, const json_t *now, const char *offered, Error *err) {
    Str needed = json_str(json_object_get(then, "guest_cpu_features"));
    if (differ(then, now, needed.len > 0 ? "cpu_vendor" : "cpu"))
        return fail(err, ERR_INCOMPATIBLE, "it ran on the processor \"%.100s\", and this host has \"%.100s\"",
                    json_text(then, "cpu"), json_text(now, "cpu"));
    _buf_ Buf missing = {};
    cpu_features_missing(needed, str_from(offered), &missing);
    if (buf_len(&missing) > 0)
        return fail(err, ERR_INCOMPATIBLE, "its guest uses processor features that this host lacks: %.*s",
                    STR_ARG(buf_str(&missing)));
    return 0;
}

int platform_check(const json_t *then, const json_t *now, Error *err) {
    return platform_check_elsewhere(then, now, guest_cpu_get().host_features, err);
}

int platform_check_elsewhere(const json_t *then, const json_t *now, const char *offered, Error *err) {
    VmmVersion was = vmm_version_parse(str_from(json_text(then, "vmm_version"))),
               is = vmm_version_parse(str_from(json_text(now, "vmm_version")));
    if (differ(then, now, "vmm") || was.major != is.major || was.minor != is.minor)
        return fail(err, ERR_INCOMPATIBLE, "it ran on %.32s %s, and this host now has %s %s",
                    json_text(then, "vmm"), was.text, json_text(now, "vmm"), is.text);
    TRY(check_processor(then, now, offered, err));
    if (differ(then, now, "machine"))
        return fail(err, ERR_INCOMPATIBLE,
                    "it ran with other devices than this release of Airlock gives its guests");
    return 0;
}

int platform_check_now(const json_t *then, const VmmDriver *driver, Error *err) {
    json_auto_t *now = NULL;
    TRY(platform_get(driver, &now, err));
    return platform_check(then, now, err);
}

bool platform_is_same(const json_t *then, const json_t *now) {
    static const char *const keys[] = {"vmm",          "vmm_version", "machine",     "cpu",
                                       "cpu_features", "host_kernel", "cpu_template"};
    FOR_EACH(key, keys)
        if (differ(then, now, *key))
            return false;
    return !json_object_get(then, "guest_cpu_features") || !differ(then, now, "guest_cpu_features");
}
