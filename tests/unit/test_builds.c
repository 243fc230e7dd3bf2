#include "test.h"

#include <fnmatch.h>
#include <unistd.h>

#include "archive/copy_sources.h"
#include "archive/dockerignore.h"
#include "archive/mode_change.h"
#include "base/alloc.h"
#include "base/fs.h"
#include "base/text.h"
#include "image/oci/registry.h"
#include "template/build/definition.h"
#include "template/dockerfile/compile.h"
#include "template/dockerfile/parse.h"
#include "template/dockerfile/words.h"
#include "vmm/arch.h"

static int expand(const char *word, Buf *out) {
    json_auto_t *variables =
        json_pack("{ss, ss, ss, ss}", "A", "one $B", "EMPTY", "", "V", "v1.22.3-rc", "P", "né/*/x");
    return word_expand(str_from(word), '\\', variables, out, NULL);
}

TEST(words_expand_as_a_dockerfiles_do) {
    static const char *const cases[][2] = {
        {"$A/${A}x/$Ax", "one $B/one $Bx/"},
        {"'$A' \"$A\" \\$A", "$A one $B $A"},
        {"\"a\\b\\\"\\\\\" c\\d", "a\\b\"\\ cd"},
        {"${EMPTY:-x}|${EMPTY-x}|${NONE-${A:+y}}|${NONE:+z}|${EMPTY+z}", "x||y||z"},
        {"cost: 5$", "cost: 5$"},
        {"a$1x$$b$@", "axb"},
        {"${V#v} ${V#*.} ${V##*.} ${V%.*} ${V%%.*} ${V#x} ${NONE%x}",
         "1.22.3-rc 22.3-rc 3-rc v1.22 v1 v1.22.3-rc "},
        {"${V/./_} ${V//./_} ${V/2*3/$A} ${V//?/} ${V///x}",
         "v1_22.3-rc v1_22_3-rc v1.one $B-rc  v1.22.3-rc"},
        {"${P//\\//-} ${P#??} ${P%?/?/x} ${P/\\*/y} \"${P%\\*/x}\"", "né-*-x /*/x n né/y/x né/"},
    };
    FOR_EACH(each, cases) {
        _buf_ Buf out = {};
        assert_ok(expand((*each)[0], &out));
        assert_string_equal(buf_cstr(&out), (*each)[1]);
    }
    static const char *const bad[] = {
        "${A", "'a", "${}", "${A:#o}", "${A/o}", "${A:=o}", "${NONE:?needed}", "${A:-\"}"};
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

/* What fnmatch() says is the shortest or the longest match at one end. */
static Str without_match(const char *value, const char *pattern, bool at_back, bool is_longest) {
    size_t total = strlen(value);
    for (size_t i = 0; i <= total; i++) {
        size_t length = is_longest ? total - i : i;
        _free_ char *part = str_dup((Str){at_back ? value + total - length : value, length});
        if (fnmatch(pattern, part, 0) == 0)
            return (Str){at_back ? value : value + length, total - length};
    }
    return str_from(value);
}

TEST(a_modifier_removes_what_fnmatch_would_match) {
    static const char *const modifiers[] = {"#", "##", "%", "%%"};
    FOR_EACH_CASE(3000) {
        _buf_ Buf value = {}, pattern = {}, out = {};
        any_text(&value, 0, 8, "ab.");
        any_text(&pattern, 0, 5, "ab.**?");
        const char *modifier = ANY_OF(modifiers);
        json_auto_t *variables = json_pack("{ss}", "V", buf_cstr(&value));
        _free_ char *word = xasprintf("${V%s%s}", modifier, buf_cstr(&pattern));
        assert_ok(word_expand(str_from(word), '\\', variables, &out, NULL));
        assert_true(str_equal(buf_str(&out), without_match(buf_cstr(&value), buf_cstr(&pattern),
                                                           modifier[0] == '%', modifier[1])));
    }
}

TEST(any_text_survives_a_here_document_and_onbuild) {
    static const char *const markers[] = {"<<END", "<< END", "3<<END", "<<'END'", "<<\"E\"ND", "<<-END"};
    FOR_EACH_CASE(1000) {
        _buf_ Buf text = {};
        _strv_ Strv bodies = {};
        const char *used[3];
        size_t count = 1 + any_below(COUNT(used));
        buf_append(&text, STR("ONBUILD run cat \"<<NOT\" $((1 << 2)) <<<no"));
        for (size_t i = 0; i < count; i++)
            buf_printf(&text, " \\\n %s", used[i] = ANY_OF(markers));
        for (size_t i = 0; i < count; i++) {
            _buf_ Buf body = {};
            any_text(&body, 0, 20, "EN \t\n\n#\\\"'$<");
            strv_addf(&bodies, "%s\n END\n", buf_cstr(&body));
            buf_printf(&text, "\n%s%sEND", bodies.items[i], strchr(used[i], '-') ? "\t" : "");
        }
        buf_append(&text, STR("\nUSER last"));

        _cleanup_(dockerfile_free) Dockerfile file = {}, again = {};
        assert_ok(dockerfile_parse(buf_str(&text), &file, NULL));
        assert_int_equal(file.count, 2);
        assert_string_equal(file.instructions[1].rest, "last");
        assert_ok(dockerfile_parse(str_from(file.instructions->trigger), &again, NULL));
        assert_int_equal(again.count, 1);
        assert_string_equal(again.instructions->keyword, "RUN");
        assert_int_equal(again.instructions->n_documents, count);
        for (size_t i = 0; i < count; i++) {
            assert_string_equal(again.instructions->documents[i].body, bodies.items[i]);
            assert_int_equal(again.instructions->documents[i].is_quoted, strpbrk(used[i], "'\"") != NULL);
        }
    }
}

TEST(directives_count_only_at_the_top) {
    static const char *const cases[][2] = {
        {"# syntax = a\n#ESCAPE=`\n# check=skip=all\nRUN a`\nb\\", "ab\\"},
        {"# unknown=a\n# escape=`\nRUN a\\\nb`", "ab`"},
        {"\n# escape=`\nRUN a\\\nb`", "ab`"},
        {"RUN a\\\\\nRUN b", "a\\\\"},
        {"RUN --network=none -- --a", "--a"},
    };
    FOR_EACH(each, cases) {
        _cleanup_(dockerfile_free) Dockerfile file = {};
        assert_ok(dockerfile_parse(str_from((*each)[0]), &file, NULL));
        assert_string_equal(file.instructions->rest, (*each)[1]);
    }
    _cleanup_(dockerfile_free) Dockerfile twice = {};
    assert_fails(dockerfile_parse(STR("# escape=`\n# escape=`\nFROM a"), &twice, NULL), -EINVAL);
}

TEST(a_symbolic_mode_changes_what_chmod_would) {
    static const struct {
        const char *text;
        mode_t before, after;
    } cases[] = {
        {"+x", 0644, 0755},          {"u=rwX,go=rX", 0600, 0644},
        {"u=rwX,go=rX", 0700, 0755}, {"a=X", S_IFDIR, S_IFDIR | 0111},
        {"g=u", 0751, 0771},         {"go=u-w", 0700, 0755},
        {"ug+s,+t", 0755, 07755},    {"o=", 0777, 0770},
        {"u-s,o+s", 06755, 02755},
    };
    FOR_EACH(each, cases) {
        mode_t mode = each->before;
        assert_ok(mode_change(each->text, &mode));
        assert_int_equal(mode, each->after);
    }
    static const char *const bad[] = {"", "u", "u+x,", "789", "u+q", ",+x"};
    FOR_EACH(text, bad)
        assert_fails(mode_change(*text, &(mode_t){0}), -EINVAL);
}

TEST(parents_keep_a_path_and_follow_no_link) {
    static const char *const cases[][2] = {
        {"a/b/one.txt", " ./a/./ ./a/b/./ ./a/b/one.txt"},
        {"./a/./b", " ./b"},
        {"/*/./*/*.txt", " ./b/./ ./b/one.txt"},
        {"a/**/*.txt", " ./a/./ ./a/b/./ ./a/b/one.txt ./a/two.txt"},
        {"**/b", " ./a/./ ./a/b"},
        {"**/passwd", ""},
        {"out", " ./out"},
        {"out/./*", ""},
    };
    enter_scratch_folder();
    assert_ok(make_folders("a/b", 0755) ?: make_folders("a/empty", 0755) ?: symlink("/etc", "out"));
    assert_ok(write_file(AT_FDCWD, "a/b/one.txt", STR(""), 0644)
                  ?: write_file(AT_FDCWD, "a/two.txt", STR(""), 0644));
    FOR_EACH(each, cases) {
        _copy_sources_ CopySources sources = {realpath(".", NULL), .keeps_parents = true};
        _buf_ Buf names = {};
        assert_ok(copy_sources_add(&sources, (*each)[0], NULL));
        for (size_t i = 0; i < sources.found.names.count; i++)
            buf_printf(&names, " %s", sources.found.names.items[i]);
        assert_string_equal(buf_cstr(&names), (*each)[1]);
    }
}

TEST(links_cannot_lead_a_pattern_on_for_ever) {
    enter_scratch_folder();
    for (int i = 0; i < 1000; i++) {
        _free_ char *name = xasprintf("%d", i);
        assert_ok(symlink(".", name));
    }
    _copy_sources_ CopySources sources = {realpath(".", NULL)};
    assert_fails(copy_sources_add(&sources, "*/*/*/*/*/none*", NULL), -E2BIG);
}

static int find_any_template(const char *name, json_t **ret, Error *err) {
    *ret = json_object();
    return 0;
}

static int refuse_to_connect(const WebUrl *url, bool with_tls, Conn *ret, Error *err) {
    return fail(err, -ENETUNREACH, "there is no network");
}

/* It has no folder, and any name without a slash is a template. */
static int compile(Str text, const char *arguments, json_t *definition, Error *err) {
    _cleanup_(build_inputs_free) BuildInputs inputs = {};
    json_auto_t *given = json_loads(arguments, 0, NULL), *warnings = json_array();
    const CompileOptions options = {&inputs, &(RegistryAccess){.connect = refuse_to_connect}, given,
                                    .find_template = find_any_template, .warnings = warnings};
    return compile_dockerfile(&options, "Dockerfile", text, definition, err);
}

static json_t *last_of(const json_t *object, const char *key) {
    return json_array_get(json_object_get(object, key), json_array_size(json_object_get(object, key)) - 1);
}

static json_t *last_step(const json_t *definition) {
    return last_of(last_of(definition, "stages"), "steps");
}

TEST(a_small_dockerfile_cannot_expand_without_bound) {
    _buf_ Buf text = {};
    json_auto_t *definition = json_object();
    buf_append(&text, STR("FROM base\nADD --exclude="));
    for (int i = 0; i < 30000; i++)
        buf_append(&text, STR("0123456789"));
    for (int i = 0; i < 20000; i++)
        buf_append(&text, STR(" https://a.test/b"));
    buf_append(&text, STR(" /"));
    assert_fails(compile(buf_str(&text), "{}", definition, NULL), -E2BIG);
}

TEST(a_stage_that_nothing_needs_is_not_compiled) {
    json_auto_t *definition = json_object();
    assert_ok(compile(STR("FROM --platform=windows/amd64 example.com/none AS for-windows\n"
                          "COPY absent /\n"
                          "FROM --platform=$BUILDPLATFORM scratch AS for-linux\n"
                          "ARG TARGETARCH TARGETVARIANT TARGETSTAGE GIVEN=${GIVEN:?} NEXT=$GIVEN\n"
                          "ENV SEEN=$TARGETARCH/${TARGETVARIANT-unset}/$TARGETSTAGE/$NEXT/${BUILDOS-unset}\n"
                          "FROM for-$TARGETOS AS last\n"
                          "RUN true"),
                      "{\"GIVEN\": \"1\", \"HTTP_PROXY\": \"p\", \"OTHER\": \"2\"}", definition, NULL));
    _free_ char *expected = xasprintf("%s//last/1/unset", arch.debian_name),
                *uncached =
                    json_dumps(json_object_get(last_step(definition), "uncached_env"), JSON_SORT_KEYS);
    assert_string_equal(json_text(json_object_get(definition, "env"), "SEEN"), expected);
    assert_string_equal(uncached, "{\"HTTP_PROXY\": \"p\", \"http_proxy\": \"p\"}");
    assert_null(json_object_get(json_object_get(last_step(definition), "env"), "OTHER"));
    assert_int_equal(json_array_size(json_object_get(definition, "stages")), 1);
}

TEST(an_address_gives_the_arguments_of_its_download) {
    static const char *const cases[][2] = {
        {"https://h/d/a%20b.tgz?x=/y#z", "|https://h/d/a%20b.tgz?x=/y#z|a b.tgz|"},
        {"http://h.git", "|http://h.git|__unnamed__|"},
        {"https://h/a/%2E%2E", "|https://h/a/%2E%2E|a|"},
        {"--checksum=be1 https://h/r.git#v1:docs/a", "|https://h/r.git|v1|docs/a|be1||"},
        {"--keep-git-dir git@h:o/r#:a", "|git@h:o/r||a||true|"},
        {"ssh://h/r?branch=b&subdir=a&submodules=false&commit=0f", "|ssh://h/r|refs/heads/b|a|0f||false"},
    };
    FOR_EACH(each, cases) {
        json_auto_t *definition = json_object();
        _free_ char *text = xasprintf("FROM scratch\nADD %s /to", (*each)[0]);
        _buf_ Buf arguments = {};
        assert_ok(compile(str_from(text), "{}", definition, NULL));
        const json_t *argv = json_object_get(json_object_get(last_step(definition), "download"), "argv");
        for (size_t i = 4; i < json_array_size(argv); i++)
            buf_printf(&arguments, "|%s", json_string_value(json_array_get(argv, i)));
        assert_string_equal(buf_cstr(&arguments), (*each)[1]);
    }
}

#define MANY_CONSTRUCTS                                                                            \
    "FROM scratch AS a\n"                                                                          \
    "ONBUILD COPY --chmod=u+x <<A /a\n$B\nA\n"                                                     \
    "FROM a AS b\n"                                                                                \
    "FROM scratch\n"                                                                               \
    "COPY --from=b --parents --exclude=*.c --link a/./b /\n"                                       \
    "RUN --network=none --mount=from=a,dst=x,rw --mount=type=tmpfs,dst=/t,size=1MB \\\n"           \
    " --mount=type=cache,dst=/c,uid=1,mode=700,from=b --mount=type=secret,id=s,env=S <<B\n#!\nB\n" \
    "VOLUME /v\n"

TEST(the_server_takes_whatever_compiles) {
    size_t n_taken = 0;
    FOR_EACH_CASE(2000) {
        _cleanup_(build_definition_free) BuildDefinition definition = {};
        json_auto_t *request = json_object();
        _buf_ Buf text = {};
        Error err;
        buf_append(&text, STR(MANY_CONSTRUCTS));
        mutate(&text);
        if (compile(buf_str(&text), "{}", request, &err) < 0) {
            assert_mentions(err, "Dockerfile ");
            continue;
        }
        _free_ char *sent = json_dumps(request, 0);
        if (strstr(sent, "\"template\"")) /* there is no home to find it in */
            continue;
        assert_ok(build_definition_parse(request, NULL, STR(""), &definition, &err));
        n_taken++;
    }
    assert_true(n_taken > 200);
}

static Sha256 last_key(const char *text, const char *arguments) {
    _cleanup_(build_definition_free) BuildDefinition definition = {};
    json_auto_t *request = json_object();
    assert_ok(compile(str_from(text), arguments, request, NULL));
    assert_ok(build_definition_parse(request, NULL, STR(""), &definition, NULL));
    const Stage *last = &definition.stages[definition.n_stages - 1];
    return stage_key(last, last->n_steps);
}

TEST(a_key_covers_what_is_mounted_and_no_proxy) {
    const Sha256 usual = last_key(MANY_CONSTRUCTS, "{}");
    assert_string_equal(last_key("# moved\n" MANY_CONSTRUCTS, "{\"https_proxy\": \"p\"}").hex, usual.hex);
    assert_string_not_equal(
        last_key("FROM scratch AS a\nWORKDIR /1\nFROM scratch\nRUN --mount=from=a,dst=/m x", "{}").hex,
        last_key("FROM scratch AS a\nWORKDIR /2\nFROM scratch\nRUN --mount=from=a,dst=/m x", "{}").hex);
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
