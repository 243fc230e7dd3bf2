#include "vmm/guest_cpu.h"

#include "base/home.h"
#include "base/text.h"

#define MAX_TEMPLATE_FILE (1 * MIB)
#define MAX_TEMPLATE (50 * KIB) /* without white space: the largest request that Firecracker accepts */

/* Firecracker's memory map on Arm: RAM starts at 2 GiB, and continues after a gap for devices. */
#define ARM_RAM_START (2 * GIB)
#define ARM_GAP_START (256 * GIB)
#define ARM_GAP_SIZE (256 * GIB)
#define ARM_MAX_RAM (1022 * GIB)

static json_t *current;

static uint64_t addressable_memory(unsigned ipa_bits) {
    if (ipa_bits == 0)
        return VM_MAX_MEMORY;
    uint64_t end = UINT64_C(1) << ipa_bits;
    return MIN(end - ARM_RAM_START - (end > ARM_GAP_START ? ARM_GAP_SIZE : 0), ARM_MAX_RAM);
}

int guest_cpu_describe_host(const KvmHost *host, json_t *template, Buf *out, Error *err) {
    _buf_ Buf offered = {}, seen = {};
    CpuRegisters masked = host->cpu;
    TRY(cpu_template_apply(template, &masked, err));
    cpu_features_list(&host->cpu, &offered);
    cpu_features_list(&masked, &seen);
    json_auto_t *description =
        json_pack("{ss, ss, sO*, sI}", "host_features", buf_cstr(&offered), "guest_features", buf_cstr(&seen),
                  "template", template, "max_memory", (json_int_t)addressable_memory(host->ipa_bits));
    json_append(out, description);
    return 0;
}

static int describe_with_template(const KvmHost *host, const char *path, Buf *out, Error *err) {
    _buf_ Buf text = {}, compact = {};
    json_auto_t *template = NULL;
    TRY(text_read_file(path, MAX_TEMPLATE_FILE, &text, err));
    TRY(json_check_depth(buf_str(&text), JSON_MAX_INPUT_DEPTH, err));
    TRY(json_parse_object(buf_str(&text), &template, err));
    json_append(&compact, template);
    if (buf_len(&compact) > MAX_TEMPLATE)
        return fail(err, -EFBIG,
                    "it is over the 50 KiB that Firecracker accepts; remove modifiers that change "
                    "nothing");
    return guest_cpu_describe_host(host, template, out, err);
}

int guest_cpu_describe(const VmmDriver *driver, const char *template_path, Buf *out, Error *err) {
    if (!driver->uses_kvm && template_path)
        return fail(err, -EINVAL,
                    "CPU templates need Firecracker, but this home uses %s; remove cpu_template "
                    "from %s/" HOME_CONFIG,
                    driver->name, home_path());
    if (!driver->uses_kvm) {
        buf_append(out, STR("{}"));
        return 0;
    }
    KvmHost host;
    TRY(kvm_probe(&host, err));
    if (!template_path)
        return guest_cpu_describe_host(&host, NULL, out, err);
    int r = describe_with_template(&host, template_path, out, err);
    return r < 0 ? fail_context(err, r, "cannot use the CPU template %s", template_path) : 0;
}

int guest_cpu_set(Str description, Error *err) {
    json_decref(TAKE(current));
    return json_parse_object(description, &current, err);
}

GuestCpu guest_cpu_get(void) {
    return (GuestCpu){
        .host_features = json_text(current, "host_features"),
        .guest_features = json_text(current, "guest_features"),
        .template = json_object_get(current, "template"),
        .max_memory = (uint64_t)json_integer_value(json_object_get(current, "max_memory")) ?: VM_MAX_MEMORY,
    };
}
