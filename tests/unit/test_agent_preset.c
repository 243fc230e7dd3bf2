#include "test.h"

#include "cli/agent/preset.h"
#include "image/stock.h"

extern const StockFile agent_files[];

TEST(agent_presets_that_ship_are_valid) {
    size_t count = 0;
    for (const StockFile *file = agent_files; file->path; file++, count++) {
        json_auto_t *preset = NULL;
        assert_ok(agent_preset_parse(file->content, &preset, NULL));
        assert_true(json_array_size(json_object_get(preset, "sign_in")) >= 2);
    }
    assert_true(count >= 3);
}

TEST(agent_preset_with_a_slip_is_whole_or_is_refused_with_a_reason) {
    FOR_EACH_CASE(600) {
        _buf_ Buf text = {};
        json_auto_t *preset = NULL;
        Error err = {};
        buf_append(&text, agent_files[any_below(3)].content);
        for (size_t slips = 1 + any_below(3); slips > 0; slips--)
            mutate(&text);
        if (agent_preset_parse(buf_str(&text), &preset, &err) < 0)
            assert_true(err.message[0] && !preset);
        else
            assert_true(json_is_string(json_array_get(json_object_get(preset, "command"), 0)));
    }
}

TEST(agent_preset_errors_name_the_cause) {
    static const char *const cases[][2] = {
        {"", "it is empty"},
        {"memory: 2G", "`command` is missing"},
        {"command: [a, [b]]", "`command` takes text"},
        {"command: a\nenv: {A=B: c}", "line 2: that cannot name a variable"},
        {"command: a\nsign_in: {name: k, variable: K, allow: a.example}", "`to` is missing"},
        {"command: a\nsign_in: {name: k, file: f, to: a.example, allow: a.example}", "`file` and `field`"},
    };
    FOR_EACH(each, cases) {
        json_t *preset;
        Error err;
        assert_fails(agent_preset_parse(str_from((*each)[0]), &preset, &err), -EINVAL);
        assert_mentions(err, (*each)[1]);
    }
}
