/* Processor features, CPU templates, and which hosts a save can be restored on. */
#include "test.h"

#include "async/fiber.h"
#include "vmm/driver.h"
#include "vmm/guest_cpu.h"
#include "vmm/platform.h"

#define LEAF_7_EBX CPUID_REGISTER(7, 0, CPUID_EBX)
#define LEAF_7_EDX CPUID_REGISTER(7, 0, CPUID_EDX)
#define ARM_ISAR0 UINT64_C(0x603000000013c030)

enum {
    HLE = 1 << 4,
    AVX2 = 1 << 5,
    RTM = 1 << 11,
    AVX512F = 1 << 16,
    RDSEED = 1 << 18,

    MD_CLEAR = 1 << 10,
    AMX_TILE = 1 << 24,
    FLUSH_L1D = 1 << 28,
};

static CpuRegisters with(CpuRegisters registers, uint64_t id, uint64_t value) {
    FOR_EACH_OF(item, registers.items, registers.count)
        if (item->id == id)
            item->value = value;
    return registers;
}

static KvmHost x86(uint64_t ebx, uint64_t edx) {
    return (KvmHost){.cpu = with(with(cpu_registers_x86(), LEAF_7_EBX, ebx), LEAF_7_EDX, edx)};
}

static json_t *template_for_ebx(const char *bitmap) {
    return json_pack("{s[{ss, ss, si, s[{ss, ss}]}]}", "cpuid_modifiers", "leaf", "0x7", "subleaf", "0x0",
                     "flags", 1, "modifiers", "register", "ebx", "bitmap", bitmap);
}

#define NO_AVX512 "0b0_xxxxxxxx_xxxxxxxx"

static void become_host(KvmHost host, json_t *template) {
    _buf_ Buf description = {};
    assert_ok(guest_cpu_describe_host(&host, template, &description, NULL));
    assert_ok(guest_cpu_set(buf_str(&description), NULL));
}

static json_t *platform_on(const char *model, KvmHost host, json_t *template) {
    become_host(host, template);
    return json_pack("{ss, ss, ss, ss, ss}", "vmm", "firecracker", "vmm_version", "1.15.1", "cpu", model,
                     "cpu_vendor", "GenuineIntel", "guest_cpu_features", guest_cpu_get().guest_features);
}

/* Frees `then`. */
static int restore_on(json_t *then, const char *model, KvmHost host, json_t *template, Error *err) {
    json_auto_t *saved = then, *now = platform_on(model, host, template);
    return platform_check(saved, now, err);
}

TEST(a_save_is_refused_only_where_a_feature_of_its_guest_is_missing) {
    const KvmHost older = x86(AVX2, 0), newer = x86(AVX2 | AVX512F, AMX_TILE);
    Error err;
    assert_ok(restore_on(platform_on("old", older, NULL), "new", newer, NULL, NULL));
    assert_fails(restore_on(platform_on("new", newer, NULL), "old", older, NULL, &err), ERR_INCOMPATIBLE);
    assert_mentions(err, "lacks: avx512f amx_tile");

    /* The same model, after the host's kernel has turned a feature off. */
    assert_int_equal(restore_on(platform_on("old", older, NULL), "old", x86(0, 0), NULL, NULL),
                     ERR_INCOMPATIBLE);

    json_t *amd = platform_on("old", older, NULL);
    json_object_set_new(amd, "cpu_vendor", json_string("AuthenticAMD"));
    assert_fails(restore_on(amd, "new", newer, NULL, NULL), ERR_INCOMPATIBLE);
}

TEST(an_update_of_the_hosts_kernel_or_microcode_strands_no_save) {
    const KvmHost before = x86(AVX2 | HLE | RTM | RDSEED, MD_CLEAR), after = x86(AVX2, FLUSH_L1D);
    assert_ok(restore_on(platform_on("same", before, NULL), "same", after, NULL, NULL));
    assert_ok(restore_on(platform_on("same", after, NULL), "same", before, NULL, NULL));
}

TEST(a_cpu_template_lets_a_save_move_to_an_older_processor) {
    const KvmHost older = x86(AVX2, 0), newer = x86(AVX2 | AVX512F, 0);
    json_auto_t *template = template_for_ebx(NO_AVX512);
    assert_ok(restore_on(platform_on("new", newer, template), "old", older, template, NULL));

    /* Setting a template does not strand the saves from before it. */
    assert_ok(restore_on(platform_on("new", newer, NULL), "new", newer, template, NULL));
}

static json_t *platform_of_first_release(void) {
    return json_pack("{ss, ss, ss}", "vmm", "firecracker", "vmm_version", "1.15.1", "cpu", "old");
}

TEST(a_save_without_a_list_of_features_needs_the_same_model) {
    assert_ok(restore_on(platform_of_first_release(), "old", x86(0, 0), NULL, NULL));
    assert_int_equal(restore_on(platform_of_first_release(), "new", x86(AVX2, 0), NULL, NULL),
                     ERR_INCOMPATIBLE);

    json_auto_t *then = platform_of_first_release(), *now = platform_on("old", x86(AVX2, 0), NULL);
    json_object_set_new(now, "boot_arguments", json_string("quiet"));
    assert_true(platform_is_same(then, now));
    json_object_set_new(now, "cpu_template", json_string("0123"));
    assert_false(platform_is_same(then, now));
}

static int locate_true(char **ret, Error *err) {
    *ret = strdup("/bin/true");
    return 0;
}

static int compare_booted_and_restored(void *unused) {
    VmmDriver driver = firecracker_driver;
    driver.locate = locate_true;
    json_auto_t *first = NULL, *booted = NULL, *restored = NULL, *legacy = NULL,
                *origin = platform_of_first_release(), *template = template_for_ebx(NO_AVX512);
    become_host(x86(AVX2 | AVX512F, 0), NULL);
    assert_ok(platform_get(&driver, &first, NULL));
    assert_non_null(strstr(json_text(first, "boot_arguments"), "airlock_channel=vsock"));

    become_host(x86(AVX2 | AVX512F, 0), template);
    assert_ok(platform_get_restored(&driver, NULL, &booted, NULL));
    assert_ok(platform_get_restored(&driver, first, &restored, NULL));
    assert_ok(platform_get_restored(&driver, origin, &legacy, NULL));
    assert_string_equal(json_text(booted, "guest_cpu_features"), "avx2");
    assert_false(platform_is_same(first, booted));
    assert_true(json_equal(restored, first));
    assert_null(json_object_get(legacy, "guest_cpu_features"));
    return 0;
}

TEST(a_restored_guest_keeps_the_features_that_it_booted_with) {
    assert_ok(fiber_main(compare_booted_and_restored, NULL));
}

TEST(arm_features_are_compared_by_level) {
    /* AES with PMULL, and SHA-256 with SHA-512. The template lowers the latter to SHA-256. */
    const KvmHost host = {with(cpu_registers_arm(), ARM_ISAR0, 0x2020), 40};
    json_auto_t *template = json_pack("{s[{ss, ss}]}", "reg_modifiers", "addr", "0x603000000013c030",
                                      "bitmap", "0b0001xxxxxxxxxxxx");
    become_host(host, template);
    assert_string_equal(guest_cpu_get().host_features, "aes aes.2 sha2 sha2.2");
    assert_string_equal(guest_cpu_get().guest_features, "aes aes.2 sha2");
}

TEST(an_arm_guests_memory_is_bounded_by_the_ipa_size) {
    static const struct {
        unsigned bits;
        uint64_t gib;
    } cases[] = {{36, 62}, {38, 254}, {40, 766}, {48, 1022}, {0, 1024}};
    FOR_EACH(entry, cases) {
        become_host((KvmHost){cpu_registers_arm(), entry->bits}, NULL);
        assert_int_equal(guest_cpu_get().max_memory, entry->gib * GIB);
    }

    Error err;
    become_host((KvmHost){cpu_registers_arm(), 36}, NULL);
    assert_fails(firecracker_driver.boot(&(Vm){.size = {1, 64 * GIB, GIB}}, &err), -EINVAL);
    assert_mentions(err, "only 62G");
}

TEST(a_bitmap_sets_clears_and_keeps_exactly_its_bits) {
    FOR_EACH_CASE(300) {
        _buf_ Buf bitmap = {};
        uint64_t before = any_below(UINT32_MAX), expected = before;
        any_text(&bitmap, 1, 32, "01x_");
        for (size_t i = buf_len(&bitmap), bit = 0; i-- > 0;) {
            char c = buf_str(&bitmap).ptr[i];
            expected = c == '0' ? expected & ~(UINT64_C(1) << bit) : expected | (uint64_t)(c == '1') << bit;
            bit += c != '_';
        }
        json_auto_t *template = template_for_ebx(buf_cstr(&bitmap));
        CpuRegisters registers = x86(before, before).cpu, wanted = x86(expected, before).cpu;
        assert_ok(cpu_template_apply(template, &registers, NULL));
        assert_memory_equal(&registers, &wanted, sizeof(wanted));
    }
}

TEST(a_malformed_cpu_template_names_the_field) {
    static const char *const cases[][2] = {
        {"{\"cpuid_modifiers\": [{\"leaf\": 7, \"subleaf\": \"0x0\"}]}", "\"leaf\""},
        {"{\"cpuid_modifiers\": [{\"leaf\": \"0x100000007\", \"subleaf\": \"0x0\"}]}", "\"leaf\""},
        {"{\"cpuid_modifiers\": [{\"leaf\": \"0x7\", \"subleaf\": \"0b2\"}]}", "\"subleaf\""},
        {"{\"cpuid_modifiers\": [{\"leaf\": \"0x7\", \"subleaf\": \"0x0\", \"modifiers\": [{}]}]}",
         "\"register\""},
        {"{\"reg_modifiers\": [{\"addr\": \"0x1\", \"bitmap\": \"0b2\"}]}", "\"bitmap\""},
    };
    FOR_EACH(entry, cases) {
        json_auto_t *template = NULL;
        CpuRegisters registers = cpu_registers_x86();
        Error err;
        assert_ok(json_parse_object(str_from((*entry)[0]), &template, NULL));
        assert_fails(cpu_template_apply(template, &registers, &err), -EINVAL);
        assert_mentions(err, (*entry)[1]);
    }
}
