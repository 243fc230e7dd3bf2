#include "setup/suffix_list.h"

#include <unistd.h>

#include "async/subprocess.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/text.h"
#include "config/public_suffix_file.h"
#include "policy/public_suffix.h"
#include "setup/debian.h"

#define FRESH_FOR (7 * DAY)
#define START_OF_2025 1735689600 /* older lists lack most of the clouds' domains */

bool suffix_list_is_installed(void) {
    _buf_ Buf text = {};
    return read_file(AT_FDCWD, HOME_SUFFIXES, SUFFIX_FILE_MAX, &text) == 0 &&
           suffixes_are_complete(buf_str(&text));
}

bool suffix_list_is_fresh(void) {
    struct stat status;
    return suffix_list_is_installed() && stat(HOME_SUFFIXES, &status) == 0 &&
           (usec_t)status.st_mtime * SEC + FRESH_FOR > clock_wall();
}

/* In place, for the host processes that already have the file open; see config/public_suffix_file.h. */
static int write_first(Str text) {
    _close_ int fd = TRY(open_at(AT_FDCWD, HOME_SUFFIXES, O_WRONLY | O_CREAT | O_TRUNC, 0644));
    TRY(write_all(fd, text));
    return fchmod(fd, 0644) < 0 || fsync(fd) < 0 ? negative_errno() : sync_path(HOME_IMAGES);
}

int suffix_list_copy(const char *path, Error *err) {
    _buf_ Buf text = {}, former = {};
    struct stat status;
    if (stat(path, &status) < 0)
        return fail_errno(err, "cannot read %s", path);
    int r = text_read_file(path, SUFFIX_FILE_MAX, &text, err);
    if (r < 0)
        return fail_context(err, r, "cannot read %s", path);
    if (!suffixes_are_complete(buf_str(&text)))
        return fail(err, -EINVAL, "%s is not a whole public suffix list; get public_suffix_list.dat again",
                    path);
    if (status.st_mtime < START_OF_2025)
        return fail(err, -EINVAL, "%s is from before 2025; get a newer public_suffix_list.dat", path);

    read_file(AT_FDCWD, HOME_SUFFIXES, SUFFIX_FILE_MAX, &former);
    bool is_same = str_equal(buf_str(&former), buf_str(&text));
    if (is_same)
        r = utimensat(AT_FDCWD, HOME_SUFFIXES, NULL, 0) < 0 ? negative_errno() : 0;
    else if (suffixes_are_complete(buf_str(&former)))
        r = write_file_atomically(HOME_SUFFIXES, buf_str(&text), 0644);
    else
        r = write_first(buf_str(&text));
    return r < 0 ? fail_code(err, r, "cannot write %s/" HOME_SUFFIXES, home_path()) : !is_same;
}

int suffix_list_download(Error *err) {
    TRY(debian_unpack_stable(ARGV("--variant=extract", "--include=publicsuffix"), err));
    return suffix_list_copy(DEBIAN_TREE "/usr/share/publicsuffix/public_suffix_list.dat", err);
}
