/* A guest's list of changes and its patch, and the paths and links in them. */
#include "fuzz.h"

#include "workspace/screen.h"

static void fuzz(Str input) {
    _diff_ Diff diff = {.is_truncated = input.len % 2};
    _buf_ Buf printable = {};
    text_append_printable(&printable, input);
    assert(text_is_printable(buf_str(&printable)) && !str_has(buf_str(&printable), '\033'));

    buf_append(&diff.text, input);
    if (diff_parse(&diff, NULL) < 0)
        return;
    json_auto_t *described = diff_to_json(&diff, "", "", 100);
    assert(json_array_size(json_object_get(described, "files")) == MIN(diff.files.count, 100));
    ARRAY_FOR_EACH(file, &diff.files) {
        assert(path_refusal(file->path) || (*file->path != '/' && !strstr(file->path, "/../")));
        link_is_harmless(file->path, diff.patch);
    }
}
