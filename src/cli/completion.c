/* Shell completion. The scripts just run `airlock complete`, so they never fall behind the commands. */
#include "cli/commands.h"
#include "client/client.h"

static const struct {
    const char *shell, *script;
} scripts[] = {
    {"bash", "_airlock() {\n"
             "    mapfile -t COMPREPLY < <(\"$1\" complete \"${COMP_WORDS[@]:1:COMP_CWORD}\")\n"
             "}\n"
             "complete -o default -F _airlock airlock"},
    {"zsh", "_airlock() {\n"
            "    compadd -- ${(f)\"$($words[1] complete \"${(@)words[2,CURRENT]}\")\"} || _files\n"
            "}\n"
            "compdef _airlock airlock"},
};

static int print_script(const Args *args, Error *err) {
    FOR_EACH(entry, scripts)
        if (streq(entry->shell, args->operands.items[0]))
            return puts(entry->script) < 0;
    return fail(err, -EINVAL, "there is no completion for that shell; give bash or zsh");
}

const CliCommand completion_command = {
    .name = "completion",
    .operands = "SHELL",
    .summary = "Print the completion script for bash or zsh",
    .example = "source <(airlock completion bash)",
    .run = print_script,
};

static void offer(Strv *offered, const char *typed, const char *prefix, Str word) {
    _buf_ Buf candidate = {};
    buf_printf(&candidate, "%s%.*s", prefix, STR_ARG(word));
    if (str_is_word(word, "-_.") && strncmp(buf_cstr(&candidate), typed, strlen(typed)) == 0 &&
        !strv_contains(offered, buf_cstr(&candidate)))
        STRV_ADD(offered, buf_cstr(&candidate));
}

/* Never starts a server. */
static void offer_sandboxes(Strv *offered, const char *typed) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    json_auto_t *reply = NULL;
    if (client_connect_existing(&client, NULL) < 0 ||
        client_call(&client, "GET", "/v1/sandboxes?limit=1000", NULL, &reply, NULL) < 0)
        return;
    size_t i;
    const json_t *sandbox;
    json_array_foreach(json_object_get(reply, "sandboxes"), i, sandbox) {
        offer(offered, typed, "", str_from(json_text(sandbox, "name")));
        offer(offered, typed, "", str_from(json_text(sandbox, "id")));
    }
}

/* `words` follow the command's name, and the last is being typed. */
static void offer_arguments(Strv *offered, const CliCommand *command, char **words) {
    bool is_first = !words[1];
    for (; words[1]; words++)
        if (streq(*words, "--"))
            return;
    if (**words != '-') {
        if (strncmp(command->operands, "ID", 2) == 0 && (is_first || streq(command->operands, "ID...")))
            offer_sandboxes(offered, *words);
        return;
    }
    FOR_EACH(table, command->options)
        for (const Option *option = *table; option && option->name; option++)
            offer(offered, *words, "--", str_from(option->name));
    offer(offered, *words, "--", STR("help"));
}

int complete_words(void *argv) {
    _strv_ Strv offered = {};
    for (const CliCommand *command = NULL; (command = command_after(command));) {
        char **words = argv;
        Str rest = str_from(command->name), word;
        bool matches = *words;
        while (matches && str_next(&rest, ' ', &word)) {
            if (!words[1])
                offer(&offered, *words, "", word);
            matches = words[1] && str_equal(word, str_from(*words++));
        }
        if (matches)
            offer_arguments(&offered, command, words);
    }
    for (size_t i = 0; i < offered.count; i++)
        puts(offered.items[i]);
    return 0;
}
