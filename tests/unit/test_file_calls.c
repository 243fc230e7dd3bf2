#include "test.h"

#include "protocol/file_calls.h"

static FileAttributes any_attributes(void) {
    return (FileAttributes){.has = (uint32_t)any_below(HAS_ALL + 1),
                            .size = (uint64_t)any_below(1000) << 40,
                            .uid = (uint32_t)any_below(70000),
                            .mode = (uint32_t)any_below(0200000),
                            .modified = (uint32_t)any_below(INT32_MAX)};
}

TEST(file_calls_and_answers_survive_the_trip_and_wait_for_their_last_byte) {
    FOR_EACH_CASE(500) {
        _buf_ Buf path = {}, data = {}, sent = {}, again = {};
        any_text(&path, 0, 40, NULL);
        any_text(&data, 0, 300, NULL);
        FileCall call = {
            FILE_WRITE,     (uint32_t)any_below(5000), .offset = (uint64_t)any_below(9) << 33, buf_str(&path),
            buf_str(&data), any_attributes()};
        FileAnswer answer = {(uint32_t)any_below(130), call.handle, call.data, call.attributes};
        file_call_put(&sent, &call);
        size_t size = buf_len(&sent);
        file_answer_put(&sent, &answer);

        FileCall parsed_call;
        FileAnswer parsed_answer;
        Str rest = str_skip(buf_str(&sent), size);
        assert_int_equal(file_call_parse(str_head(buf_str(&sent), any_below(size)), &parsed_call), 0);
        assert_int_equal(file_answer_parse(str_head(rest, any_below(rest.len)), &parsed_answer), 0);
        assert_int_equal(file_call_parse(buf_str(&sent), &parsed_call), size);
        assert_int_equal(file_answer_parse(rest, &parsed_answer), rest.len);
        assert_true(parsed_call.offset == call.offset && str_equal(parsed_answer.data, call.data));
        file_call_put(&again, &parsed_call);
        file_answer_put(&again, &parsed_answer);
        assert_true(str_equal(buf_str(&again), buf_str(&sent)));
    }
}

TEST(file_answer_that_is_too_long_or_too_short_is_refused) {
    assert_fails(file_answer_parse(STR("\x7f\0\0\0"), &(FileAnswer){}), -EPROTO);
    assert_fails(file_answer_parse(STR("\0\0\0\1x"), &(FileAnswer){}), -EPROTO);
}

TEST(folder_entry_never_names_a_path) {
    FOR_EACH_CASE(500) {
        _buf_ Buf name = {}, bytes = {};
        FolderEntry entry;
        any_text(&name, 0, 4, "a./");
        folder_entry_put(&bytes, &(FolderEntry){buf_str(&name), STR("me"), STR("us"), 1, any_attributes()});
        bool is_name = buf_len(&name) > 0 && !str_has(buf_str(&name), '/');
        assert_int_equal(folder_entry_parse(buf_str(&bytes), &entry),
                         is_name ? (int)buf_len(&bytes) : -EPROTO);
    }
}
