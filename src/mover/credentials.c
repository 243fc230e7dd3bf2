#include "mover/credentials.h"

#include "base/alloc.h"
#include "base/log.h"
#include "base/memfd.h"
#include "http/url.h"
#include "mover/launcher_call.h"
#include "mover/replies.h"
#include "mover/round_trip.h"
#include "protocol/mover.h"

#define EXPIRY_MARGIN (5 * MINUTE) /* an instance's next keys are ready by then */
#define MIN_REFRESH (1 * SEC)
#define MAX_REFRESH (1 * HOUR)
#define FILE_REFRESH (1 * MINUTE)
#define REFRESH_RETRY (10 * SEC)
#define LOCAL_PATIENCE (2 * SEC) /* off a cloud, nothing answers at the metadata address */
#define ROLES_PATH "/latest/meta-data/iam/security-credentials/"

static struct {
    Lock refreshing;
    json_t *current;
    usec_t refresh_time;
    bool is_refused;
    usec_t clock_offset; /* wraps around if the store is behind */
    unsigned failures;
    int last_result;
    Error last_error;
} state;

usec_t store_clock(void) {
    return clock_wall() + state.clock_offset;
}

void store_clock_set(usec_t wall) {
    state.clock_offset = wall - clock_wall();
}

char *aws_host(const char *service, const char *region) {
    return xasprintf("%s.%s.amazonaws.com%s", service, region, strncmp(region, "cn-", 3) == 0 ? ".cn" : "");
}

const char *aws_region(const json_t *settings) {
    return json_string_value(json_object_get(settings, "region")) ?: "us-east-1";
}

/* Succeeds only with a 200. A refusal's text may quote a token, so only its code is shown. */
static int ask(RoundTrip *trip, const char *cure, Error *err) {
    TRY(round_trip_run(trip, err));
    unsigned status = trip->response.status;
    ReplyWord code = xml_word(buf_str(&trip->text), "Code");
    if (status == 200)
        return 0;
    const char *space = *code.text ? " " : "";
    if (status_is_transient(status) || streq(code.text, "IDPCommunicationError") ||
        streq(code.text, "Throttling"))
        return fail(err, -EAGAIN, "%.*s answered %u%s%s", STR_ARG(trip->url.authority), status, space,
                    code.text);
    return fail(err, -EACCES, "%.*s answered %u%s%s; %s", STR_ARG(trip->url.authority), status, space,
                code.text, cure);
}

static int ask_for_keys(RoundTrip *trip, int (*parse)(Str, json_t **), const char *cure, json_t **ret,
                        Error *err) {
    TRY(ask(trip, cure, err));
    if (parse(buf_str(&trip->text), ret) < 0)
        return fail(err, -EBADMSG, "the answer of %.*s holds no keys; %s", STR_ARG(trip->url.authority),
                    cure);
    return 0;
}

static int from_web_identity(const json_t *settings, const json_t *source, json_t **ret, Error *err) {
    static const char *const fields[][2] = {
        {"RoleArn", "role"}, {"RoleSessionName", "session"}, {"WebIdentityToken", "token"}};
    _buf_ Buf form = {};
    buf_append(&form, STR("Action=AssumeRoleWithWebIdentity&Version=2011-06-15"));
    FOR_EACH(field, fields) {
        buf_printf(&form, "&%s=", (*field)[0]);
        url_encode(&form, str_from(json_text(source, (*field)[1])));
    }
    _free_ char *host = aws_host("sts", aws_region(settings)), *usual = xasprintf("https://%s", host);
    _round_trip_ RoundTrip trip = {.body = buf_str(&form)};
    TRY(round_trip_begin(&trip, "POST", json_string_value(json_object_get(settings, "sts_endpoint")) ?: usual,
                         err));
    http_add_field(&trip.request, STR("Content-Type"), STR("application/x-www-form-urlencoded"));
    return ask_for_keys(&trip, keys_parse_xml, "check the token, AWS_ROLE_ARN and that role's trust policy",
                        ret, err);
}

/* As in AWS's tools, keys come unencrypted only from this host, or from the agents of ECS and EKS. */
static bool is_container_agent(const Host *host) {
    Address address;
    return streq(host->name, "localhost") || streq(host->name, "169.254.170.2") ||
           streq(host->name, "169.254.170.23") ||
           (host_is_address(host, &address) && listen_address_is_loopback(&(ListenAddress){address}));
}

static int from_container(const json_t *source, json_t **ret, Error *err) {
    _round_trip_ RoundTrip trip = {};
    Str token = str_from(json_text(source, "token"));
    TRY(round_trip_begin(&trip, "GET", json_text(source, "url"), err));
    if (!trip.is_tls && !is_container_agent(&trip.url.host))
        return fail(err, -EINVAL, "AWS_CONTAINER_CREDENTIALS_FULL_URI names another host; use https");
    if (str_has_control(token))
        return fail(err, -EINVAL, "its authorization token has several lines; correct it");
    if (token.len > 0)
        http_add_field(&trip.request, STR("Authorization"), token);
    return ask_for_keys(&trip, keys_parse_json, "check that the task or the pod has a role", ret, err);
}

static int begin_metadata(RoundTrip *trip, const json_t *source, const char *method, const char *path,
                          Error *err) {
    Str base = str_from(json_text(source, "url"));
    str_strip_suffix(&base, STR("/"));
    _free_ char *url = xasprintf("%.*s%s", (int)base.len, base.ptr, path);
    *trip = (RoundTrip){.avoids_proxy = true, .patience = LOCAL_PATIENCE};
    return round_trip_begin(trip, method, url, err);
}

/* IMDSv2. Fails with -ENOKEY if there is no such service, or the instance has no role. */
static int from_instance(const json_t *source, json_t **ret, Error *err) {
    static const char cure[] = "check the instance's role and its metadata options";
    _round_trip_ RoundTrip session = {}, roles = {}, keys = {};
    TRY(begin_metadata(&session, source, "PUT", "/latest/api/token", err));
    http_add_field(&session.request, STR("X-aws-ec2-metadata-token-ttl-seconds"), STR("60"));
    int r = ask(&session, cure, err);
    bool is_expected = state.current || status_is_transient(session.response.status);
    TRY(r < 0 && r != -ECANCELED && !is_expected ? -ENOKEY : r);
    Str token = buf_str(&session.text), role, rest;
    TRY(str_has_control(token) ? -ENOKEY : 0);

    TRY(begin_metadata(&roles, source, "GET", ROLES_PATH, err));
    http_add_field(&roles.request, STR("X-aws-ec2-metadata-token"), token);
    r = ask(&roles, cure, err);
    TRY(roles.response.status == 404 ? -ENOKEY : r);
    str_cut(buf_str(&roles.text), '\n', &role, &rest);
    TRY(str_is_word(role, "+=,.@_-") ? 0 : -ENOKEY);

    _free_ char *path = xasprintf(ROLES_PATH "%.*s", STR_ARG(role));
    TRY(begin_metadata(&keys, source, "GET", path, err));
    http_add_field(&keys.request, STR("X-aws-ec2-metadata-token"), token);
    return ask_for_keys(&keys, keys_parse_json, cure, ret, err);
}

static int fetch_keys(const json_t *settings, json_t *source, json_t **ret, Error *err) {
    const char *kind = json_text(source, "kind"), *name = json_text(source, "name");
    if (streq(kind, "keys")) {
        *ret = json_incref(source);
        return keys_are_usable(source)
                   ? 0
                   : fail(err, -EINVAL, "the keys in %s are malformed; correct them", name);
    }
    int r = streq(kind, "web_identity") ? from_web_identity(settings, source, ret, err)
            : streq(kind, "container")  ? from_container(source, ret, err)
                                        : from_instance(source, ret, err);
    if (r == -ENOKEY)
        return fail(err, r, NO_CREDENTIALS, json_text(source, "file"));
    return r < 0 ? fail_context(err, r, "cannot get the keys of %s", name) : 0;
}

static usec_t time_left(const json_t *keys) {
    usec_t expires = (usec_t)json_integer_value(json_object_get(keys, "expires")), now = store_clock();
    return expires ? expires - MIN(expires, now) : NEVER;
}

static usec_t time_to_refresh(const json_t *keys) {
    usec_t left = time_left(keys);
    if (left == NEVER)
        return FILE_REFRESH;
    usec_t wait = left > 2 * EXPIRY_MARGIN ? left - EXPIRY_MARGIN : left / 2;
    return MAX(MIN_REFRESH, MIN(wait, MAX_REFRESH));
}

static int refresh(const Config *config, Error *err) {
    _message_ Message reply = {};
    _cleanup_(mapping_free) Str roots = {};
    json_auto_t *keys = NULL;
    TRY(ask_launcher("settings", NULL, &reply, err));
    TRY(memfd_map(reply.fds[0], &roots));
    json_t *settings = json_object_get(reply.body, "settings"),
           *source = json_object_get(reply.body, "source");
    round_trips_configure(&config->egress, settings, roots);
    TRY(fetch_keys(settings, source, &keys, err));

    json_decref(state.current);
    state.current =
        json_pack("{sO, sO, ss}", "settings", settings, "keys", keys, "source", json_text(source, "name"));
    state.refresh_time = after(time_to_refresh(keys));
    state.is_refused = false;
    return 0;
}

static int refresh_or_keep(const Config *config, Error *err) {
    int r = refresh(config, err);
    if (r >= 0 || r == -ECANCELED)
        return r;
    if (state.current && !state.is_refused && time_left(json_object_get(state.current, "keys")) > 0) {
        log_line("keeping the store's present credentials: %s", error_message(r, err));
        state.refresh_time = after(REFRESH_RETRY);
        return 0;
    }
    state.failures++;
    state.last_result = r;
    state.last_error = *err;
    return r;
}

int credentials_get(const Config *config, json_t **ret, Error *err) {
    unsigned failures = state.failures;
    TRY(lock_acquire(&state.refreshing, NEVER));
    _locked_ Lock *held = &state.refreshing;
    if (!state.current || state.is_refused || clock_now() >= state.refresh_time) {
        /* Those who have waited for a failed attempt share its result, and do not repeat it in turn. */
        if (failures != state.failures)
            return fail(err, state.last_result, "%s", state.last_error.message);
        TRY(refresh_or_keep(config, err));
    }
    *ret = json_incref(state.current);
    return 0;
}

void credentials_expire(const json_t *credentials) {
    state.is_refused |= credentials == state.current;
}
