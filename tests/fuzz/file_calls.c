/* The calls behind SFTP, and a guest's answers to them. */
#include "fuzz.h"

#include "protocol/file_calls.h"

static void fuzz(Str input) {
    FileAnswer answer;
    FolderEntry entry;
    assert(file_call_parse(input, &(FileCall){}) <= (int)input.len);
    for (int used; (used = file_answer_parse(input, &answer)) > 0; input = str_skip(input, (size_t)used)) {
        assert((size_t)used <= input.len && answer.data.len < (size_t)used);
        for (int size; (size = folder_entry_parse(answer.data, &entry)) > 0;
             answer.data = str_skip(answer.data, (size_t)size))
            assert(entry.name.len > 0 && !str_has(entry.name, '/'));
    }
}
