/* What guest init reads for the kernel and for container engines. */
#include "test.h"

#include <inttypes.h>

#include "guest/module_index.h"
#include "guest/oci_config.h"

static const ModuleIndex modules = {
    STR("kernel/net/llc/llc.ko.xz:\n"
        "kernel/net/802/stp.ko.xz: kernel/net/llc/llc.ko.xz\n"
        "kernel/net/bridge/bridge.ko.xz: kernel/net/802/stp.ko.xz kernel/net/llc/llc.ko.xz\n"
        "kernel/drivers/md/dm-mod.ko.xz:\n"),
    STR("# Aliases extracted from modules themselves.\n"
        "alias rtnl-link-bridge bridge\n"
        "alias char-major-10-* dm_mod\n"
        "alias shared stp\n"
        "alias shared llc\n"
        "alias shared dm_mod\n"),
};

TEST(a_module_is_found_by_name_or_alias_after_those_that_it_needs) {
    static const char *const cases[][2] = {
        {"bridge", "llc.ko.xz stp.ko.xz bridge.ko.xz "},
        {"rtnl-link-bridge", "llc.ko.xz stp.ko.xz bridge.ko.xz "},
        {"dm_mod", "dm-mod.ko.xz "},
        {"char-major-10-236", "dm-mod.ko.xz "},
        {"shared", "llc.ko.xz stp.ko.xz dm-mod.ko.xz "},
        {"bri", ""},
        {"*", ""},
        {"", ""},
    };
    FOR_EACH(each, cases) {
        _strv_ Strv files = {};
        _buf_ Buf names = {};
        module_index_find(&modules, (*each)[0], &files);
        for (size_t i = 0; i < files.count; i++)
            buf_printf(&names, "%s ", basename(files.items[i]));
        assert_string_equal(buf_cstr(&names), (*each)[1]);
    }
}

TEST(a_damaged_index_of_modules_yields_only_its_own_words) {
    FOR_EACH_CASE(2000) {
        _buf_ Buf dependencies = {}, aliases = {};
        _strv_ Strv files = {};
        buf_append(&dependencies, modules.dependencies);
        buf_append(&aliases, modules.aliases);
        for (size_t count = any_below(8); count > 0; count--)
            mutate(any_below(2) ? &dependencies : &aliases);
        const ModuleIndex index = {buf_str(&dependencies), buf_str(&aliases)};
        module_index_find(&index, any_below(2) ? "bridge" : "shared", &files);
        for (size_t i = 0; i < files.count; i++)
            assert_non_null(memmem(index.dependencies.ptr, index.dependencies.len, files.items[i],
                                   strlen(files.items[i])));
    }
}

TEST(a_containers_config_is_written_as_it_was_read) {
    static const char *const values[] = {
        "18446744073709551615", "9223372036854775808",       "-1", "0.5", "true", "\"18446744073709551615\"",
        "\"a \\\" \\\\\"",      "\"airlock-integer:words\"", "{}",
    };
    FOR_EACH_CASE(1000) {
        _buf_ Buf text = {}, written = {};
        json_auto_t *config = NULL;
        buf_printf(&text, "{\"list\":[");
        for (size_t count = any_below(8); count > 0; count--)
            buf_printf(&text, "%s,", ANY_OF(values));
        buf_printf(&text, "%" PRIu64 "]}", UINT64_MAX >> any_below(64));
        assert_ok(oci_parse(buf_str(&text), &config, NULL));
        oci_write(&written, config);
        assert_string_equal(buf_cstr(&written), buf_cstr(&text));
    }
}

TEST(a_containers_variables_and_mounts_are_matched_whole) {
    json_auto_t *config = NULL;
    assert_ok(oci_parse(STR("{\"env\": [\"AB=1\", \"A=2\", \"A=3=4\", \"C\"], "
                            "\"mounts\": [{\"destination\": \"/etc/ssl/\"}]}"),
                        &config, NULL));
    assert_string_equal(oci_variable(config, "A"), "3=4");
    assert_null(oci_variable(config, "C"));
    oci_set_variable(config, "A", "5");
    oci_set_variable(config, "B", "6");
    assert_string_equal(oci_variable(config, "A"), "5");
    assert_string_equal(oci_variable(config, "B"), "6");
    assert_int_equal(json_array_size(json_object_get(config, "env")), 5);

    assert_true(oci_is_mounted(config, "/etc/ssl") && oci_is_mounted(config, "/etc//ssl/cert.pem"));
    assert_false(oci_is_mounted(config, "/etc/ssl.pem") || oci_is_mounted(config, "/etc"));
}
