/* Image names, and where Docker keeps its logins. */
#include "test.h"

#include <unistd.h>

#include "async/fiber.h"
#include "base/alloc.h"
#include "base/fs.h"
#include "client/docker_login.h"
#include "image/oci/reference.h"

static void assert_means(const char *text, const char *mirror, const char *expected) {
    ImageReference reference;
    assert_ok(image_reference_parse(text, mirror, &reference, NULL));
    _free_ char *found = image_reference_format(&reference);
    assert_string_equal(found, expected);
}

static const char *const names[][3] = {
    /* As it is written, with no mirror, and with one. */
    {"python", "registry-1.docker.io/library/python:latest", "http://mirror:5000/hub/library/python:latest"},
    {"python:3.12", "registry-1.docker.io/library/python:3.12", "http://mirror:5000/hub/library/python:3.12"},
    {"docker.io/python:3", "registry-1.docker.io/library/python:3",
     "http://mirror:5000/hub/library/python:3"},
    {"docker.io/library/go:1", "registry-1.docker.io/library/go:1", "http://mirror:5000/hub/library/go:1"},
    {"team/app:V1@sha256:ff", "registry-1.docker.io/team/app@sha256:ff",
     "http://mirror:5000/hub/team/app@sha256:ff"},
    {"example.com:5000", "registry-1.docker.io/library/example.com:5000",
     "http://mirror:5000/hub/library/example.com:5000"},
    {"index.docker.io/python:3", "registry-1.docker.io/library/python:3"},
    {"registry-1.docker.io/team/app:1", "registry-1.docker.io/team/app:1"},
    {"ghcr.io/app", "ghcr.io/app:latest"},
    {"localhost/a__b/c--d", "localhost/a__b/c--d:latest"},
    {"host:5000/app:1", "host:5000/app:1"},
    {"Host/app:1", "Host/app:1"},
    {"http://host/app:1", "http://host/app:1"},
};

TEST(an_image_is_named_as_docker_names_it) {
    FOR_EACH(each, names) {
        assert_means((*each)[0], NULL, (*each)[1]);
        assert_means((*each)[0], "http://mirror:5000/hub/", (*each)[2] ?: (*each)[1]);
    }
    assert_means("python:3", "https://mirror.example.com", "mirror.example.com/library/python:3");

    static const char *const wrong[] = {
        "",     "Python", "team/App", "/tmp/app", "./app", "../app",           "a/../b", "a//b",
        "app/", "app:",   "app:a/b",  "app@ff",   "-app",  "https://host/app", "a b"};
    ImageReference reference;
    Error err;
    FOR_EACH(text, wrong)
        assert_fails(image_reference_parse(*text, NULL, &reference, &err), -EINVAL);
    assert_fails(image_reference_parse("python", "two words", &reference, &err), -EINVAL);
    assert_mentions(err, "AIRLOCK_REGISTRY");
}

TEST(a_name_that_is_spelled_out_means_the_same_with_any_mirror) {
    FOR_EACH_CASE(3000) {
        _buf_ Buf text = {};
        ImageReference reference;
        buf_append(&text, str_from(ANY_OF(names)[0]));
        mutate(&text);
        if (image_reference_parse(buf_cstr(&text), NULL, &reference, NULL) < 0)
            continue;
        _free_ char *spelled_out = image_reference_format(&reference);
        assert_null(strstr(spelled_out, "/../"));
        assert_means(spelled_out, "mirror.example.com", spelled_out);
    }
}

/* `expected` is the password, the identity token and the access token, with bars between them. */
static void assert_login(const char *config, const char *authority, const char *expected) {
    _cleanup_(registry_login_free) RegistryLogin login = {};
    assert_ok(write_file_atomically("config.json", str_from(config), 0600));
    assert_ok(docker_login_find(authority, &login, NULL));
    _free_ char *found = xasprintf("%s|%s|%s", buf_cstr(&login.password), buf_cstr(&login.identity_token),
                                   buf_cstr(&login.access_token));
    assert_string_equal(found, expected);
}

static void add_helper(const char *name, const char *script) {
    _free_ char *path = xasprintf("docker-credential-%s", name),
                *text = xasprintf("#!/bin/sh\nread -r key\n%s\n", script);
    assert_ok(write_file(AT_FDCWD, path, str_from(text), 0755));
}

#define FILE_LOGIN "\"auths\": {\"r.test\": {\"auth\": \"ZmlsZTpwdw==\"}}"

FIBER_TEST(a_login_is_looked_for_where_docker_looks) {
    enter_scratch_folder();
    _free_ char *path = xstrdup(getenv("PATH") ?: ""), *folder = getcwd(NULL, 0);
    setenv("PATH", folder, true);
    setenv("DOCKER_CONFIG", folder, true);
    unsetenv("DOCKER_AUTH_CONFIG");
    add_helper("store", "echo \"{\\\"Username\\\": \\\"store\\\", \\\"Secret\\\": \\\"$key\\\"}\"");
    add_helper("own", "echo '{\"Username\": \"<token>\", \"Secret\": \"refresh\"}'");
    add_helper("empty", "echo credentials not found in native keychain; exit 1");

    assert_login("{" FILE_LOGIN "}", "r.test", "file:pw||");
    assert_login("{" FILE_LOGIN "}", "r.test:5000", "||");
    assert_login("{" FILE_LOGIN ", \"credsStore\": \"store\"}", "r.test", "store:r.test||");
    assert_login("{" FILE_LOGIN ", \"credsStore\": \"store\", \"credHelpers\": {\"r.test\": \"own\"}}",
                 "r.test", "|refresh|");
    assert_login("{" FILE_LOGIN ", \"credsStore\": \"store\", \"credHelpers\": {\"r.test\": \"\"}}", "r.test",
                 "file:pw||");
    assert_login("{" FILE_LOGIN ", \"credsStore\": \"empty\"}", "r.test", "file:pw||");
    assert_login("{\"auths\": {\"r.test\": {\"identitytoken\": \"i\", \"registrytoken\": \"r\"}}}", "r.test",
                 "|i|r");

    static const char hub[] = "{\"auths\": {\"docker.io\": {\"auth\": \"b3RoZXI6cHc=\"},"
                              " \"https://index.docker.io/v1/\": {\"auth\": \"aHViOnB3\"}}}";
    assert_login(hub, DOCKER_HUB_API, "hub:pw||");
    assert_login(hub, "mirror.example.com", "||");
    assert_login("{\"auths\": {\"docker.io\": {\"auth\": \"b3RoZXI6cHc=\"}}}", DOCKER_HUB_API, "other:pw||");
    assert_login("{\"credsStore\": \"store\"}", DOCKER_HUB_API, "store:https://index.docker.io/v1/||");

    setenv("DOCKER_AUTH_CONFIG", "{" FILE_LOGIN "}", true);
    assert_login("{\"credsStore\": \"store\"}", "r.test", "file:pw||");
    assert_login("{\"credsStore\": \"store\"}", "s.test", "store:s.test||");
    unsetenv("DOCKER_AUTH_CONFIG");
    unsetenv("DOCKER_CONFIG");
    setenv("PATH", path, true);
}
