#include "secret/secret.h"

#include "base/alloc.h"
#include "http/form_field.h"
#include "policy/path.h"

const char *const protocol_names[] = {"http", "ssh", "postgres", "mysql"};

int secret_name_check(const char *name, Error *err) {
    if (!str_is_word(str_from(name), "_") || is_digit(name[0]) || strlen(name) > SECRET_MAX_NAME)
        return fail(
            err, -EINVAL,
            "\"%.200s\" cannot name a secret; use up to %d letters, digits and underscores, as for an "
            "environment variable",
            name, SECRET_MAX_NAME);
    return 0;
}

int secret_value_check(Str value, Error *err) {
    if (value.len == 0)
        return fail(err, -EINVAL, "the secret's value is empty; pass it on stdin");
    if (value.len > SECRET_MAX_VALUE)
        return fail(err, -EINVAL, "the secret's value exceeds %d bytes; check what was passed",
                    SECRET_MAX_VALUE);
    if (str_has(value, '\n') && memmem(value.ptr, value.len, "PRIVATE KEY-----", 16))
        return fail(
            err, -EINVAL,
            "the secret's value is a private key, which a header cannot carry; if it is for SSH, give --to "
            "HOST=ssh:USER");
    if (str_has_control(value) || !str_is_utf8(value))
        return fail(
            err, -EINVAL,
            "the secret's value holds a line break, a control character or bytes that are not text, which a "
            "header cannot carry; pass one line of text");
    return 0;
}

/* Returns 1 if `name` is a form with which the gateway signs in. */
static int parse_sign_in_form(Str name, Str user, Destination *destination, Error *err) {
    static const struct {
        SecretForm form;
        Protocol protocol;
        uint16_t port;
    } forms[] = {{FORM_SSH, PROTOCOL_SSH, 22},
                 {FORM_POSTGRES, PROTOCOL_POSTGRES, 5432},
                 {FORM_MYSQL, PROTOCOL_MYSQL, 3306}};
    FOR_EACH(each, forms) {
        if (!str_equal(name, str_from(protocol_names[each->protocol])))
            continue;
        if (user.len == 0 || str_has_control(user))
            return fail(err, -EINVAL, "%.*s takes the user to sign in as, as in %.*s:app", STR_ARG(name),
                        STR_ARG(name));
        destination->form = each->form;
        destination->protocol = each->protocol;
        destination->port = each->port;
        return 1;
    }
    return 0;
}

static int parse_form(Str text, Destination *destination, Error *err) {
    Str name, argument;
    bool has_argument = str_cut(text, ':', &name, &argument);
    if (!STR_COPY(destination->argument, argument))
        return fail(err, -EINVAL, "the form is too long");
    if (TRY(parse_sign_in_form(name, argument, destination, err)))
        return 0;

    if (str_equal(name, STR("bearer")) && !has_argument) {
        destination->form = FORM_BEARER;
    } else if (str_equal(name, STR("header")) && has_argument) {
        Str scheme;
        if (str_cut(argument, ':', &argument, &scheme) &&
            (!http_is_token(scheme) || !STR_COPY(destination->scheme, scheme)))
            return fail(err, -EINVAL, "a scheme is one short word, as in header:Authorization:Token");
        STR_COPY(destination->argument, argument);
        if (!http_is_token(argument) || http_is_hop_by_hop(argument) ||
            str_equal_nocase(argument, STR("Host")))
            return fail(err, -EINVAL, "that header cannot carry a secret");
        destination->form = FORM_HEADER;
    } else if (str_equal(name, STR("basic")) && has_argument) {
        if (str_has(argument, ':') || str_has_control(argument)) /* RFC 7617 §2 */
            return fail(err, -EINVAL, "a user name holds no colon and no control character");
        destination->form = FORM_BASIC;
    } else if (str_equal(name, STR("query")) && has_argument) {
        if (!str_is_word(argument, "-._~"))
            return fail(err, -EINVAL, "a parameter's name has letters, digits and -._~");
        destination->form = FORM_QUERY;
    } else if (str_equal(name, STR("aws")) && has_argument) {
        Str region, service;
        if (!str_cut(argument, '/', &region, &service) || !str_is_word(region, "-") ||
            !str_is_word(service, "-.") || !STR_COPY(destination->service, service))
            return fail(err, -EINVAL, "aws takes a region and a service, as in aws:us-east-1/s3");
        STR_COPY(destination->argument, region);
        destination->form = FORM_AWS;
    } else if (str_equal(name, STR("login")) && has_argument) {
        if (!str_is_word(argument, FORM_NAME_CHARACTERS))
            return fail(err, -EINVAL, "a field's name has letters, digits and " FORM_NAME_CHARACTERS);
        destination->form = FORM_LOGIN;
    } else if (str_equal(text, STR("cookies"))) {
        destination->form = FORM_PROFILE;
    } else {
        return fail(err, -EINVAL,
                    "the forms are bearer, header:NAME, basic:USER, query:NAME, login:FIELD, "
                    "aws:REGION/SERVICE, ssh:USER, postgres:USER and mysql:USER");
    }
    return 0;
}

/* Whether every interpretation of `path` is `prefix` or lies below it. */
static bool stays_below(Str prefix, Str path) {
    _strv_ Strv interpretations = {};
    _buf_ Buf glob = {};
    buf_append(&glob, prefix);
    buf_append(&glob, STR("/**"));
    bool stays = path_interpretations(path, &interpretations);
    for (size_t i = 0; stays && i < interpretations.count; i++)
        stays = path_glob_covers(buf_str(&glob), str_from(interpretations.items[i]), false);
    return stays;
}

static int parse_destination(Str text, Destination *destination, Error *err) {
    Str place, form, authority, path, host, port;
    if (str_cut(text, '=', &place, &form))
        TRY(parse_form(form, destination, err));

    str_cut(place, '/', &authority, &path);
    if (str_strip_suffix(&authority, STR(":")))
        return fail(err, -EINVAL, "a destination names a host, not a URL");
    path = str_skip(place, authority.len);
    while (str_strip_suffix(&path, STR("/"))) {
    }
    if (path.len && (!str_is_word(path, "/-._~%@:+,!$&'()") || memmem(path.ptr, path.len, "/..", 3) ||
                     !STR_COPY(destination->path, path)))
        return fail(err, -EINVAL, "the path must be a plain prefix, with no wildcard, query or \"..\"");
    if (!path_keeps_its_depth(path))
        return fail(err, -EINVAL, "a server might take the path for a shorter one, so spell it plainly");

    if (destination->form == FORM_LOGIN && path.len == 0)
        return fail(err, -EINVAL, "a login needs the path that its form is sent to");

    if (destination->protocol != PROTOCOL_HTTP && path.len > 0)
        return fail(err, -EINVAL,
                    "that form takes no path, as a rule narrows the repositories or the databases");

    if (str_cut(authority, ':', &host, &port))
        TRY(port_parse(port, &destination->port, err));
    TRY(pattern_parse(host, &destination->pattern, err));
    if (destination->pattern.kind == PATTERN_ANY)
        return fail(err, -EINVAL, "a secret cannot go to every host");
    if (destination->pattern.kind == PATTERN_RANGE && path.len > 1 && is_digit(path.ptr[1]) && path.len <= 3)
        return fail(err, -EINVAL, "a secret cannot go to an address range");
    if (destination->form == FORM_SSH && destination->pattern.kind == PATTERN_SUBDOMAINS)
        return fail(err, -EINVAL, "each host's own key is pinned, so ssh takes no wildcard");
    return 0;
}

int destination_parse(Str text, Destination *ret, Error *err) {
    Destination destination = {.port = 443};
    Error why;
    if (parse_destination(text, &destination, &why) < 0)
        return fail(err, -EINVAL,
                    "the destination \"%.*s\" is malformed: %s; write HOST[:PORT][/PATH][=FORM]",
                    STR_ARG(text), why.message);
    *ret = destination;
    return 0;
}

int destinations_parse(const json_t *list, Destinations *out, Error *err) {
    _strv_ Strv texts = {};
    TRY(json_to_strv(list, "to", SECRET_MAX_DESTINATIONS, &texts, err));
    if (texts.count == 0)
        return fail(err, -EINVAL, "a secret needs a destination; give one with --to HOST");
    if (json_dumpb(list, NULL, 0, JSON_COMPACT) > SECRET_MAX_DESTINATION_TEXT)
        return fail(err, -EINVAL, "the destinations take more than %d bytes; give fewer",
                    SECRET_MAX_DESTINATION_TEXT);
    for (size_t i = 0; i < texts.count; i++)
        TRY(destination_parse(str_from(texts.items[i]), APPEND(out->items, out->count), err));
    for (size_t i = 1; i < out->count; i++) {
        if ((out->items[i].form == FORM_SSH) != destinations_are_ssh(out))
            return fail(err, -EINVAL,
                        "an SSH key cannot be sent in another form; give each destination =ssh:USER");
        if ((out->items[i].form == FORM_AWS) != (out->items[0].form == FORM_AWS))
            return fail(err, -EINVAL,
                        "AWS keys cannot be sent in another form; give each destination =aws:REGION/SERVICE");
    }
    return 0;
}

void destinations_free(Destinations *destinations) {
    free(destinations->items);
    *destinations = (Destinations){};
}

const Destination *destinations_find_aws(const Destinations *destinations) {
    return destinations->count && destinations->items[0].form == FORM_AWS ? destinations->items : NULL;
}

bool destination_covers_host(const Destination *destination, const Host *host, uint16_t port) {
    return port == destination->port && pattern_matches_same_owner(&destination->pattern, host);
}

bool destination_keeps_cookies(const Destination *destination, const Host *host, uint16_t port) {
    if (port != destination->port || (destination->form != FORM_LOGIN && destination->form != FORM_PROFILE))
        return false;
    return destination_covers_host(destination, host, port) ||
           (destination->pattern.kind != PATTERN_RANGE &&
            hosts_have_same_owner(&destination->pattern.host, host));
}

bool destination_covers_path(const Destination *destination, Str path) {
    return !destination->path[0] || stays_below(str_from(destination->path), path);
}

bool destination_may_be_reached(const Destination *destination, const HttpHead *request) {
    _strv_ Strv interpretations = {};
    _free_ char *glob = xasprintf("%s/**", destination->path);
    if (!request_path_interpretations(request, &interpretations))
        return true;
    for (size_t i = 0; i < interpretations.count; i++)
        if (path_glob_covers(str_from(glob), str_from(interpretations.items[i]), true))
            return true;
    return false;
}

int kept_names_parse(const json_t *list, Strv *out, Error *err) {
    TRY(json_to_strv(list, "keep", SECRET_MAX_KEPT_NAMES, out, err));
    for (size_t i = 0; i < out->count; i++) {
        Str name = str_from(out->items[i]);

        /* The text is not repeated, as it may be a whole header with its value. */
        if (!http_is_token(name) || name.len > SECRET_MAX_NAME)
            return fail(err, -EINVAL,
                        "--keep takes the name of one header or parameter at a time, with no value and up to "
                        "%d characters; write --keep Cookie --keep X-Api-Key",
                        SECRET_MAX_NAME);
    }
    return 0;
}

int preset_find(const char *name, const Preset **ret, Error *err) {
    static const Preset presets[] = {
        /* Release assets and git-lfs's transfers are left out. Each comes with a credential of its own from
         * github.com, which the token would replace. */
        {"github",
         {"github.com=basic:x-access-token", "api.github.com", "uploads.github.com",
          "raw.githubusercontent.com", "codeload.github.com", "media.githubusercontent.com"},
         {"GH_TOKEN", "GITHUB_TOKEN"}},
        {"anthropic", {"api.anthropic.com=header:x-api-key"}, {"ANTHROPIC_API_KEY"}},
        {"openai", {"api.openai.com"}, {"OPENAI_API_KEY"}},
    };
    FOR_EACH(preset, presets) {
        if (streq(preset->name, name)) {
            *ret = preset;
            return 0;
        }
    }
    return fail(err, -EINVAL, "there is no preset \"%.50s\"; use github, anthropic or openai, or give --to",
                name);
}

int aws_keys_parse(Str value, AwsKeys *ret, Error *err) {
    str_cut(value, ':', &ret->id, &value);
    str_cut(value, ':', &ret->secret, &ret->token);
    if (!str_is_word(ret->id, "-_.@") || ret->secret.len == 0)
        return fail(err, -EINVAL,
                    "the value is not a pair of AWS keys; pass ID:SECRET, or ID:SECRET:SESSION_TOKEN");
    return 0;
}

void secret_value_normalize(Str text, Buf *out) {
    json_auto_t *keys = NULL;
    str_strip_prefix(&text, STR("\xef\xbb\xbf")); /* an API's client may have read it from a file */
    if (json_parse_object(text, &keys, NULL) == 0 && *json_text(keys, "AccessKeyId")) {
        const char *token = json_text(keys, "SessionToken");
        buf_printf(out, "%s:%s%s%s", json_text(keys, "AccessKeyId"), json_text(keys, "SecretAccessKey"),
                   *token ? ":" : "", token);
        return;
    }

    /* A password may end in a space, so only what follows its line is dropped. */
    Str line, rest;
    bool is_ended = str_cut(text, '\n', &line, &rest);
    while (rest.len > 0 && (is_blank(rest.ptr[0]) || rest.ptr[0] == '\r' || rest.ptr[0] == '\n'))
        rest = str_skip(rest, 1);
    if (is_ended)
        str_strip_suffix(&line, STR("\r"));
    buf_append(out, rest.len > 0 ? text : line);
}

int no_such_secret(const char *name, Error *err) {
    if (secret_name_check(name, NULL) < 0)
        return fail(err, -ENOENT, "there is no profile %s; `airlock profile ls` lists them", name);
    return fail(err, -ENOENT, "there is no secret %s; store it with `airlock secret set %s --to HOST`", name,
                name);
}
