#include "base/alloc.h"
#include "sandbox/approvals.h"
#include "sandbox/spec.h"
#include "test.h"

/* Every member that a release has stored, and two that none has. */
static const char full_spec[] =
    "{\"version\": 1, \"tenant\": \"acme\", \"name\": \"job\", \"template\": \"base\", \"user\": \"user\","
    " \"created\": \"2026-01-02T03:04:05.006Z\", \"vmm\": \"qemu\", \"cpus\": 2, \"memory\": 536870912,"
    " \"disk\": 1073741824, \"env\": {\"A\": \"b\"}, \"leased\": true, \"idle_pause\": 1.5, \"idle\": 0,"
    " \"idle_remove\": 86400, \"checkpoint_every\": 60, \"checkpoint_keep\": 3, \"template_digest\": \"d1\","
    " \"workdir\": \"/w\", \"disk_rate\": 1048576, \"expires\": 1800000000000000, \"labels\": {\"l\": \"v\"},"
    " \"port_secret\": \"s3\", \"key\": \"k1\", \"idempotency_key\": \"i1\", \"request_digest\": \"r1\","
    " \"parent\": \"0123456789ab\", \"builder\": true, \"on_timeout\": \"suspend\", \"news\": 3,"
    " \"revision\": 7, \"platform\": {\"vmm\": \"qemu\"}, \"forked_by\": {\"k2\": true, \"k3\": true},"
    " \"answers\": {\"5e1f\": {\"id\": \"a1\", \"approved\": true}, \"77aa\": {\"id\": \"a2\", \"approved\": "
    "false}},"
    " \"terms\": {\"policy\": {\"allow\": [\"@g\"], \"secrets\": [\"S\"]}, \"ceiling\": {\"allow\": "
    "[\"@g\"]},"
    "  \"groups\": {\"g\": [\"a.test\"]}, \"env\": {\"S\": \"placeholder\"}, \"unheard_of\": 1},"
    " \"helper\": true, \"volumes\": [{\"name\": \"v\", \"path\": \"/v\", \"read_only\": false, \"id\": "
    "\"9f\", \"size\": 67108864}],"
    " \"e2b\": {\"metadata\": {\"m\": \"n\"}, \"boots\": false}, \"unheard_of\": [1, {\"x\": null}]}";

static json_t *parse_full_spec(void) {
    json_t *json = NULL;
    assert_ok(json_parse_object(str_from(full_spec), &json, NULL));
    return json;
}

static void assert_stored_as(const SandboxSpec *spec, const json_t *expected) {
    json_auto_t *written = spec_to_json(spec);
    _free_ char *actual_text = json_dumps(written, JSON_SORT_KEYS),
                *expected_text = json_dumps(expected, JSON_SORT_KEYS);
    assert_string_equal(actual_text, expected_text);
}

TEST(a_stored_spec_is_parsed_into_fields_and_written_back_whole) {
    json_auto_t *json = parse_full_spec();
    _spec_ SandboxSpec spec = {};
    assert_ok(spec_from_json(json, &spec, NULL));
    assert_string_equal(spec.port_secret, "s3");
    assert_int_equal(spec.idle.pause, 1500 * MSEC);
    assert_int_equal(spec.expiry, EXPIRY_TIMEOUT_SUSPENDS);
    assert_int_equal(spec.identity_flags, 3);
    assert_true(spec.is_builder && spec.n_answers == 2 && strv_contains(&spec.forked_by, "k3"));
    assert_true(spec.policy->key_policy && strv_contains(&spec.policy->secrets, "S"));
    assert_int_equal(json_object_size(spec.extensions), 2);
    assert_stored_as(&spec, json);
}

TEST(a_member_that_a_stored_spec_lacks_stays_absent) {
    static const char *const optional[] = {"name",     "template_digest", "workdir",        "port_secret",
                                           "key",      "idempotency_key", "request_digest", "parent",
                                           "builder",  "on_timeout",      "news",           "revision",
                                           "platform", "forked_by",       "answers",        "e2b"};
    FOR_EACH_CASE(200) {
        json_auto_t *json = parse_full_spec();
        _spec_ SandboxSpec spec = {};
        FOR_EACH(key, optional)
            if (any_below(2))
                json_object_del(json, *key);
        assert_ok(spec_from_json(json, &spec, NULL));
        assert_stored_as(&spec, json);
    }
}

TEST(a_cleared_field_does_not_come_back_from_the_stored_form) {
    json_auto_t *json = parse_full_spec(), *expected = parse_full_spec();
    _spec_ SandboxSpec spec = {};
    assert_ok(spec_from_json(json, &spec, NULL));
    spec.identity_flags = spec.n_answers = 0;
    json_object_del(expected, "news");
    json_object_del(expected, "answers");
    assert_stored_as(&spec, expected);
}

TEST(a_damaged_spec_is_refused_or_settles_after_one_round_trip) {
    unsigned accepted = 0;
    FOR_EACH_CASE(2000) {
        _buf_ Buf text = {};
        json_auto_t *json = NULL;
        _spec_ SandboxSpec spec = {}, again = {};
        buf_append(&text, str_from(full_spec));
        mutate(&text);
        if (json_parse_stored(buf_str(&text), &json, NULL) < 0 || spec_from_json(json, &spec, NULL) < 0)
            continue;
        json_auto_t *written = spec_to_json(&spec);
        assert_ok(spec_from_json(written, &again, NULL));
        assert_stored_as(&again, written);
        accepted++;
    }
    assert_true(accepted > 100);
}

TEST(a_spec_of_a_newer_release_is_refused) {
    json_auto_t *json = parse_full_spec();
    json_object_set_new(json, "version", json_integer(2));
    assert_fails(spec_from_json(json, &(SandboxSpec){}, NULL), -EPROTO);
}

TEST(a_fork_inherits_all_but_what_names_its_parent) {
    json_auto_t *json = parse_full_spec(), *expected = parse_full_spec();
    _spec_ SandboxSpec parent = {};
    assert_ok(spec_from_json(json, &parent, NULL));
    _spec_ SandboxSpec child = spec_for_fork(&parent, "ba9876543210");
    assert_string_not_equal(child.port_secret, parent.port_secret);
    assert_string_not_equal(child.created, parent.created);

    json_object_set_new(json_object_get(parent.extensions, "e2b"), "boots", json_true());
    spec_free(&parent);
    json_object_del(expected, "name");
    json_object_del(expected, "helper");
    json_object_del(expected, "idempotency_key");
    json_object_del(expected, "request_digest");
    json_object_update_new(expected,
                           json_pack("{ss, ss, ss, sb}", "parent", "ba9876543210", "created", child.created,
                                     "port_secret", child.port_secret, "leased", false));
    json_object_set(json_array_get(json_object_get(expected, "volumes"), 0), "read_only", json_true());
    assert_stored_as(&child, expected);
}

TEST(a_fork_by_another_key_keeps_none_of_the_answers_for_the_task) {
    json_auto_t *json = parse_full_spec(), *maker = json_pack("{ss}", "id", "k1"),
                *forker = json_pack("{ss}", "id", "forker");
    Sandbox sandbox = {};
    SandboxSpec *spec = &sandbox.spec;
    assert_ok(spec_from_json(json, spec, NULL));
    assert_ok(approvals_note_fork(spec, "k1", NULL));
    assert_ok(approvals_note_fork(spec, "", NULL));
    assert_true(spec->n_answers == 2 && approval_is_open_to(&sandbox, forker));

    assert_ok(approvals_note_fork(spec, "forker", NULL));
    assert_int_equal(spec->n_answers, 0);
    assert_false(approval_is_open_to(&sandbox, forker) || approval_is_open_to(&sandbox, maker));
    assert_true(approval_is_open_to(&sandbox, NULL));
    spec_free(spec);
}

TEST(the_paths_of_accepted_volumes_are_clean_and_apart) {
    size_t accepted = 0;
    FOR_EACH_CASE(5000) {
        _buf_ Buf first = {}, second = {};
        any_text(&first, 0, 6, "//.ab");
        any_text(&second, 0, 6, "//.ab");
        json_auto_t *list = json_pack("[{ss, ss+}, {ss, ss}]", "name", "one", "path", "/", buf_cstr(&first),
                                      "name", "two", "path", buf_cstr(&second));
        _spec_ SandboxSpec spec = {};
        if (volume_mounts_parse(list, false, &spec.volumes, NULL) < 0)
            continue;
        accepted++;
        _free_ char *a = xasprintf("%s/", spec.volumes.items[0].path),
                    *b = xasprintf("%s/", spec.volumes.items[1].path);
        assert_int_equal(buf_cstr(&second)[0], '/');
        assert_true(a[0] == '/' && !strstr(a, "//") && !strstr(a, "/./") && !strstr(a, "/../"));
        assert_int_not_equal(strncmp(a, b, MIN(strlen(a), strlen(b))), 0);
    }
    assert_true(accepted > 100);
}
