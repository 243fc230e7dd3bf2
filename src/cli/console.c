#include "cli/commands.h"
#include "cli/common/print.h"
#include "client/client.h"
#include "client/endpoint.h"

static int console(const Args *args, Error *err) {
    const char *url = args_get(args, "url") ?: endpoint_url();
    json_auto_t *answer = NULL;
    TRY(api_call("POST", "/v1/console/links",
                 json_pack("{so*}", "url", url ? json_sanitized(str_from(url)) : NULL), &answer, err));
    if (args_get(args, "json"))
        print_json(answer);
    else
        puts(json_text(answer, "link"));
    return 0;
}

static const Option url_options[] = {
    {"url", 0, "URL", "the server's URL as your browser sees it, if behind a tunnel or a proxy"}, {}};

const CliCommand console_command = {
    .name = "console",
    .operands = "",
    .summary = "Print a sign-in link for the web console, valid once and for five minutes",
    .example = "airlock console --url http://localhost:8000",
    .options = {url_options, json_options},
    .run = console,
};
