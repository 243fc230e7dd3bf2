/* No parser recurses further than a fiber's stack bears. */
#include "test.h"

#include "api/mcp/message.h"
#include "async/fiber.h"
#include "config/yaml.h"
#include "policy/rule.h"
#include "template/dockerfile/compile.h"

static void repeat(Buf *out, const char *text, size_t count) {
    while (count-- > 0)
        buf_append(out, str_from(text));
}

/* An object that is `depth` deep, with brackets and escapes in its strings. */
static void any_document(Buf *out, size_t depth) {
    static const char *const siblings[] = {"1", "\"[[{\"", "\"]}]\"", "\"\\\"[\"", "\"\\\\\"", "\",\""};
    _buf_ Buf closers = {};
    for (size_t i = 0; i < depth; i++) {
        bool is_object = i == 0 || any_below(2);
        buf_printf(out, is_object ? "{\"]\":%s,\"a\":" : "[%s,", ANY_OF(siblings));
        buf_append(&closers, is_object ? STR("}") : STR("]"));
    }
    buf_append(out, STR("0"));
    for (size_t i = depth; i-- > 0;)
        buf_append(out, (Str){&buf_str(&closers).ptr[i], 1});
}

static size_t depth_of(const json_t *value) {
    size_t depth = 0;
    for (; json_is_array(value) || json_is_object(value); depth++)
        value = json_array_get(value, 1) ?: json_object_get(value, "a");
    return depth;
}

static int use_documents(void *unused) {
    FOR_EACH_CASE(300) {
        size_t depth = any_below(4) ? JSON_MAX_DEPTH - 3 + any_below(7) : 1 + any_below(3000);
        _buf_ Buf text = {}, written = {}, as_rule = {};
        json_auto_t *value = NULL, *message = NULL, *stored = NULL;
        Error err;
        any_document(&text, depth);
        int expected = depth > JSON_MAX_DEPTH ? -EINVAL : 0;
        assert_int_equal(mcp_parse(buf_str(&text), &message, NULL), expected);
        assert_int_equal(json_parse_object(buf_str(&text), &value, &err), expected);
        assert_ok(json_parse_stored(buf_str(&text), &stored, NULL));
        assert_int_equal(depth_of(stored), MIN(depth, JSON_MAX_DEPTH));
        if (expected < 0) {
            assert_mentions(err, "nested more than 128 deep");
            continue;
        }
        json_auto_t *copy = json_deep_copy(value);
        assert_true(json_equal(copy, stored));
        rule_write(&as_rule, copy);
        json_append(&written, copy);
        assert_str(buf_str(&written), buf_cstr(&text));
    }
    return 0;
}

TEST(json_is_usable_on_a_fiber_up_to_its_limit_and_refused_past_it) {
    assert_ok(fiber_main(use_documents, NULL));
}

static int convert(void *ret, YamlNode root, Error *err) {
    *(json_t **)ret = yaml_to_json(root);
    return 0;
}

static int parse_yaml(const Buf *text, Error *err) {
    json_auto_t *value = NULL;
    return yaml_parse(buf_str(text), convert, &value, err);
}

static int use_yaml(void *unused) {
    FOR_EACH_CASE(200) {
        size_t depth = any_below(4) ? YAML_MAX_DEPTH - 3 + any_below(7) : 2 + any_below(900);
        _buf_ Buf flow = {}, block = {}, aliased = {};
        any_document(&flow, depth);
        repeat(&block, "- ", depth);
        buf_append(&aliased, STR("- &a1 x\n"));
        for (size_t i = 2; i <= depth; i++)
            buf_printf(&aliased, "- &a%zu [*a%zu]\n", i, i - 1);
        const Buf *texts[] = {&flow, &block, &aliased};
        FOR_EACH(text, texts) {
            Error err;
            assert_int_equal(parse_yaml(*text, &err), depth > YAML_MAX_DEPTH ? -EINVAL : 0);
            if (depth > YAML_MAX_DEPTH)
                assert_mentions(err, "nested more than 64 deep");
        }
    }
    return 0;
}

TEST(yaml_is_usable_on_a_fiber_up_to_its_limit_and_refused_past_it) {
    assert_ok(fiber_main(use_yaml, NULL));
}

TEST(yaml_that_would_never_end_is_refused) {
    _buf_ Buf open = {}, circular = {}, doubling = {}, anchors = {};
    Error err;
    repeat(&open, "[", 2 * MIB);
    assert_fails(parse_yaml(&open, &err), -EINVAL);
    assert_mentions(err, "line 1: this is nested");

    buf_append(&circular, STR("a: 1\nb: &b [*b]"));
    assert_fails(parse_yaml(&circular, &err), -EINVAL);
    assert_mentions(err, "line 2: the alias *b is inside its own anchor");

    buf_append(&doubling, STR("- &a0 x\n"));
    for (int i = 1; i < 60; i++)
        buf_printf(&doubling, "- &a%d [*a%d, *a%d]\n", i, i - 1, i - 1);
    assert_fails(parse_yaml(&doubling, &err), -EINVAL);
    assert_mentions(err, "aliases expanded");

    for (int i = 0; i < YAML_MAX_ANCHORS; i++)
        buf_printf(&anchors, "- &a%d x\n", i);
    assert_ok(parse_yaml(&anchors, &err));
    buf_append(&anchors, STR("- &last x\n"));
    assert_fails(parse_yaml(&anchors, &err), -EINVAL);
    assert_mentions(err, "anchors");
}

static int read_dockerfiles(void *unused) {
    _buf_ Buf stages = {}, nested = {};
    json_auto_t *plan = json_object(), *none = json_object(), *warnings = json_array();
    const CompileOptions inputs = {.arguments = none, .warnings = warnings};
    Error err;
    buf_append(&stages, STR("FROM scratch AS s0\n"));
    for (int i = 1; i < 1000; i++)
        buf_printf(&stages, "FROM s%d AS s%d\n", i - 1, i);
    assert_fails(compile_dockerfile(&inputs, "Dockerfile", buf_str(&stages), plan, &err), -E2BIG);
    assert_mentions(err, "more than 64 stages");

    /* What is no JSON list is a command for the shell. */
    buf_append(&nested, STR("FROM scratch\nRUN "));
    repeat(&nested, "[", 2000);
    repeat(&nested, "]", 2000);
    assert_ok(compile_dockerfile(&inputs, "Dockerfile", buf_str(&nested), plan, &err));
    return 0;
}

TEST(a_dockerfile_cannot_nest_without_limit) {
    assert_ok(fiber_main(read_dockerfiles, NULL));
}
