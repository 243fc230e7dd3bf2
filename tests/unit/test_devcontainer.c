/* Dev containers, as far as the definition that is sent to the server. tests/system builds them. */
#include "test.h"

#include <unistd.h>

#include "async/fiber.h"
#include "async/subprocess.h"
#include "base/alloc.h"
#include "base/fs.h"
#include "template/devcontainer/compose.h"
#include "template/devcontainer/devcontainer.h"
#include "template/devcontainer/jsonc.h"
#include "template/devcontainer/scripts.h"

/* JSON in these tests has backticks for quotes. */
static char *with_quotes(const char *text) {
    char *copy = xstrdup(text);
    for (char *c = copy; (c = strchr(c, '`'));)
        *c = '"';
    return copy;
}

static json_t *parsed(const char *text) {
    _free_ char *json = with_quotes(text);
    json_t *value = NULL;
    assert_ok(json_parse(str_from(json), JSON_DECODE_ANY, &value, NULL));
    return value;
}

static void assert_json(const json_t *found, const char *expected) {
    json_auto_t *wanted = parsed(expected);
    _free_ char *a = json_dumps(found ?: json_null(), JSON_SORT_KEYS | JSON_ENCODE_ANY),
                *b = json_dumps(wanted, JSON_SORT_KEYS | JSON_ENCODE_ANY);
    assert_string_equal(a, b);
}

static void put(const char *path, const char *text) {
    _free_ char *folder = str_dup((Str){path, (size_t)(strrchr(path, '/') - path)}),
                *content = with_quotes(text);
    assert_ok(make_folders(folder, 0755));
    assert_ok(write_file_atomically(path, str_from(content), 0644));
}

static void add_filler(Buf *out) {
    static const char *const fillers[] = {
        "", " ", "\r\n", "// a \"comment\", ]\r\n", "/* * / \" // , } */", "/**/"};
    buf_append(out, str_from(ANY_OF(fillers)));
}

static json_t *write_any_value(Buf *out, unsigned depth) {
    add_filler(out);
    if (depth > 0 && (depth == 3 || any_below(2))) {
        _buf_ Buf text = {};
        any_text(&text, 0, 8, "a/*\"\\,]}");
        json_t *string = json_string(buf_cstr(&text));
        json_append(out, string);
        return string;
    }
    bool is_object = depth == 0 || any_below(2);
    json_t *container = is_object ? json_object() : json_array();
    buf_append(out, is_object ? STR("{") : STR("["));
    for (size_t i = any_below(4); i-- > 0;) {
        char key[] = {(char)('a' + i), 0};
        if (is_object)
            buf_printf(out, "\"%s\":", key);
        json_t *value = write_any_value(out, depth + 1);
        is_object ? json_object_set_new(container, key, value) : json_array_append_new(container, value);
        add_filler(out);
        buf_append(out, i > 0 || any_below(2) ? STR(",") : STR(""));
        add_filler(out);
    }
    buf_append(out, is_object ? STR("}") : STR("]"));
    return container;
}

TEST(comments_and_trailing_commas_change_nothing) {
    FOR_EACH_CASE(1000) {
        _buf_ Buf text = {};
        buf_append(&text, any_below(2) ? STR("\xef\xbb\xbf") : STR(""));
        json_auto_t *written = write_any_value(&text, 0), *read = NULL, *damaged = NULL;
        buf_append(&text, STR("\n// the end"));
        assert_ok(jsonc_parse(buf_str(&text), &read, NULL));
        assert_true(json_equal(written, read));
        mutate(&text);
        assert_true(jsonc_parse(buf_str(&text), &damaged, NULL) < 0 || json_is_object(damaged));
    }
    Error err;
    json_auto_t *value = NULL;
    assert_fails(jsonc_parse(STR("/* one\ntwo */ {\n\"a\": }"), &value, &err), -EINVAL);
    assert_mentions(err, "line 3");
}

TEST(variables_are_interpolated_as_compose_does_it) {
    static const char *const cases[][2] = {
        {"$SET/${SET}x$SETx", "a/ax"},
        {"$$SET $ $1 $", "$SET $ $1 $"},
        {"${EMPTY-b}${EMPTY:-c}${NO-d}", "cd"},
        {"${EMPTY+b}${EMPTY:+c}${SET:+d}${NO+e}", "bd"},
        {"${NO:-${NO:-$SET}}}", "a}"},
        {"${SET:-${NO:?why}}${EMPTY?why}", "a"},
        {"${EMPTY:?why}"},
        {"${SET/a/b}"},
        {"${SET"},
        {"${}"},
    };
    json_auto_t *known = parsed("{`SET`: `a`, `EMPTY`: ``}");
    const Interpolation with = {&(Project){}, known};
    FOR_EACH(each, cases) {
        _buf_ Buf out = {};
        assert_int_equal(interpolate(&with, str_from((*each)[0]), &out, NULL), (*each)[1] ? 0 : -EINVAL);
        if ((*each)[1])
            assert_string_equal(buf_cstr(&out), (*each)[1]);
    }
}

TEST(an_env_files_values_come_out_as_they_went_in) {
    FOR_EACH_CASE(1000) {
        _buf_ Buf value = {}, file = {};
        json_auto_t *env = json_object();
        any_text(&value, 1, 12, "an #=$\"'\\{}\n");
        buf_append(&file, STR("# a comment\n\nexport FIRST = one # two\n  QUOTED=\""));
        for (const char *c = buf_cstr(&value); *c; c++)
            buf_printf(&file, "%s%c", strchr("\"\\$", *c) ? "\\" : "", *c);
        buf_append(&file, STR("\" # three\nLITERAL='$FIRST'\nLAST=${FIRST}#4"));
        assert_ok(env_file_parse(&(Interpolation){&(Project){}}, buf_str(&file), false, env, NULL));
        assert_string_equal(json_text(env, "QUOTED"), buf_cstr(&value));
        json_object_del(env, "QUOTED");
        assert_json(env, "{`FIRST`: `one`, `LITERAL`: `$FIRST`, `LAST`: `one#4`}");
    }
}

TEST(a_damaged_compose_file_is_refused_or_holds_only_text) {
    FOR_EACH_CASE(1000) {
        _buf_ Buf text = {};
        json_auto_t *document = NULL;
        buf_append(&text, STR("x: &x {v: 3.10}\nservices:\n  a:\n    <<: [*x]\n    b: !reset []\n"));
        mutate(&text);
        if (compose_parse(buf_str(&text), &document, NULL) == 0)
            assert_false(json_is_number(
                json_object_get(json_object_get(json_object_get(document, "services"), "a"), "v")));
    }
}

FIBER_TEST(a_quoted_word_reaches_the_shell_unchanged) {
    _buf_ Buf script = {}, expected = {}, output = {};
    buf_append(&script, STR("printf '%s|'"));
    FOR_EACH_CASE(300) {
        _buf_ Buf word = {};
        any_text(&word, 0, 8, "a '\"\\$`\n*;");
        shell_quote(&script, buf_str(&word));
        buf_printf(&expected, "%s|", buf_cstr(&word));
    }
    assert_ok(subprocess_run(
        &(Subprocess){ARGV("sh", "-c", buf_cstr(&script)), .output = &output, .timeout = MINUTE}, NULL));
    assert_string_equal(buf_cstr(&output), buf_cstr(&expected));
}

static int find_template(const char *name, json_t **ret, Error *err) {
    if (!streq(name, "base"))
        return -ENOENT;
    *ret = parsed("{`user`: `user`, `env`: {`PATH`: `/bin`}}");
    return 0;
}

static int refuse_to_connect(const WebUrl *url, bool with_tls, Conn *ret, Error *err) {
    return fail(err, -ENETUNREACH, "it would ask %s for %.*s", url->host.name, STR_ARG(url->rest));
}

static int leave_out_private(void *context, TarEntry *entry, Error *err) {
    return strstr(entry->path, "/private") ? TAR_LEAVE_OUT : TAR_PASS;
}

typedef struct {
    json_t *definition;
    Buf warnings, steps; /* a line for each */
    Error err;
} Result;

static void result_free(Result *result) {
    json_decref(result->definition);
    buf_free(&result->warnings);
    buf_free(&result->steps);
}
#define _result_ _cleanup_(result_free)

/* Of the project in the folder "app", with this devcontainer.json, and the build argument GIVEN. */
static int compile(const char *config, Result *result) {
    _cleanup_(build_inputs_free) BuildInputs inputs = {};
    _cleanup_(devcontainer_free) DevContainer container = {};
    json_auto_t *warnings = json_array(), *arguments = parsed("{`GIVEN`: `given`}");
    const RegistryAccess access = {.connect = refuse_to_connect, .reads_disk = true};
    const CompileOptions options = {&inputs, &access, arguments, .find_template = find_template,
                                    .warnings = warnings};
    result_free(result);
    *result = (Result){json_object()};
    put("app/.devcontainer/devcontainer.json", config);
    TRY(devcontainer_compile(&container,
                             &(DevContainerOptions){"app", .filter = &(TarFilter){leave_out_private}},
                             &options, result->definition, &result->err));

    const json_t *stages = json_object_get(result->definition, "stages");
    const json_t *steps = json_object_get(json_array_get(stages, json_array_size(stages) - 1), "steps");
    for (size_t i = 0; i < json_array_size(steps); i++)
        buf_printf(&result->steps, "%s\n", json_text(json_array_get(steps, i), "text"));
    for (size_t i = 0; i < json_array_size(warnings); i++)
        buf_printf(&result->warnings, "%s\n", json_string_value(json_array_get(warnings, i)));
    return 0;
}

static void enter_project(void) {
    enter_scratch_folder();
    put("app/.devcontainer/Dockerfile", "FROM base\nARG VERSION=old\nENV VERSION=$VERSION\n");
}

#define BUILD "`build`: {`dockerfile`: `Dockerfile`}"
#define assert_has(buf, text) assert_non_null(strstr(buf_cstr(&(buf)), (text)))

TEST(variables_and_users_are_merged_in_the_specifications_order) {
    _result_ Result result = {};
    enter_project();
    put("app/.devcontainer/tool/devcontainer-feature.json",
        "{`containerEnv`: {`PATH`: `/tool:${PATH}`, `A`: `feature`}}");
    put("app/shared.env", "RAW='as it is'\n");
    setenv("HOSTS_OWN", "secret", true);
    assert_ok(
        compile("{`build`: {`dockerfile`: `Dockerfile`, `args`: {`VERSION`: `${localEnv:HOSTS_OWN}`}}, "
                "`features`: {`./tool`: {}},"
                " `workspaceMount`: `source=${localWorkspaceFolder},target=/src,type=bind`, "
                "`workspaceFolder`: `/src/web`,"
                " `containerEnv`: {`A`: `config`, `B`: `config`, `GONE`: 1, `TOKEN`: `${localEnv:HOSTS_OWN}`,"
                "   `C`: `${localEnv:GIVEN:x} ${localEnv:HOSTS_OWN:a:b} ${HOME}`},"
                " `runArgs`: [`-e`, `B=run`, `--env=GIVEN`, `-eHOSTS_OWN`, `--env-file`, `shared.env`, `-u`, "
                "`7`, `--gpus`, `all`],"
                " `remoteEnv`: {`PATH`: `${containerEnv:PATH}:/more`, `GONE`: null,"
                "   `D`: `${localWorkspaceFolder} ${localWorkspaceFolderBasename} "
                "${containerWorkspaceFolderBasename}`},"
                " `hostRequirements`: {`cpus`: 2, `memory`: `4gb`, `storage`: `1gb`}}",
                &result));
    unsetenv("HOSTS_OWN");
    json_object_del(result.definition, "stages");
    assert_json(result.definition,
                "{`user`: `7`, `workdir`: `/src/web`, `cpus`: 2, `memory`: 4294967296, `env`: {`PATH`: "
                "`/tool:/bin:/more`,"
                " `VERSION`: `old`, `A`: `config`, `B`: `run`, `C`: `given a:b ${HOME}`, `D`: `/src app web`,"
                " `GIVEN`: `given`, `RAW`: `'as it is'`}}");
    assert_has(result.steps, "copy the checkout to /src\n");
    assert_has(result.warnings, "HOSTS_OWN is not read");
    assert_has(result.warnings, "for Docker: --gpus all\n");
}

TEST(a_dev_container_with_no_image_starts_from_base) {
    _result_ Result result = {};
    enter_project();
    assert_ok(compile("{`postCreateCommand`: `make`}", &result));
    assert_string_equal(
        json_text(json_array_get(json_object_get(result.definition, "stages"), 0), "template"), "base");
    assert_has(result.steps, "postCreateCommand\n");
    assert_has(result.warnings, "names no image");
}

static void assert_order(const char *config, const char *expected) {
    _result_ Result result = {};
    _buf_ Buf order = {};
    assert_ok(compile(config, &result));
    for (Str steps = buf_str(&result.steps), line; str_next(&steps, '\n', &line);)
        if (str_strip_prefix(&line, STR("install the feature ./")))
            buf_append(&order, line);
    assert_string_equal(buf_cstr(&order), expected);
}

TEST(features_are_installed_in_the_specifications_order) {
    _result_ Result result = {};
    enter_project();
    put("app/.devcontainer/a/devcontainer-feature.json",
        "{`id`: `a`, `installsAfter`: [`./c`, `example.com/absent`]}");
    put("app/.devcontainer/b/devcontainer-feature.json",
        "{`id`: `b`, `dependsOn`: {`./d`: {`version`: `1`}}}");
    put("app/.devcontainer/c/devcontainer-feature.json", "{`id`: `c`}");
    put("app/.devcontainer/d/devcontainer-feature.json",
        "{`id`: `d`, `options`: {`version`: {`default`: `1`}}}");
    assert_order("{" BUILD ", `features`: {`./d`: {}, `./a`: true, `./c`: false}}", "ad");
    assert_order("{" BUILD ", `features`: {`./a`: {}, `./b`: {}, `./c`: {}}}", "cdab");
    assert_order("{" BUILD ", `features`: {`./b`: {}, `./d`: {}}}", "db");
    assert_order("{" BUILD ", `features`: {`./b`: {}, `./d`: `2`}}", "ddb");
    assert_order(
        "{" BUILD
        ", `features`: {`./a`: {}, `./b`: {}, `./c`: {}}, `overrideFeatureInstallOrder`: [`./d`, `./b`]}",
        "dbca");
    assert_order("{" BUILD
                 ", `features`: {`./a`: {}, `./c`: {}}, `overrideFeatureInstallOrder`: [`./a`, `./c`]}",
                 "ca");

    put("app/.devcontainer/d/devcontainer-feature.json", "{`dependsOn`: {`./b`: {}}}");
    assert_fails(compile("{" BUILD ", `features`: {`./b`: {}}}", &result), -ELOOP);
    assert_mentions(result.err, "./b ./d");
}

TEST(a_features_old_name_leads_to_its_present_one) {
    static const char *const cases[][2] = {
        {"golang", "ghcr.io for /v2/devcontainers/features/go/manifests/1"},
        {"maven", "ghcr.io for /v2/devcontainers/features/java/manifests/1"},
        {"ghcr.io/devcontainers-contrib/features/Tool",
         "/v2/devcontainers-extra/features/tool/manifests/latest"},
        {"owner/repository/tool@v1", "deprecated"},
        {"http://ghcr.io/owner/features/tool", "only over TLS"},
    };
    _result_ Result result = {};
    enter_project();
    FOR_EACH(each, cases) {
        _free_ char *config = xasprintf("{" BUILD ", `features`: {`%s`: `latest`}}", (*each)[0]);
        assert_true(compile(config, &result) < 0);
        assert_mentions(result.err, (*each)[1]);
    }
}

TEST(a_compose_service_is_merged_from_its_files) {
    _result_ Result result = {};
    enter_project();
    put("app/common/base.yml",
        "services:\n  shared:\n    env_file: [base.env, ../private.env]\n    user: '5'\n");
    put("app/common/base.env", "FROM_FILE=base\nhttp_proxy=file\n");
    put("app/private.env", "PASSWORD=secret\n");
    put("app/.env", "SHARED=dot\n");
    put("app/compose.yml", "x-env: &env {http_proxy: lower, HTTP_PROXY: upper}\n"
                           "services:\n"
                           "  db: {image: '${UNUSED:?}'}\n"
                           "  web:\n"
                           "    extends: {file: common/base.yml, service: shared}\n"
                           "    build: {context: .devcontainer, args: {VERSION: 3.10}}\n"
                           "    environment: {<<: *env, A: $SHARED, TOKEN: $TOKEN, GIVEN: }\n"
                           "    volumes: ['.:/old']\n");
    put("app/.devcontainer/more.yml",
        "services:\n"
        "  web:\n"
        "    environment: [B=more]\n"
        "    command: sleep infinity\n"
        "    volumes: !override ['..:/code:cached', 'cache:/cache', '~/.ssh:/ssh',\n"
        "                        {type: bind, source: ./common, target: /common}]\n");
    assert_ok(compile("{`dockerComposeFile`: [`../compose.yml`, `more.yml`], `service`: `web`, "
                      "`workspaceFolder`: `/code/app`}",
                      &result));
    json_object_del(result.definition, "stages");
    assert_json(result.definition,
                "{`user`: `5`, `workdir`: `/code/app`, `env`: {`PATH`: `/bin`, `VERSION`: `3.10`, "
                "`FROM_FILE`: `base`,"
                " `http_proxy`: `lower`, `HTTP_PROXY`: `upper`, `A`: `dot`, `B`: `more`, `GIVEN`: `given`}}");
    assert_string_equal(
        buf_cstr(&result.steps),
        "copy the checkout to /code/app\ncopy common to /common\nprepare the dev container\n");
    assert_has(result.warnings, "private.env, as git ignores it");
    assert_has(result.warnings, "other Compose services: db;");
    assert_has(result.warnings, "/ssh, as its source is on the host");
    assert_null(strstr(buf_cstr(&result.warnings), "command"));
}

TEST(a_dev_container_reads_nothing_outside_its_checkout) {
    static const char *const refused[] = {
        "{`build`: {`dockerfile`: `../../outside/Dockerfile`}}",
        "{`build`: {`dockerfile`: `../link/Dockerfile`, `context`: `.`}}",
        "{`build`: {`dockerfile`: `Dockerfile`, `context`: `../..`}}",
        "{`build`: {`dockerfile`: `Dockerfile`, `context`: `../link`}}",
        "{`build`: {`dockerfile`: `Dockerfile`, `context`: `../ignoring`}}",
        "{`dockerComposeFile`: `../link/compose.yml`, `service`: `a`}",
        "{`dockerComposeFile`: `extends.yml`, `service`: `a`}",
        "{" BUILD ", `features`: {`../link`: {}}}",
        "{" BUILD ", `features`: {`../../outside`: {}}}",
    };
    _result_ Result result = {};
    enter_project();
    put("outside/Dockerfile", "FROM base\n");
    put("outside/compose.yml", "services: {a: {build: .}}\n");
    put("outside/devcontainer-feature.json", "{}");
    put("outside/values", "LEAKED=1\n");
    put("app/.devcontainer/extends.yml",
        "services: {a: {extends: {file: ../link/compose.yml, service: a}}}\n");
    put("app/.devcontainer/OnDisk", "FROM oci:outside\n");
    put("app/private/key", "");
    put("app/ignoring/file", "");
    assert_ok(symlink("../outside", "app/link"));
    assert_ok(symlink("../../outside/values", "app/ignoring/.dockerignore"));
    FOR_EACH(config, refused)
        assert_fails(compile(*config, &result), -EXDEV);
    assert_fails(compile("{`image`: `oci:outside`}", &result), -EACCES);
    assert_fails(compile("{`build`: {`dockerfile`: `OnDisk`}}", &result), -EACCES);

    assert_ok(compile(
        "{" BUILD
        ", `runArgs`: [`--env-file=link/values`, `-v`, `/:/a`], `initializeCommand`: `true`, `mounts`: ["
        "`type=bind,src=${localWorkspaceFolder}/link,dst=/b`, `type=bind,src=${localEnv:HOME},dst=/c`,"
        "{`type`: `bind`, `source`: `${localWorkspaceFolder}/private/key`, `target`: `/d`}]}",
        &result));
    assert_null(json_object_get(json_object_get(result.definition, "env"), "LEAKED"));
    assert_string_equal(buf_cstr(&result.steps),
                        "copy the checkout to /workspaces/app\nprepare the dev container\n");
    assert_has(result.warnings, "/d, as git ignores its source");
    assert_has(result.warnings, "\"initializeCommand\", as it would run on the host");
}

TEST(a_wrong_dev_container_gets_its_cause_and_its_cure) {
    static const char *const cases[][2] = {
        {"{`image`: `${localEnv:IMAGE}`}", "names no image"},
        {"{`image`: `http://example.com/app`}", "only over TLS"},
        {"[]", "not a JSON object"},
        {"{\n`image`: x}", ".devcontainer/devcontainer.json: invalid JSON at line 2"},
        {"{" BUILD ", `postCreateCommand`: [1]}", "\"postCreateCommand\" has the wrong type"},
        {"{" BUILD ", `mounts`: [`/cache`]}", "has no target"},
        {"{`build`: {`dockerfile`: `Absent`}}", "cannot find .devcontainer/Absent"},
        {"{`dockerComposeFile`: `c.yml`, `service`: `b`}", "no service \"b\""},
        {"{`dockerComposeFile`: `c.yml`, `service`: `a`}", "no cycle"},
    };
    _result_ Result result = {};
    enter_project();
    put("app/.devcontainer/c.yml", "services: {a: {extends: a}}\n");
    FOR_EACH(each, cases) {
        assert_true(compile((*each)[0], &result) < 0);
        assert_mentions(result.err, (*each)[1]);
    }
}
