#include "setup/kernel.h"

#include <fnmatch.h>
#include <glob.h>
#include <libgen.h>
#include <zstd.h>

#include "async/subprocess.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "setup/debian.h"
#include "vmm/arch.h"

#define DRAFT SETUP_SCRATCH "/kernel"
#define MODULES_ARCHIVE "modules.cpio" /* the part of the initramfs that comes from the kernel's package */
#define MAX_KERNEL (256 * MIB)
#define MAX_INITRD (64 * MIB)

/* Guest init loads these at boot, in this order, which satisfies their dependencies. */
static const char *const boot_modules[] = {
    "drivers/virtio/virtio_mmio",
    "drivers/block/virtio_blk",
    "net/core/failover",
    "drivers/net/net_failover",
    "drivers/net/virtio_net",
    "net/vmw_vsock/vsock",
    "net/vmw_vsock/vmw_vsock_virtio_transport_common",
    "net/vmw_vsock/vmw_vsock_virtio_transport",
    "fs/overlayfs/overlay",
    "drivers/virtio/virtio_balloon",
    "net/ipv4/inet_diag",
    "net/ipv4/tcp_diag",
};

/* The other modules stay in each guest's memory, so those for hardware that no guest has are left out. The
 * first pattern that matches a folder or a file decides, and what matches none is kept. */
static const struct {
    const char *pattern;
    bool is_kept;
} module_choices[] = {
    {"arch/*/crypto", true},  {"arch/*/lib", true},    {"arch/*/*", false},   {"drivers/net/ethernet", false},
    {"drivers/net", true},    {"drivers/block", true}, {"drivers/dax", true}, {"drivers/md", true},
    {"drivers/virtio", true}, {"drivers/*", false},    {"sound", false},      {"virt", false},
};

DEFINE_CLEANUP(ZSTD_DCtx *, ZSTD_freeDCtx)

static uint32_t little_endian_at(Str image, size_t offset) {
    return __builtin_bswap32(read_u32(&(Reader){.rest = str_skip(image, offset)}));
}

/* The x86 boot protocol's header says where the payload is. */
static Str find_payload(Str vmlinuz) {
    enum {
        SECTOR = 512,
        SETUP_SECTORS = 0x1f1,
        PAYLOAD_OFFSET = 0x248,
        PAYLOAD_LENGTH = 0x24c
    };
    size_t code = (size_t)((little_endian_at(vmlinuz, SETUP_SECTORS) & 0xff) + 1) * SECTOR;
    return str_head(str_skip(vmlinuz, code + little_endian_at(vmlinuz, PAYLOAD_OFFSET)),
                    little_endian_at(vmlinuz, PAYLOAD_LENGTH));
}

/* Firecracker and QEMU boot the ELF file that is compressed inside an x86 vmlinuz. */
static int decompress_kernel(Str vmlinuz, Buf *elf, Error *err) {
    Str payload = find_payload(vmlinuz);
    _cleanup_(ZSTD_freeDCtxp) ZSTD_DCtx *context = ZSTD_createDCtx();
    ZSTD_inBuffer in = {payload.ptr, payload.len, 0};
    for (size_t wanted = 1; wanted != 0;) {
        ZSTD_outBuffer out = {buf_reserve(elf, MIB), MIB, 0};
        wanted = ZSTD_decompressStream(context, &out, &in);
        buf_commit(elf, out.pos);
        if (ZSTD_isError(wanted) || buf_len(elf) > MAX_KERNEL ||
            (wanted && in.pos == in.size && out.pos == 0))
            return fail(err, -EBADMSG, "Debian's kernel is not packed as expected; upgrade Airlock");
    }
    return 0;
}

static int find_one(const char *pattern, char **ret, Error *err) {
    _cleanup_(globfree) glob_t found = {};
    if (glob(pattern, 0, NULL, &found) != 0 || found.gl_pathc != 1)
        return fail(err, -ENOENT, "Debian's kernel package lacks %s; upgrade Airlock", pattern);
    *ret = xstrdup(found.gl_pathv[0]);
    return 0;
}

static int save(const char *path, const Buf *bytes, Error *err) {
    int r = write_file_atomically(path, buf_str(bytes), 0444);
    return r < 0 ? fail_code(err, r, "cannot write the kernel into %s", home_path()) : 0;
}

static int copy_kernel(Error *err) {
    _free_ char *path = NULL;
    _buf_ Buf packed = {}, elf = {};
    TRY(find_one(DEBIAN_TREE "/boot/vmlinuz-*", &path, err));
    int r = read_file(AT_FDCWD, path, MAX_KERNEL, &packed);
    if (r < 0)
        return fail_code(err, r, "cannot read %s", path);
    if (arch.kernel_is_packed)
        TRY(decompress_kernel(buf_str(&packed), &elf, err));
    return save(DRAFT "/vmlinux", arch.kernel_is_packed ? &elf : &packed, err);
}

static void cpio_pad(Buf *archive) {
    buf_put_uint(archive, 0, -buf_len(archive) % 4);
}

/* The "newc" format of cpio. No time or owner goes in, so the same files give the same archive. */
static void cpio_add(Buf *archive, const char *name, unsigned mode, Str content) {
    const size_t fields[] = {0, mode, 0, 0, 1, 0, content.len, 0, 0, 0, 0, strlen(name) + 1, 0};
    buf_append(archive, STR("070701"));
    FOR_EACH(field, fields)
        buf_printf(archive, "%08zx", *field);
    buf_append(archive, (Str){name, strlen(name) + 1});
    cpio_pad(archive);
    buf_append(archive, content);
    cpio_pad(archive);
}

static int append_file(Buf *out, const char *path, Error *err) {
    int r = read_file(AT_FDCWD, path, MAX_INITRD, out);
    return r < 0 ? fail(err, r, "cannot read %s: %s; build or install Airlock again", path, error_text(r))
                 : 0;
}

static int cpio_add_file(Buf *archive, const char *name, unsigned mode, const char *path, Error *err) {
    _buf_ Buf content = {};
    TRY(append_file(&content, path, err));
    cpio_add(archive, name, S_IFREG | mode, buf_str(&content));
    return 0;
}

static int cpio_add_tree(Buf *archive, const char *name, const char *path, Error *err) {
    _strv_ Strv names = {};
    if (list_folder(AT_FDCWD, path, &names) < 0)
        return cpio_add_file(archive, name, 0644, path, err);
    cpio_add(archive, name, S_IFDIR | 0755, STR(""));
    for (size_t i = 0; i < names.count; i++) {
        _free_ char *inner_name = xasprintf("%s/%s", name, names.items[i]),
                    *inner_path = xasprintf("%s/%s", path, names.items[i]);
        TRY(cpio_add_tree(archive, inner_name, inner_path, err));
    }
    return 0;
}

/* It is unpacked here, so that no boot has to. */
static int add_boot_module(Buf *archive, const char *tree, size_t index, Error *err) {
    const char *module = boot_modules[index];
    _free_ char *path = xasprintf("%s/kernel/%s.ko.xz", tree, module),
                *name = xasprintf("boot-modules/%02zu-%s.ko", index, strrchr(module, '/') + 1);
    _buf_ Buf content = {};
    if (!path_exists(path))
        return fail(err, -ENOENT, "Debian's kernel package lacks %s; upgrade Airlock", module);
    TRY(subprocess_run(&(Subprocess){.argv = ARGV("xz", "--decompress", "--stdout", path),
                                     .output = &content,
                                     .timeout = MINUTE},
                       err));
    cpio_add(archive, name, S_IFREG | 0644, buf_str(&content));
    return 0;
}

static bool is_kept(const char *path) {
    FOR_EACH(choice, module_choices)
        if (fnmatch(choice->pattern, path, FNM_PATHNAME) == 0)
            return choice->is_kept;
    return true;
}

/* `prefix` is empty, or a folder below `top` and a slash. */
static void remove_unwanted(int top, const char *prefix) {
    _strv_ Strv names = {};
    list_folder(top, *prefix ? prefix : ".", &names);
    for (size_t i = 0; i < names.count; i++) {
        _free_ char *path = xasprintf("%s%s", prefix, names.items[i]), *below = xasprintf("%s/", path);
        if (is_kept(path))
            remove_unwanted(top, below);
        else
            remove_tree(top, path);
    }
}

/* Debian's own depmod writes the index, as the host may have none. */
static int index_modules(const char *tree, Error *err) {
    _free_ char *folder = xasprintf("%s/kernel", tree);
    _close_ int top = open_folder(AT_FDCWD, folder);
    remove_unwanted(top, "");
    const char *release = strrchr(tree, '/') + 1;
    int r = subprocess_run(&(Subprocess){.argv = ARGV("chroot", DEBIAN_TREE, "/usr/sbin/depmod", release),
                                         .timeout = 10 * MINUTE},
                           err);
    if (r < 0)
        return fail_context(err, r, "cannot index the kernel's modules");

    /* It succeeds even if it can read none of them. */
    _free_ char *aliases = xasprintf("%s/modules.alias", tree);
    _buf_ Buf text = {};
    TRY(append_file(&text, aliases, err));
    return strstr(buf_cstr(&text), "\nalias ")
               ? 0
               : fail(err, -EBADMSG, "Debian's modules are not packed as expected; upgrade Airlock");
}

/* src/guest/modules.c reads these folders. */
static int pack_modules(Error *err) {
    _free_ char *tree = NULL;
    _buf_ Buf archive = {};
    TRY(find_one(DEBIAN_TREE "/usr/lib/modules/[0-9]*", &tree, err));
    cpio_add(&archive, "boot-modules", S_IFDIR | 0755, STR(""));
    for (size_t i = 0; i < COUNT(boot_modules); i++)
        TRY(add_boot_module(&archive, tree, i, err));

    TRY(index_modules(tree, err));
    cpio_add(&archive, "airlock", S_IFDIR | 0755, STR(""));
    TRY(cpio_add_tree(&archive, "airlock/modules", tree, err));
    cpio_add(&archive, "TRAILER!!!", 0, STR(""));
    return save(DRAFT "/" MODULES_ARCHIVE, &archive, err);
}

bool kernel_is_installed(void) {
    return path_exists(HOME_KERNEL_FOLDER "/" MODULES_ARCHIVE);
}

int kernel_install(Error *err) {
    /* By its metapackage, since point releases leave the archive. depmod needs the link /lib from base-files,
     * and liblzma. */
    _free_ char *packages =
        xasprintf("--include=base-files,kmod,liblzma5,linux-image-cloud-%s", arch.debian_name);
    TRY(debian_unpack(DEBIAN_SUITE, ARGV("--variant=extract", packages), err));

    if (make_folder(AT_FDCWD, DRAFT, 0755) < 0)
        return fail_errno(err, "cannot write the kernel into %s", home_path());
    TRY(copy_kernel(err));
    TRY(pack_modules(err));
    int r = remove_tree(AT_FDCWD, HOME_KERNEL_FOLDER) ?: rename_durably(DRAFT, HOME_KERNEL_FOLDER);
    return r < 0 ? fail_code(err, r, "cannot install the kernel") : 0;
}

static int pack_initrd(Buf *archive, Error *err) {
    _free_ char *program = realpath("/proc/self/exe", NULL);
    if (!program)
        return fail_errno(err, "cannot find airlock-guest");
    _free_ char *init = xasprintf("%s/airlock-guest", dirname(program));
    TRY(cpio_add_file(archive, "init", 0755, init, err));
    return append_file(archive, HOME_KERNEL_FOLDER "/" MODULES_ARCHIVE, err);
}

int initrd_install(Error *err) {
    _buf_ Buf archive = {}, installed = {};
    TRY(pack_initrd(&archive, err));
    if (read_file(AT_FDCWD, HOME_INITRD, MAX_INITRD, &installed) == 0 &&
        str_equal(buf_str(&archive), buf_str(&installed)))
        return 0;
    int r = write_file_atomically(HOME_INITRD, buf_str(&archive), 0444);
    return r < 0 ? fail_code(err, r, "cannot write %s/" HOME_INITRD, home_path()) : 1;
}
