#include "config/membership.h"

#include <sys/stat.h>

#include "base/fs.h"
#include "base/home.h"
#include "base/json.h"

enum {
    VERSION = 1
};

bool home_is_node(void) {
    return path_exists(HOME_MEMBERSHIP);
}

int membership_read(Membership *ret, Error *err) {
    _buf_ Buf text = {};
    json_auto_t *record = NULL;
    Membership membership;
    int r = read_file(AT_FDCWD, HOME_MEMBERSHIP, 16 * KIB, &text);
    if (r < 0)
        return fail_code(err, r, "cannot read %s/" HOME_MEMBERSHIP, home_path());
    if (json_parse_object(buf_str(&text), &record, NULL) < 0 || json_u64(record, "version") != VERSION ||
        !STR_COPY(membership.name, str_from(json_text(record, "name"))) ||
        !STR_COPY(membership.url, str_from(json_text(record, "url"))) ||
        !STR_COPY(membership.listen, str_from(json_text(record, "listen"))))
        return fail(err, ERR_DAMAGED,
                    "%s/" HOME_MEMBERSHIP " is damaged, or a newer Airlock's; restore it, or upgrade",
                    home_path());
    membership.is_pod = json_flag(record, "is_pod");
    *ret = membership;
    return 0;
}

int membership_write(const Membership *membership, Error *err) {
    json_auto_t *record =
        json_pack("{si, ss, ss, ss, sb}", "version", VERSION, "name", membership->name, "url",
                  membership->url, "listen", membership->listen, "is_pod", membership->is_pod);
    _buf_ Buf text = {};
    json_append(&text, record);
    if (write_file_atomically(HOME_MEMBERSHIP, buf_str(&text), 0644) < 0 || chmod(HOME_MEMBERSHIP, 0644) < 0)
        return fail_errno(err, "cannot write %s/" HOME_MEMBERSHIP, home_path());
    return 0;
}
