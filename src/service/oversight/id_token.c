#include "service/oversight/id_token.h"

#include "crypto/primitives.h"

#define CLOCK_SKEW (2 * MINUTE)

enum {
    MAX_PERSON = 200
};

/* A claim may be one string, or a list. */
static bool claim_has(const json_t *claim, const char *wanted) {
    for (size_t i = 0; i < json_array_size(claim); i++)
        if (str_equal(json_str(json_array_get(claim, i)), str_from(wanted)))
            return true;
    return json_is_string(claim) && str_equal(json_str(claim), str_from(wanted));
}

int id_token_read(Str token, const char *issuer, const char *client_id, const char *nonce, usec_t now,
                  json_t **ret, Error *err) {
    Str header, payload, signature;
    _buf_ Buf text = {};
    json_auto_t *claims = NULL;
    if (!str_cut(token, '.', &header, &signature) || !str_cut(signature, '.', &payload, &signature) ||
        str_has(signature, '.') || base64url_decode(&text, payload) < 0 ||
        json_parse_object(buf_str(&text), &claims, NULL) < 0)
        return fail(err, ERR_UNAUTHENTICATED,
                    "the provider sent no ID token that can be read; allow the scope openid, and do not "
                    "encrypt tokens");

    const json_t *audience = json_object_get(claims, "aud"), *party = json_object_get(claims, "azp");
    const char *problem =
        !streq(json_text(claims, "iss"), issuer) ? "is from another issuer"
        : !claim_has(audience, client_id) ||
                ((party || json_array_size(audience) > 1) && !claim_has(party, client_id))
            ? "is for another client"
        : json_number_value(json_object_get(claims, "exp")) * (double)SEC + (double)CLOCK_SKEW < (double)now
            ? "has expired"
        : !*nonce || !streq(json_text(claims, "nonce"), nonce) ? "is from another sign-in"
        : !*json_text(claims, "sub")                           ? "names nobody"
                                                               : NULL;
    if (problem)
        return fail(err, ERR_UNAUTHENTICATED, "the provider's ID token %s; sign in again", problem);
    *ret = TAKE(claims);
    return 0;
}

/* An address that the provider has not verified could be anyone's. */
const char *claims_person(const json_t *claims) {
    const json_t *verified = json_object_get(claims, "email_verified");
    bool is_doubtful = json_is_false(verified) || str_equal(json_str(verified), STR("false"));
    FOR_EACH(claim, ((const char *[]){"email", "preferred_username"})) {
        Str name = json_str(json_object_get(claims, *claim));
        if (name.len > 0 && name.len <= MAX_PERSON && !str_has_control(name) && !is_doubtful)
            return name.ptr;
    }
    return json_text(claims, "sub");
}

const SsoGroup *claims_find_group(const SsoConfig *config, const json_t *claims, const char *tenant) {
    FOR_EACH_OF(group, config->groups, config->n_groups)
        if (claim_has(json_object_get(claims, config->groups_claim ?: "groups"), group->name) &&
            (!tenant || streq(group->tenant, tenant)))
            return group;
    return NULL;
}
