#include "setup/firecracker_release.h"

#include <stdio.h>

#include "async/subprocess.h"
#include "base/alloc.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/log.h"
#include "crypto/primitives.h"
#include "setup/debian.h"
#include "vmm/arch.h"

#define RELEASES "https://github.com/firecracker-microvm/firecracker/releases/download/"
#define DRAFT SETUP_SCRATCH "/firecracker"
#define ORIGIN "origin" /* a digest of what was installed */
#define MAX_PROGRAM (256 * MIB)

static const char *const programs[] = {"firecracker", "jailer"};

static bool is_installed(const char *origin) {
    _buf_ Buf text = {};
    return read_file(AT_FDCWD, HOME_FIRECRACKER "/" ORIGIN, KIB, &text) == 0 &&
           str_equal_nocase(buf_str(&text), str_from(origin));
}

static int add_program(const char *name, Str bytes, Error *err) {
    _free_ char *path = xasprintf(DRAFT "/%s", name);
    int r = make_folder(AT_FDCWD, DRAFT, 0755);
    if (r >= 0)
        r = write_file_atomically(path, bytes, 0755);
    if (r < 0)
        return fail_code(err, r, "cannot write %s into %s", name, home_path());

    _buf_ Buf output = {};
    _free_ char *absolute = xasprintf("%s/%s", home_path(), path);
    r = subprocess_run(
        &(Subprocess){.argv = ARGV(absolute, "--version"), .output = &output, .timeout = MINUTE}, NULL);
    if (r < 0 || strncasecmp(buf_cstr(&output), name, strlen(name)) != 0)
        return fail(err, ERR_INCOMPATIBLE, "that `%s` does not run here; supply a static build for %s", name,
                    arch.name);
    return 0;
}

static int commit(const char *origin, Error *err) {
    int r = write_file_atomically(DRAFT "/" ORIGIN, str_from(origin), 0444);
    if (r >= 0 && renameat2(AT_FDCWD, DRAFT, AT_FDCWD, HOME_FIRECRACKER, RENAME_EXCHANGE) < 0)
        r = rename_durably(DRAFT, HOME_FIRECRACKER);
    return r < 0 ? fail_code(err, r, "cannot install Firecracker") : 1;
}

static int fetch(const char *url, const char *expected, Buf *archive, Error *err) {
    log_line("downloading %s", url);
    Error why;
    if (subprocess_run(&(Subprocess){.argv = ARGV("curl", "--disable", "--fail", "--silent", "--show-error",
                                                  "--location", "--proto", "=http,https", "--connect-timeout",
                                                  "30", "--max-filesize", "256M", "--url", url),
                                     .output = archive,
                                     .timeout = HOUR},
                       &why) < 0)
        return fail(err, -EIO, "cannot download Firecracker: %s; name a mirror with --firecracker-url",
                    why.message);

    Sha256 found = sha256(buf_str(archive));
    if (!str_equal_nocase(str_from(found.hex), str_from(expected)))
        return fail(err, -EBADMSG, "the download has the SHA-256 %s, not %s; check where it came from",
                    found.hex, expected);
    return 0;
}

int firecracker_download(const char *url, const char *sha256, Error *err) {
    _free_ char *pinned =
        xasprintf(RELEASES FIRECRACKER_VERSION "/firecracker-" FIRECRACKER_VERSION "-%s.tgz", arch.name);
    sha256 = sha256 ?: arch.firecracker_sha256;
    if (is_installed(sha256))
        return 0;

    _buf_ Buf archive = {};
    TRY(fetch(url ?: pinned, sha256, &archive, err));
    FOR_EACH(name, programs) {
        _free_ char *member = xasprintf("release-*/%s-v*-%s", *name, arch.name);
        _buf_ Buf program = {};
        TRY(subprocess_run(
            &(Subprocess){.argv = ARGV("tar", "--extract", "--gzip", "--to-stdout", "--wildcards", member),
                          .input = buf_str(&archive),
                          .output = &program,
                          .timeout = 10 * MINUTE},
            err));
        TRY(add_program(*name, buf_str(&program), err));
    }
    return commit(sha256, err);
}

int firecracker_copy(const char *folder, Error *err) {
    _buf_ Buf both = {};
    FOR_EACH(name, programs) {
        _free_ char *path = xasprintf("%s/%s", folder, *name);
        size_t start = buf_len(&both);
        int r = read_file(AT_FDCWD, path, MAX_PROGRAM, &both);
        if (r < 0)
            return fail(err, r, "cannot read %s: %s; name a folder that holds `firecracker` and `jailer`",
                        path, error_text(r));
        TRY(add_program(*name, str_skip(buf_str(&both), start), err));
    }
    Sha256 origin = sha256(buf_str(&both));
    return is_installed(origin.hex) ? 0 : commit(origin.hex, err);
}
