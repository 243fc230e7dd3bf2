/* The `base` template: Debian with the tools that a coding agent expects. */
#include "image/base.h"

#include "base/crypto.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/tool.h"
#include "image/debian.h"
#include "image/filesystem.h"
#include "image/template.h"

#define DRAFT SETUP_SCRATCH "/base"
#define PACKAGES                                                                                   \
    "bash,ca-certificates,curl,git,iproute2,nodejs,npm,openssh-client,procps,python3,python3-pip," \
    "python3-venv,sudo,wget"

/* Runs on the host, with the tree as $1. */
#define CUSTOMIZE                                                                       \
    "set -e\n"                                                                          \
    "chroot \"$1\" useradd --create-home --uid 1000 --shell /bin/bash user\n"           \
    "cat > \"$1/etc/sudoers.d/user\" <<END\n"                                           \
    "user ALL=(ALL:ALL) NOPASSWD: ALL\n"                                                \
    "Defaults env_keep += \"SSL_CERT_FILE REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS\"\n"   \
    "Defaults env_keep += \"AWS_CA_BUNDLE GRPC_DEFAULT_SSL_ROOTS_FILE_PATH\"\n"         \
    "Defaults env_keep += \"PIP_INDEX_URL NPM_CONFIG_REGISTRY\"\n"                      \
    "END\n"                                                                             \
    "chmod 440 \"$1/etc/sudoers.d/user\"\n"                                             \
    "printf '[global]\\nbreak-system-packages = true\\n' > \"$1/etc/pip.conf\"\n"       \
    "sed -i 's|://[^/]*@|://|' \"$1/etc/apt/sources.list\"\n" /* a mirror's password */ \
    "rm -f \"$1/etc/hostname\" \"$1/etc/resolv.conf\" \"$1/etc/dpkg/dpkg.cfg.d/99mmdebstrap\"\n"

static int write_settings(Error *err) {
    json_auto_t *settings = json_pack(
        "{si, ss, s{ss, ss}}", "version", TEMPLATE_VERSION, "user", "user", "env", "LANG", "C.UTF-8", "PATH",
        "/home/user/.local/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
    Sha256 content;
    _buf_ Buf text = {};
    _close_ int image = open_at(AT_FDCWD, DRAFT "/" TEMPLATE_IMAGE, O_RDONLY, 0);
    int r = sha256_of_sparse_file(image, &content);
    if (r < 0)
        return fail_code(err, r, "cannot read the template's image");
    template_stamp(settings, content.hex);
    json_append(&text, settings);
    r = write_file_atomically(DRAFT "/" TEMPLATE_SETTINGS, buf_str(&text), 0444);
    return r < 0 ? fail_code(err, r, "cannot write the template") : 0;
}

int base_template_install(Error *err) {
    TRY(debian_unpack(ARGV("--variant=apt", "--include=" PACKAGES, "--dpkgopt=force-unsafe-io",
                           "--dpkgopt=path-exclude=/usr/share/doc/*",
                           "--dpkgopt=path-include=/usr/share/doc/*/copyright",
                           "--dpkgopt=path-exclude=/usr/share/locale/*", "--customize-hook=" CUSTOMIZE),
                      err));
    log_line("  making the image");
    if (make_folder(AT_FDCWD, DRAFT, 0755) < 0 || make_folder(AT_FDCWD, HOME_TEMPLATES, 0755) < 0)
        return fail_errno(err, "cannot write the template");
    TRY(filesystem_make_image(DRAFT "/" TEMPLATE_IMAGE, DEBIAN_TREE, err));
    TRY(write_settings(err));
    int r = rename_durably(DRAFT, BASE_TEMPLATE);
    return r < 0 ? fail_code(err, r, "cannot install the template") : 0;
}
