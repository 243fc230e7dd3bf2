#include "test.h"

#include <regex.h>

#include "policy/git.h"
#include "policy/path.h"

static void any_segments(Buf *out, const char *const *choices, size_t n_choices) {
    for (size_t count = any_below(5); count > 0; count--)
        buf_printf(out, "/%s", choices[any_below(n_choices)]);
}

TEST(a_glob_matches_just_what_its_regular_expression_does) {
    static const char *const globs[] = {"a", "b", "*", "**", "a*", "*b", "a*b*a"}, *const names[] = {
                                                                                       "a", "b", "ab", "aba",
                                                                                       "ba"};
    FOR_EACH_CASE(3000) {
        _buf_ Buf glob = {}, path = {}, expression = {};
        any_segments(&glob, globs, COUNT(globs));
        any_segments(&path, names, COUNT(names));
        buf_append(&expression, STR("^"));
        for (Str rest = buf_str(&glob); rest.len > 0;) {
            bool is_any = str_strip_prefix(&rest, STR("/**"));
            buf_append(&expression, is_any               ? STR("(/[^/]+)*")
                                    : rest.ptr[0] == '*' ? STR("[^/]*")
                                                         : str_head(rest, 1));
            rest = str_skip(rest, !is_any);
        }
        buf_append(&expression, STR("$"));

        regex_t compiled;
        assert_ok(regcomp(&compiled, buf_cstr(&expression), REG_EXTENDED | REG_NOSUB));
        bool expected = regexec(&compiled, buf_cstr(&path), 0, NULL, 0) == 0;
        regfree(&compiled);
        assert_int_equal(path_matches_glob(buf_str(&glob), buf_str(&path), false), expected);
    }
}

TEST(however_a_path_is_disguised_its_plain_form_is_among_its_interpretations) {
    static const char *const slashes[] = {"/",     "//",  "%2f",    "%2F",        "\\",       "%5c",
                                          "%252f", "/./", "/x/../", "/x/%2e%2e/", "/x/..;a/", "/x/.%252e/"};
    FOR_EACH_CASE(1000) {
        _buf_ Buf path = {};
        _strv_ Strv interpretations = {};
        buf_printf(&path, "/a%sb%sc", ANY_OF(slashes), ANY_OF(slashes));
        assert_true(!path_interpretations(buf_str(&path), &interpretations) ||
                    strv_contains(&interpretations, "/a/b/c"));
    }
}

#define ID "0123456789012345678901234567890123456789"

TEST(a_push_is_read_whole_or_not_at_all) {
    FOR_EACH_CASE(500) {
        _buf_ Buf body = {};
        _strv_ Strv refs = {};
        for (size_t count = 1 + any_below(4); count > 0; count--) {
            _buf_ Buf line = {};
            buf_append(&line, STR(ID " " ID " refs/heads/"));
            any_text(&line, 1, 20, "ab-_");
            strv_add(&refs, str_skip(buf_str(&line), 82));
            buf_append(&line, refs.count == 1 ? STR("\0 report-status side-band-64k")
                              : any_below(2)  ? STR("\n")
                                              : STR(""));
            buf_printf(&body, "%04zx", buf_len(&line) + 4);
            buf_append(&body, buf_str(&line));
        }
        buf_append(&body, STR("0000"));

        GitPush push = {}, cut = {};
        Str start = str_head(buf_str(&body), any_below(buf_len(&body)));
        assert_false(git_parse_push(start, false, &push));
        assert_true(git_parse_push(start, true, &cut) && cut.unreadable);
        any_text(&body, 0, 20, NULL);
        assert_true(git_parse_push(buf_str(&body), false, &push) && !push.unreadable && push.wants_report &&
                    push.wants_sideband);
        assert_int_equal(push.refs.count, refs.count);
        for (size_t i = 0; i < refs.count; i++)
            assert_string_equal(push.refs.items[i], refs.items[i]);
        git_push_free(&push);
        git_push_free(&cut);
    }
}

TEST(a_push_that_git_might_read_otherwise_is_unreadable) {
    static const Str bodies[] = {
        STR("0000x"),
        STR("0001"),
        STR("0004"),
        STR("00zz"),
        STR("000dpush-cert0000"),
        STR("006a" ID " " ID " refs/heads/a/../main0000"),
        STR("005a" ID " " ID " HEAD0000"),
    };
    FOR_EACH(body, bodies) {
        GitPush push = {};
        assert_true(git_parse_push(*body, true, &push) && push.unreadable);
        git_push_free(&push);
    }
}

TEST(an_oddly_spelled_glob_allows_nothing_further_up_the_tree) {
    static const char *const globs[] = {"/%09/**", "/%3b/*", "/a/%2e%2e/**", "/%2f/**"};
    FOR_EACH(glob, globs) {
        assert_false(path_glob_covers(str_from(*glob), STR("/admin"), false));
        assert_true(path_glob_covers(str_from(*glob), STR("/admin"), true));
    }
    assert_true(path_glob_covers(STR("/a/%20/b"), STR("/a/b"), false));
}
