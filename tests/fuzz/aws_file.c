/* AWS's shared credentials and config files. */
#include "fuzz.h"

#include "config/aws_file.h"

static void fuzz(Str input) {
    json_auto_t *settings = json_object();
    int found = aws_file_read_section(input, input.len % 2 ? "profile" : "", "work", settings, NULL);
    assert(found != 0 || json_object_size(settings) == 0);

    const char *key;
    json_t *value;
    json_object_foreach(settings, key, value)
        assert(str_is_word(str_from(key), "_-.") && !str_has(json_str(value), '\n'));
}
