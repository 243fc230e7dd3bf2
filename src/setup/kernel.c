#include "setup/kernel.h"

#include <glob.h>
#include <libgen.h>
#include <zstd.h>

#include "async/subprocess.h"
#include "base/alloc.h"
#include "base/fs.h"
#include "setup/debian.h"
#include "vmm/arch.h"

#define DRAFT SETUP_SCRATCH "/kernel"
#define KERNEL_MODULES HOME_KERNEL_FOLDER "/modules"
#define MAX_KERNEL (256 * MIB)
#define MAX_INITRD (64 * MIB)

/* The guest init loads them in this order, which satisfies their dependencies. */
static const char *const modules[] = {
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

static int copy_module(size_t index, Error *err) {
    _free_ char *pattern = xasprintf(DEBIAN_TREE "/lib/modules/*/kernel/%s.ko.xz", modules[index]),
                *path = NULL;
    _free_ char *target = xasprintf(DRAFT "/modules/%02zu-%s.ko", index, strrchr(modules[index], '/') + 1);
    _buf_ Buf module = {};
    TRY(find_one(pattern, &path, err));
    TRY(subprocess_run(&(Subprocess){.argv = ARGV("xz", "--decompress", "--stdout", path),
                                     .output = &module,
                                     .timeout = MINUTE},
                       err));
    return save(target, &module, err);
}

bool kernel_is_installed(void) {
    _strv_ Strv names = {};
    return list_folder(AT_FDCWD, KERNEL_MODULES, &names) == 0 && names.count >= COUNT(modules);
}

int kernel_install(Error *err) {
    /* By its metapackage, since point releases leave the archive. */
    _free_ char *package = xasprintf("--include=linux-image-6.12-cloud-%s", arch.debian_name);
    TRY(debian_unpack(ARGV("--variant=extract", package), err));

    if (make_folder(AT_FDCWD, DRAFT, 0755) < 0 || make_folder(AT_FDCWD, DRAFT "/modules", 0755) < 0)
        return fail_errno(err, "cannot write the kernel into %s", home_path());
    TRY(copy_kernel(err));
    for (size_t i = 0; i < COUNT(modules); i++)
        TRY(copy_module(i, err));
    int r = remove_tree(AT_FDCWD, HOME_KERNEL_FOLDER) ?: rename_durably(DRAFT, HOME_KERNEL_FOLDER);
    return r < 0 ? fail_code(err, r, "cannot install the kernel") : 0;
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

static int cpio_add_file(Buf *archive, const char *name, const char *path, Error *err) {
    _buf_ Buf content = {};
    int r = read_file(AT_FDCWD, path, MAX_INITRD, &content);
    if (r < 0)
        return fail(err, r, "cannot read %s: %s; build or install Airlock again", path, error_text(r));
    cpio_add(archive, name, S_IFREG | 0755, buf_str(&content));
    return 0;
}

static int pack_initrd(Buf *archive, Error *err) {
    _strv_ Strv names = {};
    _free_ char *program = realpath("/proc/self/exe", NULL);
    if (!program || list_folder(AT_FDCWD, KERNEL_MODULES, &names) < 0)
        return fail_errno(err, "cannot find airlock-guest and the kernel's modules");
    _free_ char *init = xasprintf("%s/airlock-guest", dirname(program));
    TRY(cpio_add_file(archive, "init", init, err));

    cpio_add(archive, "modules", S_IFDIR | 0755, STR(""));
    for (size_t i = 0; i < names.count; i++) {
        _free_ char *name = xasprintf("modules/%s", names.items[i]);
        _free_ char *path = xasprintf(KERNEL_MODULES "/%s", names.items[i]);
        TRY(cpio_add_file(archive, name, path, err));
    }
    cpio_add(archive, "TRAILER!!!", 0, STR(""));
    return 0;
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
