#include "workspace/merge.h"

enum {
    MAX_CONFLICT_STATUS = 127 /* `git merge-file` exits with the number of conflicts, up to this */
};

static bool is_text(Str content) {
    return content.len <= MERGE_MAX_SIZE && !str_has(content, '\0');
}

int merge_contents(const Scratch *scratch, Str ancestor, Str ours, Str theirs, Buf *out, Error *err) {
    if (str_equal(ancestor, theirs) || str_equal(ancestor, ours) || str_equal(ours, theirs)) {
        buf_append(out, str_equal(ancestor, theirs) ? ours : theirs);
        return MERGE_CLEAN;
    }
    if (!is_text(ancestor) || !is_text(ours) || !is_text(theirs))
        return MERGE_IMPOSSIBLE;

    TRY(write_in_folder(scratch->path, "ours", ours, err));
    TRY(write_in_folder(scratch->path, "ancestor", ancestor, err));
    TRY(write_in_folder(scratch->path, "theirs", theirs, err));
    int status;
    TRY(git_run_with(scratch->git,
                     ARGV("merge-file", "--stdout", "-L", "yours", "-L", "base", "-L", "sandbox", "ours",
                          "ancestor", "theirs"),
                     (Subprocess){.output = out, .exit_status = &status}, err));
    if (status > MAX_CONFLICT_STATUS || (status > 0 && buf_len(out) == 0))
        return fail(err, -EIO, "`git merge-file` failed with the status %d; see whether git works", status);
    return status == 0 ? MERGE_CLEAN : MERGE_MARKED;
}
