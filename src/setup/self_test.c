/* Each step runs this program as a user would, so its time includes starting the command. The steps that
 * restore a guest also run a command in it, which checks that its memory and its processes have survived.
 *
 *     self-test/         locked while a test runs
 *     self-test/ca.pem   the CA of the built-in HTTPS server
 *     self-test/home/    the throwaway home, with hard links to the real one's images
 *
 * The folder is inside the real home, so that the test uses the same filesystem. Its name is fixed, so
 * that a test can clean up after one that was killed. */
#include "setup/self_test.h"

#include <arpa/inet.h>
#include <signal.h>
#include <sys/file.h>
#include <unistd.h>

#include "async/socket.h"
#include "async/subprocess.h"
#include "async/tls.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/signals.h"
#include "config/config.h"
#include "crypto/certificate.h"
#include "crypto/primitives.h"
#include "http/http1_io.h"
#include "image/template.h"
#include "launcher/cgroup.h"
#include "vmm/arch.h"
#include "vmm/platform.h"

#define TEST_FOLDER "self-test"
#define TEST_CA TEST_FOLDER "/ca.pem"
#define TEST_HOME TEST_FOLDER "/home"

/* The throwaway home resolves both to the built-in server. */
#define ALLOWED_HOST "allowed.airlock.test"
#define DENIED_HOST "denied.airlock.test"

#define SANDBOX "self-test"
#define SECRET "SELF_TEST_TOKEN"

#define COMMAND_TIMEOUT (15 * MINUTE) /* enough for a cold boot under emulation */
#define REQUEST_TIMEOUT (2 * MINUTE)

enum {
    MAX_CONNECTIONS = 8
};

typedef struct {
    char *real_home;
    Config config; /* of the real home */
    int lock;      /* on TEST_FOLDER */
    json_t *rows;
    bool has_failed;
    RandomHex secret, marker;

    /* The built-in HTTPS server */
    int listener;
    SSL_CTX *tls;
    unsigned requests;
    bool saw_secret;

    int signals;
    FiberGroup steps;
} SelfTest;

static void self_test_free(SelfTest *test) {
    free(test->real_home);
    config_free(&test->config);
    json_decref(test->rows);
    fd_close(&test->listener);
    SSL_CTX_free(test->tls);
    fd_close(&test->signals);
    fd_close(&test->lock);
}

/* Replies with the request's Authorization header, which the gateway must then redact. */
static void answer_request(void *context, int fd) {
    SelfTest *test = context;
    _conn_ Conn conn = {.fd = fd};
    _head_ HttpHead request = {}, response = {.status = 200};
    usec_t deadline = after(REQUEST_TIMEOUT);
    SSL *session = SSL_new(test->tls);
    if (session)
        SSL_set_accept_state(session);
    if (conn_start_tls(&conn, session, deadline) < 0 ||
        http_read_request(&conn, &request, deadline, NULL) < 0)
        return;

    _free_ char *expected = xasprintf("Bearer %s", test->secret.text);
    Str authorization = http_field(&request, STR("Authorization"));
    test->requests++;
    test->saw_secret = str_equal(authorization, str_from(expected));
    http_add_field(&response, STR("Connection"), STR("close"));
    http_send(&conn, &response, authorization, deadline);
    conn_linger(&conn);
}

static void serve_https(void *context) {
    const SelfTest *test = context;
    _group_ FiberGroup connections = {};
    socket_serve(test->listener, &connections, MAX_CONNECTIONS, answer_request, context);
}

static int open_https_server(SelfTest *test, Error *err) {
    _key_pair_ KeyPair ca = {}, server = {};
    _buf_ Buf pem = {};
    TRY(certificate_create_ca("Airlock self-test CA", false, &ca, err));
    TRY(certificate_issue(&ca, ALLOWED_HOST, "DNS:" ALLOWED_HOST ",DNS:" DENIED_HOST, 1, &server, err));
    test->tls = tls_context_new(TLS_server_method());
    if (!SSL_CTX_use_certificate(test->tls, server.certificate) ||
        !SSL_CTX_use_PrivateKey(test->tls, server.key))
        return fail_tls(err, "cannot start the test's HTTPS server");
    certificate_append(&pem, ca.certificate);
    int r = write_file(AT_FDCWD, TEST_CA, buf_str(&pem), 0644);
    if (r < 0)
        return fail_code(err, r, "cannot write to %s", test->real_home);

    const struct sockaddr_in loopback = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    test->listener = tcp_bind((const struct sockaddr *)&loopback, sizeof(loopback));
    if (test->listener < 0 || listen(test->listener, MAX_CONNECTIONS) < 0)
        return fail_errno(err, "cannot listen on loopback");
    return 0;
}

/* Runs `airlock` with these arguments in the throwaway home. `output` may be NULL. */
static int run_airlock(const char *const *arguments, Str input, Buf *output, Error *err) {
    _strv_ Strv argv = {};
    _buf_ Buf ignored = {};
    Error why;
    STRV_ADD(&argv, "/proc/self/exe");
    strv_extend(&argv, arguments);
    int r = subprocess_run(&(Subprocess){.argv = (const char *const *)argv.items,
                                         .input = input,
                                         .output = output ?: &ignored,
                                         .timeout = COMMAND_TIMEOUT},
                           &why);
    if (r >= 0)
        return 0;
    Str rest = str_from(why.message);
    str_strip_prefix(&rest, str_from(argv.items[0]));
    return fail(err, r, "`airlock %s`%s", arguments[0], rest.ptr);
}

#define AIRLOCK(output, err, ...) run_airlock(ARGV(__VA_ARGS__), STR(""), (output), (err))

static int run_script(const char *sandbox, const char *script, Buf *output, Error *err) {
    return AIRLOCK(output, err, "exec", sandbox, "--", "sh", "-c", script);
}

static char *endpoint(const SelfTest *test, const char *host) {
    return xasprintf("%s:%u", host, tcp_local_port(test->listener));
}

static int check_guest_survived(const SelfTest *test, const char *sandbox, Error *err) {
    _buf_ Buf output = {};
    TRY(run_script(sandbox, "grep -qsx sleep /proc/[0-9]*/comm && cat /dev/shm/marker || true", &output,
                   err));
    return streq(buf_cstr(&output), test->marker.text)
               ? 0
               : fail(err, -EIO, "the guest's memory or processes are not as they were saved");
}

static int start_server(SelfTest *test, Error *err) {
    return AIRLOCK(NULL, err, "ls");
}

static int store_secret(SelfTest *test, Error *err) {
    _free_ char *allowed = endpoint(test, ALLOWED_HOST);
    return run_airlock(ARGV("secret", "set", SECRET, "--to", allowed), str_from(test->secret.text), NULL,
                       err);
}

static int boot_template(SelfTest *test, Error *err) {
    return AIRLOCK(NULL, err, "run", "--", "true");
}

static int create_sandbox(SelfTest *test, Error *err) {
    _free_ char *allowed = endpoint(test, ALLOWED_HOST);
    return AIRLOCK(NULL, err, "create", "--name", SANDBOX, "--ttl", "2h", "--allow", allowed, "--secret",
                   SECRET);
}

/* Leaves a process and a file in memory, for check_guest_survived() to find. */
static int run_commands(SelfTest *test, Error *err) {
    _free_ char *script = xasprintf("printf %s >/dev/shm/marker", test->marker.text);
    TRY(AIRLOCK(NULL, err, "exec", "--detach", SANDBOX, "--", "sleep", "1d"));
    return run_script(SANDBOX, script, NULL, err);
}

static int send_secret(SelfTest *test, Error *err) {
    _buf_ Buf output = {};
    _free_ char *allowed = endpoint(test, ALLOWED_HOST),
                *script =
                    xasprintf("echo $" SECRET "; curl --fail --silent --show-error https://%s/", allowed);
    TRY(run_script(SANDBOX, script, &output, err));
    if (!test->saw_secret)
        return fail(err, -EIO, "the gateway did not add the secret to the request");
    if (strstr(buf_cstr(&output), test->secret.text))
        return fail(err, -EIO, "the guest saw the secret");
    return 0;
}

static int try_denied_host(SelfTest *test, Error *err) {
    unsigned before = test->requests;
    _free_ char *denied = endpoint(test, DENIED_HOST),
                *script = xasprintf("curl --silent https://%s/ || true", denied);
    TRY(run_script(SANDBOX, script, NULL, err));
    return test->requests == before ? 0 : fail(err, -EIO, "the guest reached a host that no rule allows");
}

static int take_checkpoint(SelfTest *test, Error *err) {
    return AIRLOCK(NULL, err, "checkpoint", SANDBOX);
}

static int roll_back(SelfTest *test, Error *err) {
    TRY(run_script(SANDBOX, "rm /dev/shm/marker", NULL, err));
    TRY(AIRLOCK(NULL, err, "rollback", SANDBOX));
    return check_guest_survived(test, SANDBOX, err);
}

static int fork_sandbox(SelfTest *test, Error *err) {
    _buf_ Buf output = {};
    Str line, rest;
    TRY(AIRLOCK(&output, err, "fork", SANDBOX));
    str_cut(buf_str(&output), '\n', &line, &rest);
    _free_ char *id = str_dup(line);
    return check_guest_survived(test, id, err);
}

static int suspend_sandbox(SelfTest *test, Error *err) {
    return AIRLOCK(NULL, err, "suspend", SANDBOX);
}

static int resume_sandbox(SelfTest *test, Error *err) {
    TRY(AIRLOCK(NULL, err, "resume", SANDBOX));
    return check_guest_survived(test, SANDBOX, err);
}

static const struct {
    const char *name;
    int (*run)(SelfTest *test, Error *err);
    const char *success;
} steps[] = {
    {"server", start_server, "started in a throwaway home"},
    {"secret", store_secret, "stored"},
    {"boot", boot_template, "booted the template `base`, and took its snapshot"},
    {"create", create_sandbox, "restored a sandbox from that snapshot"},
    {"exec", run_commands, "ran two commands"},
    {"egress", send_secret, "a loopback HTTPS server got the secret, and the guest did not"},
    {"denial", try_denied_host, "a host with no rule was not reached"},
    {"checkpoint", take_checkpoint, "saved its memory and disk"},
    {"rollback", roll_back, "its memory and processes came back"},
    {"fork", fork_sandbox, "the copy has its memory and processes"},
    {"suspend", suspend_sandbox, "moved it to disk"},
    {"resume", resume_sandbox, "its memory and processes came back"},
};

static void replace_all(Buf *text, const char *old, const char *replacement) {
    _buf_ Buf result = {};
    const char *rest = buf_cstr(text);
    for (const char *found; old && (found = strstr(rest, old)); rest = found + strlen(old))
        buf_printf(&result, "%.*s%s", (int)(found - rest), rest, replacement);
    buf_append(&result, str_from(rest));
    buf_clear(text);
    buf_move(text, &result);
}

/* `started` is 0 for a row that is not timed. An error may name the operator's paths, so those are replaced.
 */
static void add_row(SelfTest *test, const char *name, int result, usec_t started, const char *detail) {
    _buf_ Buf text = {};
    buf_append(&text, str_from(detail));
    replace_all(&text, test->config.cpu_template, "CPU_TEMPLATE");
    replace_all(&text, test->real_home, "$AIRLOCK_HOME");
    json_t *elapsed = started ? json_integer((json_int_t)((clock_now() - started) / MSEC)) : NULL;
    json_array_append_new(test->rows, json_pack("{ss, ss, so*, so}", "check", name, "result",
                                                result < 0 ? "problem" : "ok", "ms", elapsed, "detail",
                                                json_sanitized(buf_str(&text))));
    test->has_failed |= result < 0;
}

static int describe_host(SelfTest *test, Error *err) {
    const VmmDriver *driver;
    json_auto_t *platform = NULL;
    TRY(vmm_choose(test->config.vmm, false, &driver, err));
    TRY(platform_get(driver, &platform, err));
    int cgroups = TRY(cgroup_version(err));
    _free_ char *host = xasprintf("Linux %s on %s, with cgroup v%d", json_text(platform, "host_kernel"),
                                  arch.name, cgroups),
                *cpu = xasprintf("%s%s", json_text(platform, "cpu"),
                                 test->config.cpu_template ? ", with a CPU template" : ""),
                *vmm = xasprintf("%s %s: %s", driver->name, json_text(platform, "vmm_version"),
                                 driver->isolation);
    add_row(test, "airlock", 0, 0, AIRLOCK_VERSION);
    add_row(test, "host", 0, 0, host);
    add_row(test, "processor", 0, 0, cpu);
    add_row(test, "vmm", 0, 0, vmm);
    return 0;
}

/* Each step needs those before it, so the first failure ends the test. */
static void run_steps(void *context) {
    SelfTest *test = context;
    FOR_EACH(step, steps) {
        Error why = {};
        usec_t started = clock_now();
        int r = step->run(test, &why);
        add_row(test, step->name, r, started,
                r == -ECANCELED ? "interrupted"
                : r < 0         ? error_message(r, &why)
                                : step->success);
        if (r < 0)
            return;
    }
}

static void cancel_on_signal(void *context) {
    SelfTest *test = context;
    if (fd_wait(test->signals, POLLIN, NEVER) == 0)
        fiber_group_cancel(&test->steps);
}

/* Takes over only the settings that change how a guest runs or is saved. JSON is valid YAML. */
static int write_config(const SelfTest *test) {
    _buf_ Buf text = {};
    json_auto_t *config =
        json_pack("{ss, ss*, sb, s{s{ss, ss}, s[s], ss+}}", "vmm", test->config.vmm, "cpu_template",
                  test->config.cpu_template, "encrypt_saves", test->config.encrypt_saves, "egress", "hosts",
                  ALLOWED_HOST, "127.0.0.1", DENIED_HOST, "127.0.0.1", "private", "127.0.0.1/32", "ca_file",
                  test->real_home, "/" TEST_CA);
    if (!config)
        return -EILSEQ;
    json_append(&text, config);
    return write_file(AT_FDCWD, TEST_HOME "/" HOME_CONFIG, buf_str(&text), 0644);
}

static int make_test_home(const SelfTest *test, Error *err) {
    static const char *const linked[] = {HOME_IMAGES, HOME_FIRECRACKER};
    int r = make_folder(AT_FDCWD, TEST_HOME, 0755) ?: write_config(test);
    if (r < 0)
        return fail_code(err, r, "cannot make %s/" TEST_HOME, test->real_home);
    FOR_EACH(name, linked)
        if (path_exists(*name))
            TRY(subprocess_run(
                &(Subprocess){.argv = ARGV("cp", "--archive", "--link", "-H", *name, TEST_HOME),
                              .timeout = COMMAND_TIMEOUT},
                err));
    return 0;
}

static int list_sandboxes(json_t **ret, Error *err) {
    _buf_ Buf text = {};
    TRY(AIRLOCK(&text, err, "ls", "--json"));
    return json_parse(buf_str(&text), 0, ret, err);
}

/* The server removes the sandbox of an interrupted `run` by itself, and may do so before `rm` gets there. So
 * a failure counts only if a sandbox is left. */
static int remove_sandboxes(Error *err) {
    json_auto_t *before = NULL, *left = NULL;
    int r = 0;
    TRY(list_sandboxes(&before, err));
    for (size_t i = 0; i < json_array_size(before); i++)
        r = AIRLOCK(NULL, err, "rm", json_text(json_array_get(before, i), "id")) ?: r;
    if (r < 0)
        TRY(list_sandboxes(&left, err));
    return json_array_size(left) > 0 ? r : 0;
}

/* The files stay if a sandbox could not be removed, so that the next test can find it and try again. */
static int remove_test_home(const SelfTest *test, Error *err) {
    if (path_exists(TEST_HOME "/" HOME_JAILS)) { /* so a server has run there */
        TRY(remove_sandboxes(err));
        TRY(AIRLOCK(NULL, err, "shutdown"));
    }
    int r = remove_tree(AT_FDCWD, TEST_HOME);
    return r < 0 ? fail_code(err, r, "cannot remove %s/" TEST_HOME, test->real_home) : 0;
}

static int enter_real_home(SelfTest *test, Error *err) {
    _template_ Template base = TEMPLATE_CLOSED;
    _buf_ Buf text = {};
    TRY(require_root("`airlock doctor --self-test`", err));
    if (chdir(home_path()) < 0 || !path_exists(HOME_KERNEL))
        return fail(err, ERR_NOT_SET_UP, "%s is not set up; run `sudo airlock setup`", home_path());
    TRY(home_enter(err));
    TRY(template_open(NULL, "base", &base, err));
    TRY(config_read(&text, err));
    test->real_home = xstrdup(home_path());
    return config_parse(buf_str(&text), &test->config, err);
}

/* Returns a descriptor that holds the lock. */
static int lock_test_folder(Error *err) {
    int r = make_folder(AT_FDCWD, TEST_FOLDER, 0700);
    _close_ int folder = r < 0 ? r : open_folder(AT_FDCWD, TEST_FOLDER);
    if (folder < 0)
        return fail_code(err, folder, "cannot make %s/" TEST_FOLDER, home_path());
    if (flock(folder, LOCK_EX | LOCK_NB) < 0)
        return fail(err, -EBUSY, "another self-test is running in %s; wait for it to finish", home_path());
    return fd_take(&folder);
}

static int run_in_test_home(SelfTest *test, Error *err) {
    _group_ FiberGroup background = {};
    TRY(open_https_server(test, err));
    TRY(make_test_home(test, err));
    fiber_spawn(&background, serve_https, test);
    fiber_spawn(&background, cancel_on_signal, test);
    fiber_spawn(&test->steps, run_steps, test);
    return fiber_group_wait_below(&test->steps, 1, NEVER);
}

int self_test_run(json_t **ret, Error *err) {
    _cleanup_(self_test_free) SelfTest test = {.rows = json_array(),
                                               .secret = random_hex(16),
                                               .marker = random_hex(16),
                                               .lock = -1,
                                               .listener = -1,
                                               .signals = -1};
    TRY(enter_real_home(&test, err));
    TRY(describe_host(&test, err));
    test.lock = TRY(lock_test_folder(err));
    test.signals = TRY(SIGNALS_OPEN(SIGINT, SIGTERM, SIGHUP));

    /* Variables such as AIRLOCK_URL would send the commands to a real server. */
    _free_ char *test_home = xasprintf("%s/" TEST_HOME, test.real_home);
    if (clearenv() != 0 || setenv("AIRLOCK_HOME", test_home, 1) < 0)
        return fail_errno(err, "cannot set AIRLOCK_HOME");
    TRY(remove_test_home(&test, err));

    int result = run_in_test_home(&test, err);
    Error why = {};
    usec_t started = clock_now();
    int r = remove_test_home(&test, &why) ?: remove_tree(AT_FDCWD, TEST_FOLDER);
    TRY(result);
    add_row(&test, "clean-up", r, started, r < 0 ? error_message(r, &why) : "removed the throwaway home");
    *ret = TAKE(test.rows);
    return test.has_failed;
}
