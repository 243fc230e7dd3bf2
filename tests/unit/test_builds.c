#include "test.h"

#include "base/alloc.h"

#include "base/text.h"
#include "image/oci/registry.h"
#include "template/dockerfile/dockerignore.h"
#include "template/dockerfile/parse.h"

static int expand(const char *word, Buf *out) {
    json_auto_t *variables = json_pack("{ss, ss}", "A", "one $B", "EMPTY", "");
    return word_expand(str_from(word), '\\', variables, out, NULL);
}

TEST(words_expand_as_a_dockerfiles_do) {
    static const char *const cases[][2] = {
        {"$A/${A}x/$Ax", "one $B/one $Bx/"},
        {"'$A' \"$A\" \\$A", "$A one $B $A"},
        {"\"a\\b\\\"\\\\\" c\\d", "a\\b\"\\ cd"},
        {"${EMPTY:-x}|${EMPTY-x}|${NONE-${A:+y}}|${NONE:+z}|${EMPTY+z}", "x||y||z"},
        {"cost: 5$", "cost: 5$"},
    };
    FOR_EACH(each, cases) {
        _buf_ Buf out = {};
        assert_ok(expand((*each)[0], &out));
        assert_string_equal(buf_cstr(&out), (*each)[1]);
    }
    static const char *const bad[] = {"${A", "'a", "${A#o}", "${NONE:?needed}", "${A:-\"}"};
    FOR_EACH(word, bad) {
        _buf_ Buf out = {};
        assert_fails(expand(*word, &out), -EINVAL);
    }
}

TEST(any_words_survive_quoting_continuation_and_comments) {
    FOR_EACH_CASE(500) {
        _strv_ Strv words = {}, found = {};
        _buf_ Buf text = {};
        unsigned line = 1 + (unsigned)any_below(3);
        buf_printf(&text, "%.*scopy --flag=1", (int)line - 1, "\n\n");
        for (size_t count = 1 + any_below(5); count > 0; count--) {
            static const char *const gaps[] = {" ", "\t ", " \\\n", " \\ \r\n  # comment \\\n\n"};
            _buf_ Buf word = {};
            any_text(&word, 0, 8, "ab $\"'\\#{}=-");
            strv_add(&words, buf_str(&word));
            buf_printf(&text, "%s\"", ANY_OF(gaps));
            for (const char *c = buf_cstr(&word); *c; c++)
                buf_printf(&text, "%s%c", strchr("$\"\\", *c) ? "\\" : "", *c);
            buf_append(&text, STR("\""));
        }

        _cleanup_(dockerfile_free) Dockerfile file = {};
        _buf_ Buf decoded = {};
        assert_ok(text_decode(buf_str(&text), &decoded, NULL));
        assert_ok(dockerfile_parse(buf_str(&decoded), &file, NULL));
        assert_int_equal(file.count, 1);
        assert_int_equal(file.instructions->line, line);
        assert_string_equal(file.instructions->keyword, "COPY");
        assert_true(strv_contains(&file.instructions->flags, "flag=1"));
        words_split(str_from(file.instructions->rest), file.escape, &found);
        assert_int_equal(found.count, words.count);
        for (size_t i = 0; i < words.count; i++) {
            _buf_ Buf out = {};
            assert_ok(expand(found.items[i], &out));
            assert_string_equal(buf_cstr(&out), words.items[i]);
        }
    }
}

static TarChoice choice_of(const char *file, const char *path) {
    _strv_ Strv patterns = {};
    _buf_ Buf text = {};
    assert_ok(text_decode(str_from(file), &text, NULL));
    dockerignore_parse(buf_str(&text), &patterns);
    return dockerignore_choose(&patterns, path);
}

TEST(the_last_pattern_of_a_dockerignore_that_matches_decides) {
    static const struct {
        const char *file, *path;
        TarChoice choice;
    } cases[] = {
        {"*.log", "a.log", TAR_SKIP},
        {"*.log", "d/a.log", TAR_KEEP},
        {"**/*.log", "a.log", TAR_SKIP},
        {"**.log", "d/e/a.log", TAR_SKIP},
        {"/d/\r\n", "d/e/f", TAR_SKIP},
        {"d/**", "d", TAR_KEEP},
        {"d/**", "d/e/f", TAR_SKIP},
        {"a/**/z", "a/z", TAR_SKIP},
        {"a/**/z", "a/b/c/y", TAR_KEEP},
        {"#a", "#a", TAR_KEEP},
        {"d\n!d/keep", "d", TAR_LOOK_INSIDE},
        {"d\n!d/keep", "d/keep/f", TAR_KEEP},
        {"d\n!e/keep", "d", TAR_SKIP},
        {"!d/keep\nd", "d/keep", TAR_SKIP},
        {"*\n!**/*.c", "d/e", TAR_LOOK_INSIDE},
    };
    FOR_EACH(each, cases)
        assert_int_equal(choice_of(each->file, each->path), each->choice);
}

TEST(a_folder_is_skipped_only_if_all_in_it_would_be) {
    static const char *const parts[] = {"a", "b", "*", "**", "?b", "ab"};
    FOR_EACH_CASE(3000) {
        _buf_ Buf file = {}, path = {};
        for (size_t lines = 1 + any_below(4); lines > 0; lines--) {
            buf_printf(&file, "\n%s", any_below(2) ? "!" : "");
            for (size_t count = 1 + any_below(3); count > 0; count--)
                buf_printf(&file, "/%s", ANY_OF(parts));
        }
        bool was_skipped = false;
        for (size_t depth = 0; depth < 5; depth++) {
            buf_printf(&path, "%s%s", depth ? "/" : "", any_below(2) ? "a" : any_below(2) ? "b" : "ab");
            TarChoice choice = choice_of(buf_cstr(&file), buf_cstr(&path));
            assert_false(was_skipped && choice == TAR_KEEP);
            was_skipped |= choice == TAR_SKIP;
        }
    }
}

TEST(a_reference_names_a_registry_a_repository_and_a_version) {
    static const char *const cases[][4] = {
        {"example.com:5000/a/b:1.0", "example.com:5000", "a/b", "1.0"},
        {"localhost/a", "localhost", "a", "latest"},
        {"http://plain/a:1@sha256:ff", "plain", "a", "sha256:ff"},
        {"python:3", "usual.example.com", "library/python", "3"},
        {"team/app", "usual.example.com", "team/app", "latest"},
    };
    ImageReference parsed;
    FOR_EACH(each, cases) {
        assert_ok(image_reference_parse((*each)[0], "usual.example.com", &parsed, NULL));
        assert_string_equal(parsed.authority, (*each)[1]);
        assert_string_equal(parsed.repository, (*each)[2]);
        assert_string_equal(parsed.version, (*each)[3]);
    }
    FOR_EACH_CASE(2000) {
        _buf_ Buf text = {};
        buf_append(&text, str_from(ANY_OF(cases)[0]));
        mutate(&text);
        if (image_reference_parse(buf_cstr(&text), "usual.example.com", &parsed, NULL) < 0)
            continue;
        _free_ char *url = xasprintf("%s/%s/%s", parsed.authority, parsed.repository, parsed.version);
        assert_true(str_is_word(str_from(url), "-_.:/"));
    }
}

TEST(a_challenges_parameters_come_out_as_they_went_in) {
    FOR_EACH_CASE(500) {
        _buf_ Buf challenge = {}, value = {}, found = {};
        any_text(&value, 0, 12, "a,= \"\\");
        buf_append(&challenge, STR("Bearer scope=\"a,realm=b\", token=1, Realm=\""));
        for (const char *c = buf_cstr(&value); *c; c++)
            buf_printf(&challenge, "%s%c", strchr("\"\\", *c) ? "\\" : "", *c);
        buf_append(&challenge, STR("\",service=last"));
        assert_true(challenge_get(buf_str(&challenge), STR("realm"), &found));
        assert_true(challenge_get(buf_str(&challenge), STR("service"), &found));
        assert_false(challenge_get(buf_str(&challenge), STR("absent"), &found));
        buf_append(&value, STR("last"));
        assert_string_equal(buf_cstr(&found), buf_cstr(&value));
    }
}
