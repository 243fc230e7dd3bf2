/* The table below lists a feature only if a running guest breaks without it: instructions, register state,
 * and the controls of speculation that its kernel writes to. It leaves out hints, notices of fixed flaws,
 * and other bits that come and go with the host's kernel and microcode, so that a routine update does not
 * make saves unusable. For the same reason it leaves out TSX and RDSEED: updates hide them, but the
 * instructions still execute.
 *
 * The names are stored in saves. Add new ones freely, but never rename one. */
#include "vmm/cpu_features.h"

#include <inttypes.h>

enum {
    X86_FIELD_BITS = 1, /* each feature is a flag */
    ARM_FIELD_BITS = 4, /* each is a level, and a level includes those below it */
    ARM_NOT_IMPLEMENTED = 0xf,
};

/* clang-format off */
static const struct {
    uint64_t id;
    unsigned field_bits;
    const char *names[32]; /* by field, from the lowest bits up */
} feature_registers[] = {
    {CPUID_REGISTER(1, 0, CPUID_ECX), X86_FIELD_BITS,
     {[0] = "sse3", [1] = "pclmulqdq", [9] = "ssse3", [12] = "fma", [13] = "cx16", [17] = "pcid", [19] = "sse4_1",
      [20] = "sse4_2", [22] = "movbe", [23] = "popcnt", [25] = "aes", [26] = "xsave", [28] = "avx", [29] = "f16c",
      [30] = "rdrand"}},
    {CPUID_REGISTER(7, 0, CPUID_EBX), X86_FIELD_BITS,
     {[0] = "fsgsbase", [3] = "bmi1", [5] = "avx2", [7] = "smep", [8] = "bmi2", [10] = "invpcid", [14] = "mpx",
      [16] = "avx512f", [17] = "avx512dq", [19] = "adx", [20] = "smap", [21] = "avx512ifma", [23] = "clflushopt",
      [24] = "clwb", [28] = "avx512cd", [29] = "sha_ni", [30] = "avx512bw", [31] = "avx512vl"}},
    {CPUID_REGISTER(7, 0, CPUID_ECX), X86_FIELD_BITS,
     {[1] = "avx512vbmi", [2] = "umip", [3] = "pku", [6] = "avx512_vbmi2", [8] = "gfni", [9] = "vaes",
      [10] = "vpclmulqdq", [11] = "avx512_vnni", [12] = "avx512_bitalg", [14] = "avx512_vpopcntdq", [16] = "la57",
      [22] = "rdpid", [27] = "movdiri", [28] = "movdir64b"}},
    {CPUID_REGISTER(7, 0, CPUID_EDX), X86_FIELD_BITS,
     {[8] = "avx512_vp2intersect", [14] = "serialize", [22] = "amx_bf16", [23] = "avx512_fp16", [24] = "amx_tile",
      [25] = "amx_int8", [26] = "spec_ctrl", [31] = "spec_ctrl_ssbd"}},
    {CPUID_REGISTER(7, 1, CPUID_EAX), X86_FIELD_BITS,
     {[0] = "sha512", [1] = "sm3", [2] = "sm4", [4] = "avx_vnni", [5] = "avx512_bf16", [7] = "cmpccxadd",
      [17] = "fred", [18] = "lkgs", [21] = "amx_fp16", [23] = "avx_ifma"}},
    {CPUID_REGISTER(7, 1, CPUID_EDX), X86_FIELD_BITS,
     {[4] = "avx_vnni_int8", [5] = "avx_ne_convert", [10] = "avx_vnni_int16", [19] = "avx10", [21] = "apx"}},
    {CPUID_REGISTER(0xd, 1, CPUID_EAX), X86_FIELD_BITS, {"xsaveopt", "xsavec", "xgetbv1", "xsaves"}},
    {CPUID_REGISTER(0x80000001, 0, CPUID_ECX), X86_FIELD_BITS,
     {[0] = "lahf_lm", [5] = "abm", [6] = "sse4a", [7] = "misalignsse", [11] = "xop", [16] = "fma4", [21] = "tbm"}},
    {CPUID_REGISTER(0x80000001, 0, CPUID_EDX), X86_FIELD_BITS, {[20] = "nx", [26] = "pdpe1gb", [27] = "rdtscp"}},
    {CPUID_REGISTER(0x80000008, 0, CPUID_EBX), X86_FIELD_BITS,
     {[0] = "clzero", [12] = "amd_ibpb", [14] = "amd_ibrs", [24] = "amd_ssbd"}},

    /* ID_AA64PFR0_EL1, ID_AA64ISAR0_EL1, ID_AA64ISAR1_EL1, and ID_AA64MMFR0_EL1 to ID_AA64MMFR2_EL1 */
    {ARM_ID_REGISTER(4, 0), ARM_FIELD_BITS, {[4] = "fphp", [5] = "asimdhp", [12] = "dit"}},
    {ARM_ID_REGISTER(6, 0), ARM_FIELD_BITS,
     {[1] = "aes", "sha1", "sha2", "crc32", "atomic", [7] = "rdm", "sha3", "sm3", "sm4", "dotprod", "fhm", "flagm",
      "tlbi", "rndr"}},
    {ARM_ID_REGISTER(6, 1), ARM_FIELD_BITS,
     {[0] = "dpb", [3] = "jscvt", "fcma", "lrcpc", [8] = "frintts", "sb", [11] = "bf16", [13] = "i8mm"}},
    {ARM_ID_REGISTER(7, 0), ARM_FIELD_BITS, {"pa_range", "asid_bits"}},
    {ARM_ID_REGISTER(7, 1), ARM_FIELD_BITS, {[0] = "hafdbs", [5] = "pan"}},
    {ARM_ID_REGISTER(7, 2), ARM_FIELD_BITS, {[0] = "cnp", [4] = "va_range", [8] = "uscat"}},
};
/* clang-format on */

static_assert(COUNT(feature_registers) <= MAX_CPU_REGISTERS, "CpuRegisters must hold them all");

static CpuRegisters registers_with(unsigned field_bits) {
    CpuRegisters registers = {};
    FOR_EACH(entry, feature_registers)
        if (entry->field_bits == field_bits)
            registers.items[registers.count++].id = entry->id;
    return registers;
}

CpuRegisters cpu_registers_x86(void) {
    return registers_with(X86_FIELD_BITS);
}

CpuRegisters cpu_registers_arm(void) {
    return registers_with(ARM_FIELD_BITS);
}

static uint64_t register_value(const CpuRegisters *registers, uint64_t id) {
    FOR_EACH_OF(item, registers->items, registers->count)
        if (item->id == id)
            return item->value;
    return 0;
}

/* Level 3 is listed as "NAME NAME.2 NAME.3", so that comparing lists also compares levels. */
static void add_levels(const char *name, uint64_t highest, Buf *out) {
    for (uint64_t level = 1; level <= highest && highest != ARM_NOT_IMPLEMENTED; level++) {
        buf_printf(out, "%s%s", buf_len(out) ? " " : "", name);
        if (level > 1)
            buf_printf(out, ".%" PRIu64, level);
    }
}

void cpu_features_list(const CpuRegisters *registers, Buf *out) {
    FOR_EACH(entry, feature_registers) {
        uint64_t value = register_value(registers, entry->id);
        for (size_t field = 0; field < COUNT(entry->names); field++, value >>= entry->field_bits)
            if (entry->names[field])
                add_levels(entry->names[field], value & ((1U << entry->field_bits) - 1), out);
    }
}

static bool list_contains(Str list, Str name) {
    for (Str item; str_next(&list, ' ', &item);)
        if (str_equal(item, name))
            return true;
    return false;
}

void cpu_features_missing(Str needed, Str offered, Buf *out) {
    for (Str name; str_next(&needed, ' ', &name);)
        if (name.len > 0 && !list_contains(offered, name))
            buf_printf(out, "%s%.*s", buf_len(out) ? " " : "", STR_ARG(name));
}

/* Templates write numbers as strings, in hexadecimal or in binary. */
static int parse_number(const json_t *object, const char *key, uint64_t max, uint64_t *ret, Error *err) {
    Str digits = json_str(json_object_get(object, key));
    unsigned base = str_strip_prefix(&digits, STR("0x")) ? 16 : str_strip_prefix(&digits, STR("0b")) ? 2 : 0;
    bool is_valid = base > 0 && digits.len > 0;
    uint64_t number = 0;
    for (size_t i = 0; is_valid && i < digits.len; i++) {
        int digit = hex_digit(digits.ptr[i]);
        is_valid = digit >= 0 && (unsigned)digit < base && number <= max / base;
        number = number * base + (unsigned)digit;
    }
    if (!is_valid)
        return fail(err, -EINVAL, "a modifier has no valid \"%s\"; write it as a string, like \"0x7\"", key);
    *ret = number;
    return 0;
}

/* A bitmap is written with the highest bit first. 0 clears a bit, 1 sets it, x keeps it, and _ is ignored. */
static int apply_bitmap(const json_t *modifier, uint64_t id, CpuRegisters *registers, Error *err) {
    Str bits = json_str(json_object_get(modifier, "bitmap"));
    uint64_t cleared = 0, set = 0;
    str_strip_prefix(&bits, STR("0b"));
    bool is_valid = bits.len > 0;
    for (size_t i = 0; is_valid && i < bits.len; i++) {
        char bit = bits.ptr[i];
        is_valid = str_has(STR("01x_"), bit);
        if (bit != '_') {
            cleared = cleared << 1 | (bit == '0');
            set = set << 1 | (bit == '1');
        }
    }
    if (!is_valid)
        return fail(err, -EINVAL,
                    "a modifier has no valid \"bitmap\"; write it as a string, like \"0bxx01\"");
    FOR_EACH_OF(item, registers->items, registers->count)
        if (item->id == id)
            item->value = (item->value & ~cleared) | set;
    return 0;
}

static int apply_cpuid_leaf(const json_t *entry, CpuRegisters *registers, Error *err) {
    static const char *const names[] = {"eax", "ebx", "ecx", "edx"};
    uint64_t leaf, subleaf;
    TRY(parse_number(entry, "leaf", UINT32_MAX, &leaf, err));
    TRY(parse_number(entry, "subleaf", UINT16_MAX, &subleaf, err));

    size_t i;
    const json_t *modifier;
    json_array_foreach(json_object_get(entry, "modifiers"), i, modifier) {
        size_t index = 0;
        while (index < COUNT(names) && !streq(names[index], json_text(modifier, "register")))
            index++;
        if (index == COUNT(names))
            return fail(err, -EINVAL, "a modifier has no valid \"register\"; write eax, ebx, ecx or edx");
        TRY(apply_bitmap(modifier, CPUID_REGISTER(leaf, subleaf, index), registers, err));
    }
    return 0;
}

int cpu_template_apply(const json_t *template, CpuRegisters *registers, Error *err) {
    CpuRegisters changed = *registers;
    size_t i;
    const json_t *entry;
    json_array_foreach(json_object_get(template, "cpuid_modifiers"), i, entry)
        TRY(apply_cpuid_leaf(entry, &changed, err));
    json_array_foreach(json_object_get(template, "reg_modifiers"), i, entry) {
        uint64_t id;
        TRY(parse_number(entry, "addr", UINT64_MAX, &id, err));
        TRY(apply_bitmap(entry, id, &changed, err));
    }
    *registers = changed;
    return 0;
}
