#include "launcher/prepare_home.h"

#include <unistd.h>

#include "async/subprocess.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/memfd.h"
#include "base/text.h"
#include "config/membership.h"
#include "launcher/jail.h"
#include "launcher/uids.h"

#define SYSTEM_ROOTS "/etc/ssl/certs/ca-certificates.crt"
#define MASTER_KEY_CREDENTIAL "airlock-master-key"
#define MAX_ROOTS (16 * MIB)

int home_lock(Error *err) {
    _close_ int lock = open_at(AT_FDCWD, HOME_LOCK, O_RDWR | O_CREAT, 0600);
    if (lock >= 0 && fcntl(lock, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK, .l_len = getpid()}) == 0)
        return fd_take(&lock);
    if (errno == EWOULDBLOCK)
        return fail(err, -EBUSY, "a server is already running for %s; stop it with `airlock shutdown`",
                    home_path());
    return fail_errno(err, "cannot lock %s", home_path());
}

/* A home that was copied or restored has files owned by another range of uids, so they are changed to
 * ours. */
static int ensure_owned_folder(const char *path, uid_t uid, Error *err) {
    struct stat status;
    if (make_folder(AT_FDCWD, path, 0700) < 0 || stat(path, &status) < 0)
        return fail_errno(err, "cannot make %s/%s", home_path(), path);
    if (status.st_uid == uid)
        return 0;
    _free_ char *owner = xasprintf("+%u:+%u", uid, uid);
    return subprocess_run(&(Subprocess){.argv = ARGV("chown", "-RPh", owner, path), .timeout = 10 * MINUTE},
                          err);
}

/* A process of the server's could put another folder at this path, with links to root's files in it. So the
 * folder is opened once, and is descended into only if it is a filesystem of its own, which has no such
 * links. A plain folder's files have changed their owner along with the rest of the state. */
static int ensure_owned_work_folder(uid_t uid, Error *err) {
    _close_ int folder = open_beneath(AT_FDCWD, HOME_WORK, O_RDONLY | O_DIRECTORY);
    struct stat work, state;
    if (folder < 0 || fstat(folder, &work) < 0 || stat(HOME_STATE, &state) < 0)
        return fail_errno(err, "cannot open %s/" HOME_WORK, home_path());
    if (work.st_dev != state.st_dev)
        return ensure_owned_folder(fd_folder_for_child(folder).text, uid, err);
    return fchown(folder, uid, uid) < 0 ? fail_errno(err, "cannot make %s/" HOME_WORK, home_path()) : 0;
}

static int add_roots(const char *path, const char *setting, Buf *roots, Error *err) {
    _buf_ Buf text = {};
    int r = text_read_file(path, MAX_ROOTS, &text, err);
    if (r == -EILSEQ)
        return fail_context(err, r, "cannot use %s", path);
    if (r < 0 || !strstr(buf_cstr(&text), "-----BEGIN CERTIFICATE-----"))
        return fail(err, -EINVAL, "cannot use %s: %s; correct %s", path,
                    r < 0 ? error_text(r) : "it holds no PEM certificate", setting);
    buf_move(roots, &text);
    buf_append(roots, STR("\n"));
    return 0;
}

int trusted_roots_load(const EgressConfig *egress, const char *aws_bundle, Error *err) {
    _buf_ Buf roots = {};
    _free_ char *setting = xasprintf("egress.ca_file in %s/" HOME_CONFIG, home_path());
    if (egress->ca_file)
        TRY(add_roots(egress->ca_file, setting, &roots, err));
    if (aws_bundle)
        TRY(add_roots(aws_bundle, "AWS_CA_BUNDLE, or the profile's ca_bundle", &roots, err));
    read_file(AT_FDCWD, SYSTEM_ROOTS, MAX_ROOTS, &roots);

    /* Keep only the certificates: gateways can read the result, and the operator's file may hold a private
     * key too. */
    _buf_ Buf certificates = {};
    bool inside = false;
    for (Str rest = buf_str(&roots), line; str_next(&rest, '\n', &line);) {
        line = str_trim(line);
        inside |= str_equal(line, STR("-----BEGIN CERTIFICATE-----"));
        if (inside)
            buf_printf(&certificates, "%.*s\n", (int)line.len, line.ptr);
        inside &= !str_strip_prefix(&line, STR("-----END"));
    }
    int fd = memfd_create_readonly("roots", buf_str(&certificates));
    return fd < 0 ? fail_code(err, fd, "cannot load the trusted CA certificates") : fd;
}

int home_prepare(const Config *config, Launcher *ret, WorkFs *work, Error *err) {
    TRY(uids_claim(home_path(), &ret->uids, err));
    TRY(ensure_owned_folder(HOME_STATE, ret->uids + UID_SERVER, err));
    TRY(ensure_owned_folder(HOME_VAULT, ret->uids + UID_VAULT, err));
    if (home_is_node()) {
        TRY(ensure_owned_folder(HOME_UPLINK, ret->uids + UID_UPLINK, err));
        chmod(HOME_UPLINK, 0711);
    }
    TRY(jails_prepare(err));
    if (make_folder(AT_FDCWD, HOME_RUN, 0755) < 0 || make_folder(AT_FDCWD, HOME_EMPTY, 0555) < 0)
        return fail_errno(err, "cannot make %s/" HOME_RUN, home_path());
    TRY(work_fs_open(work, err));
    TRY(ensure_owned_work_folder(ret->uids + UID_SERVER, err));
    ret->roots = TRY(trusted_roots_load(&config->egress, NULL, err));
    return 0;
}

int master_keys_read(const Config *config, Error *err) {
    const char *credentials = getenv("CREDENTIALS_DIRECTORY");
    _free_ char *credential = credentials ? xasprintf("%s/" MASTER_KEY_CREDENTIAL, credentials) : NULL;
    const char *path = config->master_key ?: credential && path_exists(credential) ? credential : NULL;
    _buf_ Buf text = {};
    int r = path ? text_read_file(path, 4 * KIB, &text, err) : 0;
    if (r == -EILSEQ)
        return fail_context(err, -ENOKEY, "cannot read the master key %s", path);
    if (r < 0 || (path && !buf_cstr(&text)[strspn(buf_cstr(&text), " \t\r\n")]))
        return fail(err, -ENOKEY, "cannot read the master key %s: %s; correct master_key in %s/" HOME_CONFIG,
                    path, r < 0 ? error_text(r) : "it is empty", home_path());
    int fd = memfd_create_readonly("keys", buf_str(&text));
    return fd < 0 ? fail_code(err, fd, "cannot copy the master key into memory") : fd;
}
