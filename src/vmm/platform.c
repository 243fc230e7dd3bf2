#include "vmm/platform.h"

#include <sys/utsname.h>

#include "base/fs.h"
#include "crypto/primitives.h"

/* Raised whenever a driver gives its guests other devices, which old snapshots would not fit. */
#define MACHINE_REVISION "1"

/* The values of those lines of the first processor in /proc/cpuinfo. */
static void gather(Str processors, const char *const *keys, Buf *out) {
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
    _buf_ Buf processors = {}, model = {}, features = {};
    struct utsname kernel;
    uname(&kernel);
    read_file(AT_FDCWD, "/proc/cpuinfo", 16 * KIB, &processors);
    gather(buf_str(&processors), model_keys, &model);
    gather(buf_str(&processors), feature_keys, &features);
    return host = json_pack("{so, ss#, so}", "cpu", json_sanitized(buf_str(&model)), "cpu_features",
                            sha256(buf_str(&features)).hex, 16, "host_kernel",
                            json_sanitized(str_from(kernel.release)));
}

int platform_get(const VmmDriver *driver, json_t **ret, Error *err) {
    VmmVersion version;
    TRY(vmm_version(driver, &version, err));
    *ret = json_pack("{ss, ss, ss}", "vmm", driver->name, "vmm_version", version.text, "machine",
                     MACHINE_REVISION);
    return json_object_update(*ret, describe_host());
}

static bool differ(const json_t *then, const json_t *now, const char *key) {
    return !streq(json_text(then, key), json_text(now, key));
}

int platform_check(const json_t *then, const json_t *now, Error *err) {
    VmmVersion was = vmm_version_parse(str_from(json_text(then, "vmm_version"))),
               is = vmm_version_parse(str_from(json_text(now, "vmm_version")));
    if (differ(then, now, "vmm") || was.major != is.major || was.minor != is.minor)
        return fail(err, ERR_INCOMPATIBLE, "it ran on %.32s %s, and this host now has %s %s",
                    json_text(then, "vmm"), was.text, json_text(now, "vmm"), is.text);
    if (differ(then, now, "cpu"))
        return fail(err, ERR_INCOMPATIBLE, "it ran on the processor \"%.100s\", and this host has \"%.100s\"",
                    json_text(then, "cpu"), json_text(now, "cpu"));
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
