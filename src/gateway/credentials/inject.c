#include "gateway/credentials/inject.h"

#include "gateway/credentials/aws_sigv4.h"
#include "http/form_field.h"
#include "http/url.h"
#include "secret/credential_names.h"

static bool is_in_header(const Destination *destination) {
    return destination->form != FORM_QUERY && destination->form != FORM_LOGIN;
}

static Str target_name(const Destination *destination) {
    return destination->form == FORM_HEADER || !is_in_header(destination) ? str_from(destination->argument)
                                                                          : STR("Authorization");
}

static bool have_same_target(const Destination *a, const Destination *b) {
    return (a->form == b->form || (is_in_header(a) && is_in_header(b))) &&
           http_is_same_name(target_name(a), target_name(b));
}

static size_t precedence(const Destination *destination) {
    return pattern_specificity(&destination->pattern) * sizeof(destination->path) + strlen(destination->path);
}

static void offer(Injection *injection, Credential *credential, const Destination *destination) {
    size_t i = 0;
    while (i < injection->count && !have_same_target(injection->items[i].destination, destination))
        i++;
    if (i < injection->count ? precedence(destination) > precedence(injection->items[i].destination)
                             : i < COUNT(injection->items)) {
        injection->items[i].credential = credential;
        injection->items[i].destination = destination;
        injection->count = MAX(injection->count, i + 1);
    }
}

bool request_is_trace(const HttpHead *request, const Overrides *body) {
    _strv_ Strv methods = {};
    http_list_methods(request, &methods);
    overrides_list(body, &methods);
    for (size_t i = 0; i < methods.count; i++)
        if (strcasecmp(methods.items[i], "TRACE") == 0 || strcasecmp(methods.items[i], "TRACK") == 0)
            return true;
    return false;
}

static bool covers_paths(const Destination *destination, const HttpHead *request) {
    if (!destination->path[0])
        return true;
    _strv_ Strv paths = {};
    bool covers = http_list_paths(request, &paths);
    for (size_t i = 0; covers && i < paths.count; i++)
        covers = destination_covers_path(destination, str_from(paths.items[i]));
    return covers;
}

static bool keeps(const Credential *credential, Str name) {
    for (size_t i = 0; i < credential->keeps.count; i++)
        if (http_is_same_name(str_from(credential->keeps.items[i]), name))
            return true;
    return false;
}

static bool injection_keeps(const Injection *injection, Str name) {
    for (size_t i = 0; i < injection->n_reached; i++)
        if (keeps(injection->reached[i], name))
            return true;
    return false;
}

static void note_reached(Injection *injection, const Credential *credential, const Destination *destination) {
    size_t count = injection->n_reached;
    if (count < COUNT(injection->reached) && (count == 0 || injection->reached[count - 1] != credential))
        injection->reached[injection->n_reached++] = credential;
    injection->drops_cookies |= destination->form != FORM_LOGIN;
}

Injection injection_plan(const Credentials *credentials, const Policy *policy, const Host *host,
                         uint16_t port, const HttpHead *request, const Overrides *body) {
    Injection injection = {};
    FOR_EACH_OF(credential, credentials->items, credentials->count) {
        FOR_EACH_OF(destination, credential->destinations.items, credential->destinations.count) {
            if (destination->protocol != PROTOCOL_HTTP || destination->form == FORM_PROFILE ||
                !destination_covers_host(destination, host, port) ||
                !credential_is_usable(credential, policy))
                continue;
            bool is_covered = covers_paths(destination, request);
            if (is_covered && (destination->form != FORM_LOGIN || form_has_supported_type(request)))
                offer(&injection, credential, destination);
            if (is_covered || destination_may_be_reached(destination, request))
                note_reached(&injection, credential, destination);
        }
    }
    injection.is_withheld = injection.count > 0 && request_is_trace(request, body);
    injection.drops_cookies &= !injection_keeps(&injection, STR("Cookie"));
    return injection;
}

void injection_fit_body(Injection *injection, const HttpHead *request, Str body) {
    size_t kept = 0;
    for (size_t i = 0; i < injection->count; i++) {
        const Destination *destination = injection->items[i].destination;
        if (destination->form != FORM_LOGIN || form_has(request, body, target_name(destination)))
            injection->items[kept++] = injection->items[i];
    }
    injection->count = kept;
}

/* Some servers split a query at ";" too. */
static void remove_parameters(HttpHead *request, bool (*is_unwanted)(Str name, void *context),
                              void *context) {
    _buf_ Buf target = {};
    buf_append(&target, url_path(request->target));
    size_t path_length = buf_len(&target);
    char separator = '&';
    bool has_changed = false;
    for (Str rest = url_query(request->target); rest.len > 0;) {
        size_t length = 0;
        while (length < rest.len && rest.ptr[length] != '&' && rest.ptr[length] != ';')
            length++;
        Str pair = str_head(rest, length), key, unused;
        _buf_ Buf plain = {};
        str_cut(pair, '=', &key, &unused);
        url_decode_form(&plain, key);
        bool is_kept = !is_unwanted(buf_str(&plain), context);
        if (is_kept)
            buf_printf(&target, "%c%.*s", buf_len(&target) == path_length ? '?' : separator, (int)pair.len,
                       pair.ptr);
        has_changed |= !is_kept;
        separator = (char)(is_kept && length < rest.len ? rest.ptr[length] : '&');
        rest = str_skip(rest, length + 1);
    }
    if (has_changed)
        request->target = http_keep(request, buf_str(&target));
}

static void add_parameter(HttpHead *request, Str name, Str value) {
    _buf_ Buf target = {};
    Str path = url_path(request->target), query = url_query(request->target);
    buf_printf(&target, "%.*s?%.*s%s%.*s=%.*s", (int)path.len, path.ptr, (int)query.len, query.ptr,
               query.len ? "&" : "", (int)name.len, name.ptr, (int)value.len, value.ptr);
    request->target = http_keep(request, buf_str(&target));
}

typedef struct {
    const Injection *injection;
    Strv *dropped;
} DropContext;

/* A secret's own target is overwritten later, so it is not logged as dropped. */
static bool should_drop(DropContext *context, Str name, bool is_header) {
    const Injection *injection = context->injection;
    if (!(is_header ? header_is_credential : parameter_is_credential)(name) ||
        injection_keeps(injection, name))
        return false;
    FOR_EACH_OF(item, injection->items, injection->count)
        if ((is_header ? is_in_header(item->destination) : item->destination->form == FORM_QUERY) &&
            str_equal_nocase(target_name(item->destination), name))
            return false;
    strv_add(context->dropped, name);
    return true;
}

static bool should_drop_parameter(Str name, void *context) {
    return should_drop(context, name, false);
}

void injection_drop_guest_credentials(const Injection *injection, HttpHead *request, Strv *dropped) {
    DropContext context = {injection, dropped};
    size_t kept = 0;
    if (injection->n_reached == 0)
        return;
    FOR_EACH_OF(field, request->fields, request->n_fields)
        if (!should_drop(&context, field->name, true))
            request->fields[kept++] = *field;
    request->n_fields = kept;
    remove_parameters(request, should_drop_parameter, &context);
}

/* Some servers ignore case. */
static bool is_named(Str name, void *wanted) {
    return str_equal_nocase(name, *(Str *)wanted);
}

static void clear_target(const Destination *destination, HttpHead *request) {
    Str name = target_name(destination);
    if (destination->form == FORM_QUERY)
        remove_parameters(request, is_named, &name);
    else if (is_in_header(destination))
        http_remove_field(request, name);
}

static void set_target(const Credential *credential, const Destination *destination, HttpHead *request) {
    _buf_ Buf value = {};
    buf_append(&value, destination->form == FORM_BEARER  ? STR("Bearer ")
                       : destination->form == FORM_BASIC ? STR("Basic ")
                                                         : STR(""));
    if (destination->scheme[0])
        buf_printf(&value, "%s ", destination->scheme);
    credential_encode(destination, str_from(credential->value), &value);
    if (destination->form == FORM_QUERY)
        add_parameter(request, target_name(destination), buf_str(&value));
    else
        http_add_field(request, http_keep(request, target_name(destination)),
                       http_keep(request, buf_str(&value)));
}

static Str set_form_field(const Credential *credential, const Destination *destination, HttpHead *request,
                          Str body, Buf *filled) {
    _buf_ Buf next = {};
    if (!form_set(request, body, target_name(destination), str_from(credential->value), &next))
        return body;
    buf_clear(filled);
    buf_move(filled, &next);
    return buf_str(filled);
}

int injection_apply(const Injection *injection, HttpHead *request, Str body, Buf *filled, Error *err) {
    for (size_t i = 0; i < injection->count; i++)
        clear_target(injection->items[i].destination, request);
    if (injection->is_withheld)
        return 0;
    FOR_EACH_OF(item, injection->items, injection->count) {
        if (item->destination->form == FORM_LOGIN)
            body = set_form_field(item->credential, item->destination, request, body, filled);
        else if (item->destination->form != FORM_AWS)
            set_target(item->credential, item->destination, request);
    }

    /* AWS signing comes last, because the signature covers the other secrets too. */
    for (size_t i = 0; i < injection->count; i++) {
        AwsKeys keys;
        if (injection->items[i].destination->form != FORM_AWS)
            continue;
        TRY(aws_keys_parse(str_from(injection->items[i].credential->value), &keys, err));
        const Destination *destination = injection->items[i].destination;
        aws_sign(request, (AwsScope){destination->argument, destination->service}, &keys, body, clock_wall());
    }
    return 0;
}
