/* A token endpoint's answer, and a request for AWS that a guest wants signed. */
#include "fuzz.h"

#include "gateway/credentials/aws_sigv4.h"
#include "vault/oauth.h"

static void fuzz(Str input) {
    _secret_ Secret secret = {};
    OAuthToken grant = {};
    buf_append(&secret.private, STR("{\"refresh_token\": \"old\"}"));
    assert(oauth_read_response(200, input, &secret, &grant, NULL) < 0 ||
           !str_has_control(buf_str(&grant.token)));
    buf_free(&grant.token);

    _head_ HttpHead request = {};
    Destination destination;
    destination_parse(input.len % 2 ? STR("a.test=aws:r/s3") : STR("a.test=aws:r/sqs"), &destination, NULL);
    if (http_parse_request(input, &request, NULL) <= 0 || aws_check(&request, &destination, NULL) < 0)
        return;
    aws_sign(&request, (AwsScope){destination.argument, destination.service},
             &(AwsKeys){STR("id"), STR("key"), STR("")}, STR(""), 0);
    assert(http_field_count(&request, STR("Authorization")) == 1 &&
           !str_has_control(http_field(&request, STR("Authorization"))));
}
