#include "launcher/aws_settings.h"

#include <unistd.h>

#include <pwd.h>
#include <strings.h>

#include "base/alloc.h"
#include "base/text.h"
#include "config/aws_file.h"
#include "protocol/mover.h"

#define CONTAINER_HOST "http://169.254.170.2"
#define METADATA_HOST "http://169.254.169.254"

enum {
    MAX_SHARED_FILE = 4 * MIB,
    MAX_TOKEN = 64 * KIB,
};

/* The profile in use, from both files. */
typedef struct {
    const char *name;
    char *credentials_path;
    json_t *settings;
    json_t *services; /* the section that its key `services` names */
} Profile;

static void profile_free(Profile *profile) {
    free(profile->credentials_path);
    json_decref(profile->settings);
    json_decref(profile->services);
}

/* The caller frees the result. */
static char *expand_path(const char *path) {
    if (strncmp(path, "~/", 2) != 0)
        return xstrdup(path);
    const char *home = getenv_nonempty("HOME");
    const struct passwd *root = home ? NULL : getpwuid(0);
    return xasprintf("%s%s", home ?: root ? root->pw_dir : "/root", path + 1);
}

/* The server has left the folder in which it was started. */
static int read_text(const char *path, size_t limit, Buf *out, Error *err) {
    if (*path != '/')
        return fail(err, -EINVAL, "cannot read %s: it is a relative path; give the full path", path);
    int r = text_read_file(path, limit, out, err);
    return r < 0 ? fail_context(err, r, "cannot read %s", path) : 0;
}

static int read_shared_file(const char *path, Buf *out, Error *err) {
    int r = read_text(path, MAX_SHARED_FILE, out, err);
    return r == -ENOENT || r == -ENOTDIR ? 0 : r;
}

static const char *setting(const json_t *settings, const char *key) {
    return json_string_value(json_object_get(settings, key));
}

static int read_config_file(Profile *profile, Str text, Error *err) {
    int found = TRY(aws_file_read_section(text, "profile", profile->name, profile->settings, err));
    if (streq(profile->name, "default"))
        found |= TRY(aws_file_read_section(text, "", "default", profile->settings, err));
    const char *services = setting(profile->settings, "services");
    if (services)
        TRY(aws_file_read_section(text, "services", services, profile->services, err));
    return found;
}

static int profile_load(Profile *profile, Error *err) {
    _free_ char *config_path = expand_path(getenv_nonempty("AWS_CONFIG_FILE") ?: "~/.aws/config");
    *profile = (Profile){
        .name = getenv_nonempty("AWS_PROFILE") ?: getenv_nonempty("AWS_DEFAULT_PROFILE") ?: "default",
        .credentials_path =
            expand_path(getenv_nonempty("AWS_SHARED_CREDENTIALS_FILE") ?: "~/.aws/credentials"),
        .settings = json_object(),
        .services = json_object(),
    };
    _buf_ Buf config = {}, credentials = {};
    TRY(read_shared_file(config_path, &config, err));
    TRY(read_shared_file(profile->credentials_path, &credentials, err));

    int in_config = read_config_file(profile, buf_str(&config), err);
    if (in_config < 0)
        return fail_context(err, in_config, "%s", config_path);
    int in_credentials =
        aws_file_read_section(buf_str(&credentials), "", profile->name, profile->settings, err);
    if (in_credentials < 0)
        return fail_context(err, in_credentials, "%s", profile->credentials_path);
    if (!in_config && !in_credentials && !streq(profile->name, "default"))
        return fail(err, -EINVAL, "the profile \"%s\" is in neither %s nor %s; correct AWS_PROFILE",
                    profile->name, profile->credentials_path, config_path);
    return 0;
}

static const char *variable_or_setting(const char *variable, const Profile *profile, const char *key) {
    return getenv_nonempty(variable) ?: setting(profile->settings, key);
}

static const char *endpoint_of(const Profile *profile, const char *variable, const char *key) {
    return getenv_nonempty(variable)
               ?: getenv_nonempty("AWS_ENDPOINT_URL")
                  ?: setting(profile->services, key) ?: setting(profile->settings, "endpoint_url");
}

static json_t *text_or_null(const char *text) {
    return text ? json_lossy(str_from(text)) : NULL;
}

static json_t *either_variable(const char *first, const char *second) {
    return text_or_null(getenv_nonempty(first) ?: getenv_nonempty(second));
}

int aws_settings_find(const StoreConfig *store, json_t **ret, Error *err) {
    _cleanup_(profile_free) Profile profile = {};
    TRY(profile_load(&profile, err));
    const char *endpoint = store->endpoint ?: endpoint_of(&profile, "AWS_ENDPOINT_URL_S3", "s3.endpoint_url"),
               *sts = endpoint_of(&profile, "AWS_ENDPOINT_URL_STS", "sts.endpoint_url"),
               *style = store->addressing_style ?: setting(profile.settings, "s3.addressing_style"),
               *bundle = variable_or_setting("AWS_CA_BUNDLE", &profile, "ca_bundle"),
               *region = store->region ?: getenv_nonempty("AWS_REGION");
    region = region ?: variable_or_setting("AWS_DEFAULT_REGION", &profile, "region");
    if ((endpoint && s3_endpoint_check(str_from(endpoint), err) < 0) ||
        (sts && s3_endpoint_check(str_from(sts), err) < 0))
        return fail_context(err, -EINVAL, "AWS_ENDPOINT_URL, or the profile's endpoint_url");
    if (region && s3_region_check(str_from(region), err) < 0)
        return fail_context(err, -EINVAL, "AWS_REGION, or the profile's region");

    _free_ char *bundle_path = bundle ? expand_path(bundle) : NULL;
    if (bundle_path && *bundle_path != '/')
        return fail(err, -EINVAL, "AWS_CA_BUNDLE is a relative path; give the full path");
    *ret = json_pack(
        "{so*, so*, ss*, so*, so*, so*, so*, so*}", "endpoint", text_or_null(endpoint), "sts_endpoint",
        text_or_null(sts), "region", region, "addressing_style", text_or_null(style), "ca_bundle",
        text_or_null(bundle_path), "http_proxy", either_variable("http_proxy", "HTTP_PROXY"), "https_proxy",
        either_variable("https_proxy", "HTTPS_PROXY"), "no_proxy", either_variable("no_proxy", "NO_PROXY"));
    return 0;
}

char *aws_endpoint_find(const StoreConfig *store) {
    json_auto_t *settings = NULL;
    if (store->bucket && !store->endpoint)
        aws_settings_find(store, &settings, NULL);
    const char *endpoint = store->endpoint ?: setting(settings, "endpoint");
    return endpoint ? xstrdup(endpoint) : NULL;
}

/* Each of these returns 1 if its source is set up, and 0 to go on to the next. */

static json_t *trimmed(const char *text) {
    Str value = str_from(text);
    while (str_strip_suffix(&value, STR("\n")) || str_strip_suffix(&value, STR("\r")))
        continue;
    return json_lossy(str_trim(value));
}

static int take_keys(const char *name, const char *id, const char *secret, const char *token, json_t **ret,
                     Error *err) {
    if (!id && !secret)
        return 0;
    if (!id || !secret)
        return fail(err, -EINVAL, "the %s is missing from %s; add it",
                    id ? "secret access key" : "access key id", name);
    *ret = json_pack("{ss, so, so, so, so}", "kind", "keys", "name", text_or_null(name), "id", trimmed(id),
                     "secret", trimmed(secret), "token", trimmed(token));
    return 1;
}

static int from_variables(const Profile *profile, json_t **ret, Error *err) {
    return take_keys("the server's variables", getenv_nonempty("AWS_ACCESS_KEY_ID"),
                     getenv_nonempty("AWS_SECRET_ACCESS_KEY"), getenv_nonempty("AWS_SESSION_TOKEN"), ret,
                     err);
}

/* Going on to the next source would act under another identity than the one that the profile asks for. */
static int from_profile(const Profile *profile, json_t **ret, Error *err) {
    static const char *const unsupported[] = {"source_profile", "credential_source", "credential_process",
                                              "sso_session",    "sso_start_url",     "login_session"};
    const json_t *settings = profile->settings;
    const char *id = setting(settings, "aws_access_key_id");
    FOR_EACH(key, unsupported)
        if (setting(settings, *key) && (!id || setting(settings, "role_arn")))
            return fail(err, -EINVAL,
                        "the profile \"%s\" uses %s, which Airlock does not support; give it keys, or "
                        "name another profile in AWS_PROFILE",
                        profile->name, *key);
    _free_ char *name = xasprintf("the profile \"%s\"", profile->name);
    return take_keys(name, id, setting(settings, "aws_secret_access_key"),
                     setting(settings, "aws_session_token"), ret, err);
}

static int read_token(const char *file, Buf *out, Error *err) {
    _free_ char *path = expand_path(file);
    return read_text(path, MAX_TOKEN, out, err);
}

static int from_web_identity(const Profile *profile, json_t **ret, Error *err) {
    const char *file = variable_or_setting("AWS_WEB_IDENTITY_TOKEN_FILE", profile, "web_identity_token_file"),
               *role = variable_or_setting("AWS_ROLE_ARN", profile, "role_arn"),
               *session = variable_or_setting("AWS_ROLE_SESSION_NAME", profile, "role_session_name");
    if (!file)
        return 0;
    if (!role)
        return fail(err, -EINVAL, "a web-identity token file is named without a role; set AWS_ROLE_ARN");
    _buf_ Buf token = {};
    TRY(read_token(file, &token, err));
    *ret =
        json_pack("{ss, ss, so, so, so}", "kind", "web_identity", "name", "the web identity", "token",
                  trimmed(buf_cstr(&token)), "role", trimmed(role), "session", trimmed(session ?: "airlock"));
    return 1;
}

static int from_container(const Profile *profile, json_t **ret, Error *err) {
    const char *relative = getenv_nonempty("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"),
               *full = getenv_nonempty("AWS_CONTAINER_CREDENTIALS_FULL_URI"),
               *file = getenv_nonempty("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
    if (!relative && !full)
        return 0;
    _buf_ Buf token = {};
    if (file)
        TRY(read_token(file, &token, err));
    _free_ char *url = relative ? xasprintf(CONTAINER_HOST "%s", relative) : xstrdup(full);
    *ret = json_pack("{ss, ss, so, so}", "kind", "container", "name", "the container's role", "url",
                     trimmed(url), "token",
                     trimmed(file ? buf_cstr(&token) : getenv("AWS_CONTAINER_AUTHORIZATION_TOKEN")));
    return 1;
}

static int from_instance(const Profile *profile, json_t **ret, Error *err) {
    if (strcasecmp(getenv("AWS_EC2_METADATA_DISABLED") ?: "", "true") == 0)
        return 0;
    const char *url =
        variable_or_setting("AWS_EC2_METADATA_SERVICE_ENDPOINT", profile, "ec2_metadata_service_endpoint");
    *ret = json_pack("{ss, ss, so, so}", "kind", "instance", "name", "the instance's role", "url",
                     trimmed(url ?: METADATA_HOST), "file", text_or_null(profile->credentials_path));
    return 1;
}

int aws_source_find(json_t **ret, Error *err) {
    static int (*const sources[])(const Profile *, json_t **, Error *) = {
        from_variables, from_profile, from_web_identity, from_container, from_instance};
    _cleanup_(profile_free) Profile profile = {};
    TRY(profile_load(&profile, err));
    FOR_EACH(source, sources)
        if (TRY((*source)(&profile, ret, err)))
            return 0;
    return fail(err, -ENOKEY, NO_CREDENTIALS, profile.credentials_path);
}

void aws_variables_erase(void) {
    char **kept = environ;
    for (char **entry = environ; *entry; entry++) {
        if (strncmp(*entry, "AWS_", strlen("AWS_")) == 0)
            explicit_bzero(*entry, strlen(*entry));
        else
            *kept++ = *entry;
    }
    *kept = NULL;
}
