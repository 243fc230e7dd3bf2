#include "test.h"

#include "api/e2b/build_steps.h"
#include "base/alloc.h"

/* Consumes `steps`. The template adds none of its own. */
static int translate(json_t *steps, json_t *definition, Error *err) {
    json_auto_t *body = json_pack("{so}", "steps", steps),
                *settings = json_pack("{ss, s{ss}, s[s], s[s]}", "user", "user", "env", "A", "1", "start",
                                      "serve", "ready", "probe");
    return steps_to_definition(body, &(BuildOrigin){"parent", .settings = settings}, definition, err);
}

static const json_t *only_stage(const json_t *definition) {
    return json_array_get(json_object_get(definition, "stages"), 0);
}

static const json_t *step_at(const json_t *definition, size_t index) {
    return json_array_get(json_object_get(only_stage(definition), "steps"), index);
}

static json_t *copy_step(const char *source, const char *destination) {
    return json_pack("{ss, s[ss], ss}", "type", "COPY", "args", source, destination, "filesHash", "0f");
}

TEST(a_copy_takes_the_literal_part_of_its_source_to_an_absolute_place) {
    static const char *const cases[][4] = {
        {"a.txt", "b.txt", "a.txt", "/home/user/b.txt"},  {"./src/", "/app", "src", "/app"},
        {"src/**/*.c", "lib/", "src", "/home/user/lib/"}, {"package*.json", ".", ".", "/home/user/"},
        {".", "~/x/../y", ".", "/home/user/y"},           {"a/b?/c", "/", "a", "/"},
    };
    FOR_EACH(each, cases) {
        json_auto_t *definition = json_object();
        assert_ok(translate(json_pack("[o]", copy_step((*each)[0], (*each)[1])), definition, NULL));
        assert_string_equal(json_text(step_at(definition, 0), "within"), (*each)[2]);
        assert_string_equal(json_text(step_at(definition, 0), "to"), (*each)[3]);
        assert_string_equal(json_text(step_at(definition, 0), "owner"), "user");
    }
}

TEST(any_copy_is_planned_with_clean_paths) {
    FOR_EACH_CASE(1000) {
        _buf_ Buf source = {}, destination = {};
        json_auto_t *definition = json_object();
        any_text(&source, 0, 10, "a./*[");
        any_text(&destination, 0, 10, "a./~");
        assert_ok(translate(json_pack("[o]", copy_step(buf_cstr(&source), buf_cstr(&destination))),
                            definition, NULL));
        const char *to = json_text(step_at(definition, 0), "to"),
                   *within = json_text(step_at(definition, 0), "within");
        assert_true(*to == '/' && !strstr(to, "//") && !strstr(to, "/../"));
        assert_true(*within && *within != '/' && !strpbrk(within, "*["));
    }
}

TEST(a_value_changes_only_where_it_names_a_variable) {
    FOR_EACH_CASE(1000) {
        _buf_ Buf text = {};
        json_auto_t *definition = json_object();
        any_text(&text, 0, 12, "a \"'\\\n{}");
        _free_ char *given = xasprintf("${A}\\$A%s", buf_cstr(&text)),
                    *meant = xasprintf("1$A%s", buf_cstr(&text));
        assert_ok(translate(json_pack("[{ss, s[ss]}]", "type", "ENV", "args", "B", given), definition, NULL));
        assert_string_equal(json_text(json_object_get(definition, "env"), "B"), meant);
    }
}

TEST(the_cache_is_skipped_from_the_first_forced_step_and_a_service_is_inherited) {
    json_auto_t *definition = json_object();
    assert_ok(translate(json_pack("[{ss, s[s]}, {ss, s[ss], sb}, {ss, s[s], sb}]", "type", "RUN", "args",
                                  "one", "type", "ENV", "args", "B", "2", "force", true, "type", "RUN",
                                  "args", "two", "force", true),
                        definition, NULL));
    assert_int_equal(json_integer_value(json_object_get(only_stage(definition), "no_cache_from")), 1);
    assert_str(step_label(json_text(step_at(definition, 1), "text")), "3");
    assert_null(json_object_get(json_object_get(step_at(definition, 0), "env"), "B"));
    assert_str(json_str(json_array_get(json_object_get(definition, "start"), 0)), "serve");
}

TEST(a_malformed_step_is_refused_with_its_number) {
    static const char *const cases[][2] = {
        {"[{\"type\": \"VOLUME\", \"args\": [\"/a\"]}]", "does not support"},
        {"[{\"type\": \"RUN\"}]", "1 to 2 arguments"},
        {"[{\"type\": \"RUN\", \"args\": [1]}]", "args"},
        {"[{\"type\": \"ENV\", \"args\": [\"A\", \"1\", \"B\"]}]", "no value"},
        {"[{\"type\": \"USER\", \"args\": [\"../a\"]}]", "not a user"},
        {"[{\"type\": \"COPY\", \"args\": [\"a\", \"b\"]}]", "filesHash"},
        {"[{\"type\": \"COPY\", \"args\": [\"a\", \"b\", \"\", \"u+x\"], \"filesHash\": \"0\"}]", "octal"},
    };
    FOR_EACH(each, cases) {
        json_auto_t *definition = json_object();
        Error err;
        assert_true(translate(json_loads((*each)[0], 0, NULL), definition, &err) < 0);
        assert_mentions(err, (*each)[1]);
        assert_str(step_label(err.message), "1");
    }
}

static json_t *env_step(const char *name, const char *piece, size_t times) {
    _buf_ Buf value = {};
    while (times-- > 0)
        buf_append(&value, str_from(piece));
    return json_pack("{ss, s[ss]}", "type", "ENV", "args", name, buf_cstr(&value));
}

TEST(the_work_that_variables_cause_is_bounded) {
    json_t *discarded = json_pack("[o, o]", env_step("BIG", "x", 500 * KIB), env_step("C", "${B+$BIG}", 100));
    json_t *repeated = json_pack("[o]", env_step("BIG", "x", 500 * KIB)), *numerous = json_array();
    for (size_t i = 0; i < 200; i++)
        json_array_append_new(repeated, json_pack("{ss, s[s]}", "type", "RUN", "args", "true"));
    json_array_append_new(numerous, json_pack("{ss, s[]}", "type", "ENV", "args"));
    for (size_t i = 0; i < 4000; i++)
        json_array_append_new(json_object_get(json_array_get(numerous, 0), "args"), json_sprintf("V%zu", i));
    json_array_append(numerous, json_array_get(repeated, 1));

    json_t *cases[] = {discarded, repeated, numerous};
    FOR_EACH(steps, cases) {
        json_auto_t *definition = json_object();
        assert_fails(translate(*steps, definition, NULL), -E2BIG);
    }
}
