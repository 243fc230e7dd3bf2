#include "test.h"

#include "base/text.h"
#include "config/aws_file.h"
#include "mover/replies.h"

#define KEY_CHARACTERS "abcXYZ019+/="

#define CONFIG_SAMPLE                            \
    "# made by hand\n"                           \
    "[default]\n"                                \
    "region=us-east-2\n"                         \
    "[profile other]\n"                          \
    "what is this\n"                             \
    "[ profile   \"work\" ] ; the one in use\n"  \
    "  Region : eu-west-1   # Ireland\n"         \
    "s3 =\n"                                     \
    "    addressing_style = path\n"              \
    "\n"                                         \
    "    endpoint_url = http://127.0.0.1:9000\n" \
    "aws_secret_access_key = 'a=b#c;d'\n"        \
    "[profile workshop]\n"                       \
    "region = ap-south-1\n"

#define STS_SAMPLE                                                                                           \
    "<AssumeRoleWithWebIdentityResponse xmlns=\"https://sts.amazonaws.com/doc/2011-06-15/\"><Credentials>\n" \
    "<SessionToken>to+ken</SessionToken><SecretAccessKey>se/cret</SecretAccessKey>\n"                        \
    "<Expiration>2026-01-01T00:00:00Z</Expiration><AccessKeyId>ASIA1</AccessKeyId></Credentials>"

#define ROLE_SAMPLE                                                                                     \
    "{\"Code\": \"Success\", \"AccessKeyId\": \"ASIA1\", \"SecretAccessKey\": \"se/cret\", \"Token\": " \
    "\"to+ken\", \"Expiration\": \"2026-01-01T02:00:00.123+02:00\"}"

#define NEW_YEAR (1767225600 * SEC)

TEST(a_profile_is_read_as_people_write_it) {
    json_auto_t *settings = json_object(),
                *expected =
                    json_pack("{ss, ss, ss, ss}", "region", "eu-west-1", "s3.addressing_style", "path",
                              "s3.endpoint_url", "http://127.0.0.1:9000", "aws_secret_access_key", "a=b#c;d");
    assert_int_equal(aws_file_read_section(STR(CONFIG_SAMPLE), "profile", "work", settings, NULL), 1);
    assert_int_equal(aws_file_read_section(STR(CONFIG_SAMPLE), "", "work", settings, NULL), 0);
    assert_int_equal(aws_file_read_section(STR(CONFIG_SAMPLE), "profile", "default", settings, NULL), 0);
    assert_true(json_equal(settings, expected));
}

TEST(a_mistake_in_a_shared_file_is_reported_by_its_line_and_never_quoted) {
    static const char *const texts[] = {"\nkey = hunter2\n", "\n[hunter2\n", "[default]\nhunter2\n"};
    FOR_EACH(text, texts) {
        json_auto_t *settings = json_object();
        Error err;
        assert_fails(aws_file_read_section(str_from(*text), "", "default", settings, &err), -EINVAL);
        assert_mentions(err, "line 2 ");
        assert_null(strstr(err.message, "hunter2"));
    }
}

TEST(any_keys_survive_any_layout_of_a_shared_file) {
    static const char *const blanks[] = {"", " ", "\t", "   "}, *const ends[] = {"\n", "\r\n"},
                             *const remarks[] = {"", " # old = key", "\t; [default]"};
    FOR_EACH_CASE(1000) {
        _buf_ Buf file = {}, text = {};
        json_auto_t *expected = json_object(), *settings = json_object();
        const char *end = ANY_OF(ends);
        size_t ours = any_below(3);
        buf_append(&file, any_below(2) ? STR("\xef\xbb\xbf") : STR(""));
        for (size_t section = 0; section < 3; section++) {
            buf_printf(&file, "%s%s[%s%s]%s%s", ANY_OF(remarks), end, ANY_OF(blanks),
                       section == ours ? "default" : "default2", ANY_OF(remarks), end);
            for (size_t count = any_below(5); count > 0; count--) {
                _buf_ Buf key = {}, value = {};
                any_text(&key, 1, 3, "ab_");
                any_text(&value, 1, 60, KEY_CHARACTERS);
                buf_printf(&file, "%s%s%s=%s%s%s%s", ANY_OF(blanks), buf_cstr(&key), ANY_OF(blanks),
                           ANY_OF(blanks), buf_cstr(&value), ANY_OF(remarks), end);
                if (section == ours)
                    json_object_set_new(expected, buf_cstr(&key), json_string(buf_cstr(&value)));
            }
        }
        assert_ok(text_decode(buf_str(&file), &text, NULL));
        assert_int_equal(aws_file_read_section(buf_str(&text), "", "default", settings, NULL), 1);
        assert_true(json_equal(settings, expected));
    }
}

static void put_escaped(Buf *out, Str text) {
    for (size_t i = 0; i < text.len; i++) {
        char c = text.ptr[i];
        const char *named = c == '&' ? "&amp;" : c == '<' ? "&lt;" : c == '"' ? "&quot;" : NULL;
        size_t form = any_below(4);
        if (form == 0)
            buf_printf(out, "&#%d;", c);
        else if (form == 1)
            buf_printf(out, "&#x%X;", c);
        else
            buf_append(out, named ? str_from(named) : (Str){&c, 1});
    }
}

TEST(any_listing_gives_its_names_and_its_next_page) {
    FOR_EACH_CASE(1000) {
        _buf_ Buf document = {}, token = {}, next = {};
        _strv_ Strv expected = {}, names = {};
        any_text(&token, 0, 3, KEY_CHARACTERS "&<\"");
        buf_printf(&document,
                   "<ListBucketResult xmlns=\"x\"><KeyCount>1</KeyCount><IsTruncated>%s</IsTruncated>",
                   buf_len(&token) ? "true" : "false");
        for (size_t count = any_below(6); count > 0; count--) {
            _buf_ Buf name = {};
            bool is_ours = any_below(3);
            any_text(&name, 1, 20, "af09&<>\";#");
            buf_printf(&document, "<Contents><Key>%s", is_ours ? "p/" : "q/");
            put_escaped(&document, buf_str(&name));
            buf_append(&document, STR("</Key></Contents>\n"));
            if (is_ours)
                strv_add(&expected, buf_str(&name));
        }
        buf_append(&document, STR("<NextContinuationToken>"));
        put_escaped(&document, buf_str(&token));
        buf_append(&document, STR("</NextContinuationToken></ListBucketResult>"));

        assert_ok(listing_parse(buf_str(&document), STR("p/"), &names, &next));
        assert_str(buf_str(&next), buf_cstr(&token));
        assert_int_equal(names.count, expected.count);
        for (size_t i = 0; i < MIN(names.count, expected.count); i++)
            assert_string_equal(names.items[i], expected.items[i]);

        Str cut = str_head(buf_str(&document), any_below(buf_len(&document)));
        assert_fails(listing_parse(cut, STR("p/"), &names, &next), -EBADMSG);
    }
}

TEST(a_listing_that_goes_on_must_say_where) {
    _strv_ Strv names = {};
    _buf_ Buf next = {};
    Str document = STR("<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>");
    assert_fails(listing_parse(document, STR(""), &names, &next), -EBADMSG);
}

TEST(keys_are_read_from_sts_and_from_a_roles_endpoint) {
    json_auto_t *from_sts = NULL, *from_role = NULL,
                *expected = json_pack("{ss, ss, ss, sI}", "id", "ASIA1", "secret", "se/cret", "token",
                                      "to+ken", "expires", (json_int_t)NEW_YEAR);
    assert_ok(keys_parse_xml(STR(STS_SAMPLE), &from_sts));
    assert_ok(keys_parse_json(STR(ROLE_SAMPLE), &from_role));
    assert_true(json_equal(from_sts, expected) && json_equal(from_role, expected));

    usec_t date;
    assert_ok(http_date_parse(STR("Thu, 01 Jan 2026 00:00:00 GMT"), &date));
    assert_int_equal(date, NEW_YEAR);
    assert_fails(http_date_parse(STR("tomorrow"), &date), -EBADMSG);
    assert_fails(keys_parse_json(STR("{\"Code\": \"AssumeRoleUnauthorizedAccess\"}"), &from_role), -EBADMSG);
}

TEST(no_damaged_answer_gives_keys_that_could_break_a_request) {
    FOR_EACH_CASE(4000) {
        _buf_ Buf text = {};
        json_auto_t *keys = NULL;
        bool is_xml = any_below(2);
        buf_append(&text, is_xml ? STR(STS_SAMPLE) : STR(ROLE_SAMPLE));
        mutate(&text);
        if ((is_xml ? keys_parse_xml : keys_parse_json)(buf_str(&text), &keys) < 0)
            continue;
        assert_true(*json_text(keys, "id") && *json_text(keys, "secret"));
        assert_null(strpbrk(json_text(keys, "id"), "\r\n"));
        assert_null(strpbrk(json_text(keys, "token"), "\r\n"));
    }
}

TEST(only_a_plain_word_of_an_error_is_shown) {
    assert_string_equal(xml_word(STR("<Error><Code>SlowDown</Code></Error>"), "Code").text, "SlowDown");
    assert_string_equal(xml_word(STR("<Code>the key is a/b</Code>"), "Code").text, "");
    assert_string_equal(xml_word(STR("<html>Bad gateway</html>"), "Code").text, "");
}
