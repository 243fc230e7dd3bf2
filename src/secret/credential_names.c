#include "secret/credential_names.h"

#include "base/buf.h"

/* Appends a hyphen, and then the name in lower case with each separator as a hyphen. Some servers treat
 * all separators alike. */
static void fold(Str name, Buf *out) {
    buf_append(out, STR("-"));
    FOR_EACH_OF(c, name.ptr, name.len)
        buf_append(out, is_alnum(*c) ? (Str){&(char){to_lower(*c)}, 1} : STR("-"));
}

/* Keys and tokens that are not used to sign in. */
static bool has_other_purpose(const char *name, Str before_ending) {
    static const Str purposes[] = {
        STR("-amzn-client"), STR("-cache"),        STR("-continuation"), STR("-csrf"),
        STR("-idempotency"), STR("-lock"),         STR("-next"),         STR("-page"),
        STR("-partition"),   STR("-routing"),      STR("-surrogate"),    STR("-requestverification"),
        STR("-sync"),        STR("-verification"), STR("-websocket"),    STR("-xsrf"),
    };
    str_strip_suffix(&before_ending, STR("-"));
    FOR_EACH(purpose, purposes)
        if (str_strip_suffix(&before_ending, *purpose))
            return true;

    /* An object store's own encryption keys, and its users' metadata. */
    return strstr(name, "-encryption-") || strstr(name, "-meta-");
}

bool header_is_credential(Str name) {
    static const Str endings[] = {
        STR("key"),         STR("token"),     STR("secret"),  STR("password"),       STR("passwd"),
        STR("auth"),        STR("jwt"),       STR("session"), STR("authentication"), STR("credential"),
        STR("credentials"), STR("assertion"), STR("bearer"),  STR("jfrog-art-api"),
    };
    _buf_ Buf folded = {};
    fold(name, &folded);
    const char *text = buf_cstr(&folded);
    Str rest = str_from(text);
    FOR_EACH(ending, endings)
        if (str_strip_suffix(&rest, *ending))
            return !has_other_purpose(text, rest);
    return strstr(text, "authorization");
}

bool parameter_is_credential(Str name) {
    static const char *const names[] = {
        "-access-token", "-api-key",   "-api-token",     "-apikey",
        "-auth-token",   "-job-token", "-private-token", "-subscription-key",
    };
    _buf_ Buf folded = {};
    fold(name, &folded);
    FOR_EACH(known, names)
        if (streq(buf_cstr(&folded), *known))
            return true;
    return false;
}
