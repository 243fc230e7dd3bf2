#include "control/import/export.h"

#include <libgen.h>
#include <unistd.h>

#include "async/subprocess.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/memfd.h"
#include "launcher/launcher.h"
#include "protocol/home_export.h"

#define EXPORT_TIMEOUT (30 * DAY)

/* The server owns this path, and must not lead root elsewhere by a link. */
static void remove_file(void) {
    char path[] = HOME_EXPORT, *name = strrchr(path, '/');
    *name++ = '\0';
    _close_ int folder = open_beneath(AT_FDCWD, path, O_PATH | O_DIRECTORY);
    if (folder >= 0)
        unlinkat(folder, name, 0);
}

static int run_launcher(int lock, Error *err) {
    _free_ char *self = realpath("/proc/self/exe", NULL),
                *program = xasprintf("%s/airlock", self ? dirname(self) : "");
    _buf_ Buf why = {};
    TRY(subprocess_run(&(Subprocess){.argv = ARGV(program, "role", EXPORTING_LAUNCHER),
                                     .input_fd = &lock,
                                     .output = &why,
                                     .timeout = EXPORT_TIMEOUT,
                                     .may_exit_with_1 = true},
                       err));
    return buf_len(&why) > 0 ? fail(err, -EIO, "cannot read %s: %s", home_path(), buf_cstr(&why)) : 0;
}

static int check_complete(Str records, Error *err) {
    for (;;) {
        json_auto_t *fields = NULL;
        if (!TRY(home_export_next(&records, &fields, &(Str){}, err)))
            return fail(err, -EIO, "the home's server did not finish; %s/" HOME_LOG " may say why",
                        home_path());
        if (json_object_get(fields, "refusal"))
            return fail(err, -EINVAL, "%s", json_text(fields, "refusal"));
        if (streq(json_text(fields, "kind"), "warning"))
            log_line("%s", json_text(fields, "message"));
        if (streq(json_text(fields, "kind"), "end"))
            return 0;
    }
}

int export_make(int lock, Str *ret, Error *err) {
    remove_file();
    TRY(run_launcher(lock, err));
    _close_ int file = open_beneath(AT_FDCWD, HOME_EXPORT, O_RDONLY | O_NONBLOCK);
    int r = file < 0 ? file : memfd_map(file, ret);
    return r < 0 ? fail_code(err, r, "cannot read %s/" HOME_EXPORT, home_path()) : check_complete(*ret, err);
}

void export_close(Str *records) {
    mapping_free(records);
    remove_file();
}
