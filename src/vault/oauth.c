#include "vault/oauth.h"

#include "crypto/primitives.h"
#include "http/url.h"
#include "secret/secret.h"

#define UNSTATED_LIFE (10 * MINUTE)
#define MAX_LIFE (30 * DAY)

enum {
    MAX_SETTING = 4 * KIB,
    MAX_RESOURCES = 16,
};

int oauth_from_request(json_t *oauth, Secret *secret, Error *err) {
    const char *url, *client, *scope = NULL, *audience = NULL;
    const char *password = NULL, *refresh = NULL, *client_auth = "basic";
    json_t *resource = NULL;
    _strv_ Strv resources = {};
    TRY(json_extract(oauth, err, "{ss, ss, s?s, s?s, s?o, s?s, s?s, s?s !}", "url", &url, "client_id",
                     &client, "scope", &scope, "audience", &audience, "resource", &resource, "client_secret",
                     &password, "refresh_token", &refresh, "client_auth", &client_auth));

    /* RFC 8707 §2 wants URIs, but Microsoft's endpoints take an application's id too. */
    TRY(json_to_strv(resource, "resource", MAX_RESOURCES, &resources, err));
    size_t size = strlen(url) + strlen(client) + strlen(scope ?: "") + strlen(audience ?: "");
    FOR_EACH_OF(each, resources.items, resources.count)
        size += strlen(*each);
    if (size > MAX_SETTING)
        return fail(err, -EINVAL,
                    "the URL, the client's id, the scope, the audience and the resources exceed %d bytes; "
                    "check what was passed",
                    MAX_SETTING);
    if (TRY(url_parse_web(str_from(url), &(WebUrl){}, err)) == 0)
        return fail(err, -EINVAL, "a token endpoint needs TLS; give a URL that begins with https://");
    if (!streq(client_auth, "basic") && !streq(client_auth, "body"))
        return fail(err, -EINVAL, "that is not a client authentication method; give basic or body");
    if (password || !refresh)
        TRY(secret_value_check(str_from(password), err));
    if (refresh)
        TRY(secret_value_check(str_from(refresh), err));

    json_auto_t *private = json_pack("{ss*, ss*}", "client_secret", password, "refresh_token", refresh);
    json_append(&secret->private, private);
    return json_object_set_new(secret->public, "oauth",
                               json_pack("{ss, ss, ss*, ss*, sO*, ss}", "url", url, "client_id", client,
                                         "scope", scope, "audience", audience, "resource",
                                         resources.count ? resource : NULL, "client_auth", client_auth));
}

static void put_parameter(Buf *body, const char *name, const char *value) {
    if (!*value)
        return;
    buf_printf(body, "%s%s=", buf_len(body) ? "&" : "", name);
    url_encode(body, str_from(value));
}

json_t *oauth_request(const Secret *secret) {
    const json_t *oauth = json_object_get(secret->public, "oauth");
    json_auto_t *private = NULL;
    _buf_ Buf body = {}, pair = {}, authorization = {};
    json_parse_object(buf_str(&secret->private), &private, NULL);
    const char *client = json_text(oauth, "client_id"), *password = json_text(private, "client_secret"),
               *refresh = json_text(private, "refresh_token");
    put_parameter(&body, "grant_type", *refresh ? "refresh_token" : "client_credentials");
    put_parameter(&body, "refresh_token", refresh);
    put_parameter(&body, "scope", json_text(oauth, "scope"));
    put_parameter(&body, "audience", json_text(oauth, "audience"));
    const json_t *resources = json_object_get(oauth, "resource");
    for (size_t i = 0; i < json_array_size(resources); i++)
        put_parameter(&body, "resource", json_string_value(json_array_get(resources, i)));

    if (*password && streq(json_text(oauth, "client_auth"), "basic")) { /* §2.3.1 */
        url_encode(&pair, str_from(client));
        buf_append(&pair, STR(":"));
        url_encode(&pair, str_from(password));
        buf_append(&authorization, STR("Basic "));
        base64_encode(&authorization, buf_str(&pair));
    } else {
        put_parameter(&body, "client_id", client);
        put_parameter(&body, "client_secret", password);
    }
    return json_pack("{ss, ss, ss}", "url", json_text(oauth, "url"), "authorization",
                     buf_cstr(&authorization), "body", buf_cstr(&body));
}

/* §5.2, and RFC 8707 §2. Only a known error code is reported, as the rest of the response may quote the
 * client's secret. */
static int explain(unsigned status, const json_t *answer, Error *err) {
    static const char *const codes[] = {"invalid_request",     "invalid_client",         "invalid_grant",
                                        "unauthorized_client", "unsupported_grant_type", "invalid_scope",
                                        "invalid_target"};
    FOR_EACH(code, codes)
        if (streq(json_text(answer, "error"), *code))
            return fail(err, -EIO, "its token endpoint answered %u, %s; store the secret again", status,
                        *code);
    return fail(err, -EIO,
                "its token endpoint answered %u, with no usable token; check the secret's token URL", status);
}

static bool take_refresh_token(const json_t *answer, Secret *secret) {
    json_auto_t *private = NULL;
    json_t *token = json_object_get(answer, "refresh_token");
    if (secret_value_check(str_from(json_string_value(token)), NULL) < 0 ||
        json_parse_object(buf_str(&secret->private), &private, NULL) < 0 ||
        !json_object_get(private, "refresh_token") ||
        json_equal(token, json_object_get(private, "refresh_token")))
        return false;
    json_object_set(private, "refresh_token", token);
    buf_clear(&secret->private);
    json_append(&secret->private, private);
    return true;
}

int oauth_read_response(unsigned status, Str body, Secret *secret, OAuthToken *ret, Error *err) {
    json_auto_t *answer = NULL;
    json_parse_object(body, &answer, NULL);
    Str token = str_from(json_text(answer, "access_token"));
    ret->is_rotated = status / 100 == 2 && take_refresh_token(answer, secret);
    if (status / 100 != 2 || secret_value_check(token, NULL) < 0)
        return explain(status, answer, err);

    /* Some endpoints send the number as text. */
    const json_t *stated = json_object_get(answer, "expires_in");
    double seconds =
        json_is_string(stated) ? strtod(json_string_value(stated), NULL) : json_number_value(stated);
    ret->life = seconds > 0 ? (usec_t)MIN(seconds * SEC, (double)MAX_LIFE) : UNSTATED_LIFE;
    buf_append(&ret->token, token);
    return 0;
}
