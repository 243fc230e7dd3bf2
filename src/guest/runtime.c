#include "guest/runtime.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "guest/container_trust.h"
#include "guest/oci_config.h"
#include "guest/programs.h"

#define MAX_CONFIG (64 * MIB)

/* A command line is `RUNTIME [OPTION...] COMMAND [OPTION...] ID`. */
static char **find_command(char **argv) {
    while (*++argv)
        if (streq(*argv, "create") || streq(*argv, "run") || streq(*argv, "exec"))
            return argv;
    return NULL;
}

/* What follows the option, or NULL if it is not there. */
static const char *find_option(char **argv, const char *name, const char *short_name) {
    for (; *argv; argv++) {
        Str rest = str_from(*argv);
        if (streq(*argv, name) || streq(*argv, short_name))
            return argv[1];
        if (str_strip_prefix(&rest, str_from(name)) && str_strip_prefix(&rest, STR("=")))
            return rest.ptr;
    }
    return NULL;
}

static int load(const char *path, json_t **ret, Error *err) {
    _buf_ Buf text = {};
    int r = read_file(AT_FDCWD, path, MAX_CONFIG, &text);
    return r < 0 ? fail_code(err, r, "cannot read %s", path) : oci_parse(buf_str(&text), ret, err);
}

/* In place, so that the file keeps its owner and mode. */
static int save(const char *path, const json_t *document, Error *err) {
    _buf_ Buf text = {};
    oci_write(&text, document);
    int r = write_file(AT_FDCWD, path, buf_str(&text), 0600);
    return r < 0 ? fail_code(err, r, "cannot write %s", path) : 0;
}

static int amend_container(const char *given, Strv *cleanup, Error *err) {
    _free_ char *bundle = realpath(given, NULL), *path = xasprintf("%s/config.json", given);
    json_auto_t *config = NULL;
    if (!bundle)
        return fail_errno(err, "cannot find %s", given);
    TRY(load(path, &config, err));
    TRY(container_trust_add(bundle, config, cleanup, err));
    return save(path, config, err);
}

/* Runs the runtime's command `state`, with the options that came before `command`. NULL if that fails. */
static json_t *ask_for_state(char **argv, char **command) {
    _strv_ Strv question = {};
    for (; argv < command; argv++)
        STRV_ADD(&question, *argv);
    while (argv[1])
        argv++;
    STRV_ADD(&question, "state", *argv);

    _close_pair_ int ends[2] = {-1, -1};
    pid_t child = pipe2(ends, O_CLOEXEC) < 0 ? -1 : fork();
    if (child < 0)
        return NULL;
    if (child == 0) {
        if (fd_arrange((int[]){-1, ends[1], -1}, 3) == 0)
            execv(question.items[0], question.items);
        _exit(127);
    }
    _buf_ Buf answer = {};
    json_t *state = NULL;
    fd_close(&ends[1]);
    read_all(ends[0], MAX_CONFIG, &answer);
    fd_close(&ends[0]);
    waitpid(child, NULL, 0);
    oci_parse(buf_str(&answer), &state, NULL);
    return state;
}

/* Docker gives a further process the container's variables as it knows them, which is without ours. */
static int amend_process(char **argv, char **command, const char *path, Error *err) {
    json_auto_t *state = ask_for_state(argv, command), *process = NULL;
    if (!state)
        return 0; /* the runtime will say what is wrong */
    TRY(load(path, &process, err));
    container_trust_add_process(json_text(state, "bundle"), process);
    return save(path, process, err);
}

static int amend(char **argv, char **command, Strv *cleanup, Error *err) {
    bool is_exec = streq(*command, "exec");
    const char *path =
        is_exec ? find_option(command, "--process", "-p") : find_option(command, "--bundle", "-b");
    if (!path)
        return 0;
    return is_exec ? amend_process(argv, command, path, err) : amend_container(path, cleanup, err);
}

static _Noreturn void become(char **argv) {
    execv(argv[0], argv);
    fprintf(stderr, "airlock: cannot run %s: %s\n", argv[0], strerror(errno));
    _exit(126);
}

/* Runs it as a child that gets our signals and dies with us. Returns its status as a shell would. */
static int run_to_end(char **argv) {
    sigset_t all, former;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &former);
    pid_t child = fork();
    if (child <= 0) {
        if (child == 0)
            prctl(PR_SET_PDEATHSIG, SIGKILL);
        sigprocmask(SIG_SETMASK, &former, NULL);
        become(argv);
    }
    int status = 0;
    while (waitpid(child, &status, WNOHANG) == 0) {
        int signal = sigwaitinfo(&all, NULL);
        if (signal > 0 && signal != SIGCHLD)
            kill(child, signal);
    }
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

int runtime_main(char **argv) {
    const char *name = basename(argv[0]);
    if (!(argv[0] = image_program_find(name))) {
        fprintf(stderr, "airlock: %s is not installed\n", name);
        return 127;
    }
    _strv_ Strv cleanup = {};
    Error err;
    char **command = find_command(argv);
    mode_t mask = umask(022);
    if (command && amend(argv, command, &cleanup, &err) < 0)
        fprintf(stderr, "airlock: this container will not trust the gateway: %s\n", err.message);
    umask(mask);

    /* BuildKit takes a step's files as soon as `run --keep` has ended. The hooks run only later, when it
     * deletes the container. */
    if (cleanup.count == 0 || !find_option(argv, "--keep", "--keep"))
        become(argv);
    int status = run_to_end(argv);
    untrust_main(cleanup.items);
    return status;
}
