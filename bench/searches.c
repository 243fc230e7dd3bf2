/* Times verdicts and redaction, for searches.py. */
#include <fcntl.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/fs.h"
#include "crypto/primitives.h"
#include "gateway/redact/redactor.h"
#include "policy/verdict.h"

enum {
    ROUNDS = 101,
    VERDICTS = 2000,
    PIECE = 16 * KIB,
    CONTENT = 4 * MIB,
};

typedef struct {
    const char *name;
    usec_t (*time)(const void *subject, Str content);
    const void *subject;
} Contender;

/* Prints [title, {name: [seconds...]}] on one line. */
static void compete(const char *title, Contender many, Contender few, Str content) {
    const Contender both[] = {many, few};
    json_auto_t *times = json_pack("{s[], s[]}", many.name, few.name),
                *line = json_pack("[sO]", title, times);
    for (size_t round = 0; round < ROUNDS; round++)
        FOR_EACH(one, both)
            json_array_append_new(json_object_get(times, one->name),
                                  json_real((double)one->time(one->subject, content) / SEC));
    json_dumpf(line, stdout, 0);
    putchar('\n');
}

static Policy make_policy(size_t count) {
    Policy policy = {};
    for (size_t i = 0; i < count; i++) {
        json_auto_t *rule = json_pack("{so, s[s], s[s]}", "host",
                                      json_sprintf("%shost-%zu.example.com", i % 2 ? "*." : "api.", i),
                                      "methods", "GET", "paths", "/repos/**");
        if (policy_add_rule(&policy, ACTION_ALLOW, rule, NULL, NULL) < 0)
            abort();
    }
    return policy;
}

static usec_t time_verdicts(const void *subject, Str unused) {
    const Policy *policy = subject;
    const HttpHead request = {.method = STR("GET"), .target = STR("/repos/acme/app")};
    usec_t start = clock_now();
    for (size_t i = 0; i < VERDICTS; i++) {
        Host host;
        snprintf(host.name, sizeof(host.name), "api.host-%zu.example.com", i * 7919 % policy->n_rules);
        if (policy_judge(policy, &(PolicyQuery){&host, 443, &request}).action != ACTION_ALLOW)
            abort();
    }
    return clock_now() - start;
}

static SecretMatcher make_matcher(size_t count) {
    SecretMatcher matcher = {};
    while (count-- > 0) {
        char bytes[30];
        _buf_ Buf secret = {};
        random_fill(bytes, sizeof(bytes));
        base64_encode(&secret, (Str){bytes, sizeof(bytes)});
        matcher_add(&matcher, buf_str(&secret), STR("placeholder"));
    }
    return matcher;
}

static usec_t time_redaction(const void *matcher, Str content) {
    _cleanup_(redactor_free) Redactor redactor = {.matcher = matcher};
    _buf_ Buf out = {};
    usec_t start = clock_now();
    for (; content.len > 0; content = str_skip(content, PIECE), buf_clear(&out))
        redact_piece(&redactor, str_head(content, PIECE), &out);
    return clock_now() - start;
}

/* Takes a text file, which is repeated. */
int main(int argc, char **argv) {
    _buf_ Buf noise = {}, text = {};
    random_fill(buf_reserve(&noise, CONTENT), CONTENT);
    buf_commit(&noise, CONTENT);
    while (buf_len(&text) < CONTENT)
        if (argc != 2 || read_file(AT_FDCWD, argv[1], CONTENT, &text) < 0 || buf_len(&text) == 0)
            return 1;

    _policy_ Policy large = make_policy(POLICY_MAX_RULES), small = make_policy(10);
    compete("2,000 verdicts with 10,000 rules", (Contender){"10,000 rules", time_verdicts, &large},
            (Contender){"With 10", time_verdicts, &small}, STR(""));

    _cleanup_(matcher_free) SecretMatcher hundred = make_matcher(100), one = make_matcher(1);
    const Contender many = {"100 secrets", time_redaction, &hundred},
                    few = {"One secret", time_redaction, &one};
    compete("Redacting 100 secrets from 4 MiB of random bytes", many, few, buf_str(&noise));
    compete("Redacting 100 secrets from 4 MiB of JSON", many, few, str_head(buf_str(&text), CONTENT));
    return 0;
}
