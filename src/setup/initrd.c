#include "setup/initrd.h"

#include <libgen.h>

#include "base/alloc.h"
#include "base/fs.h"
#include "setup/kernel.h"

#define MAX_FILE (64 * MIB)

static void pad(Buf *archive) {
    buf_put_uint(archive, 0, -buf_len(archive) % 4);
}

/* The "newc" format. No time or owner goes in, so the same files give the same archive. */
static void add_entry(Buf *archive, const char *name, unsigned mode, Str content) {
    const size_t fields[] = {0, mode, 0, 0, 1, 0, content.len, 0, 0, 0, 0, strlen(name) + 1, 0};
    buf_append(archive, STR("070701"));
    FOR_EACH(field, fields)
        buf_printf(archive, "%08zx", *field);
    buf_append(archive, (Str){name, strlen(name) + 1});
    pad(archive);
    buf_append(archive, content);
    pad(archive);
}

static int add_file(Buf *archive, const char *name, const char *path, Error *err) {
    _buf_ Buf content = {};
    int r = read_file(AT_FDCWD, path, MAX_FILE, &content);
    if (r < 0)
        return fail(err, r, "cannot read %s: %s; build or install Airlock again", path, error_text(r));
    add_entry(archive, name, S_IFREG | 0755, buf_str(&content));
    return 0;
}

static int pack(Buf *archive, Error *err) {
    _strv_ Strv names = {};
    _free_ char *program = realpath("/proc/self/exe", NULL);
    if (!program || list_folder(AT_FDCWD, KERNEL_MODULES, &names) < 0)
        return fail_errno(err, "cannot find the agent and the kernel's modules");
    _free_ char *agent = xasprintf("%s/airlock-guest", dirname(program));
    TRY(add_file(archive, "init", agent, err));

    add_entry(archive, "modules", S_IFDIR | 0755, STR(""));
    for (size_t i = 0; i < names.count; i++) {
        _free_ char *name = xasprintf("modules/%s", names.items[i]);
        _free_ char *path = xasprintf(KERNEL_MODULES "/%s", names.items[i]);
        TRY(add_file(archive, name, path, err));
    }
    add_entry(archive, "TRAILER!!!", 0, STR(""));
    return 0;
}

int initrd_install(Error *err) {
    _buf_ Buf archive = {}, installed = {};
    TRY(pack(&archive, err));
    if (read_file(AT_FDCWD, HOME_INITRD, MAX_FILE, &installed) == 0 &&
        str_equal(buf_str(&archive), buf_str(&installed)))
        return 0;
    int r = write_file_atomically(HOME_INITRD, buf_str(&archive), 0444);
    return r < 0 ? fail_code(err, r, "cannot write %s/" HOME_INITRD, home_path()) : 1;
}
