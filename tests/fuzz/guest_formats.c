/* What guest init reads for the kernel and for container engines. */
#include "fuzz.h"

#include "guest/module_index.h"
#include "guest/oci_config.h"

static void fuzz(Str input) {
    _strv_ Strv files = {};
    module_index_find(&(ModuleIndex){input, input}, "bridge", &files);

    json_auto_t *config = NULL, *again = NULL;
    _buf_ Buf written = {};
    if (oci_parse(input, &config, NULL) < 0)
        return;
    oci_is_mounted(config, "/dev");
    oci_set_variable(config, "A", "b");
    assert(streq(oci_variable(config, "A"), "b"));
    oci_write(&written, config);
    assert(oci_parse(buf_str(&written), &again, NULL) == 0);
}
