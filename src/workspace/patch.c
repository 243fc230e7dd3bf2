#include "workspace/patch.h"

#define FILE_HEADER "\ndiff --git "

/* No line of a patch's content begins like a header. */
static Str take_file(Str *patch) {
    const char *next = memmem(patch->ptr, patch->len, FILE_HEADER, strlen(FILE_HEADER));
    Str file = str_head(*patch, next ? (size_t)(next - patch->ptr) + 1 : patch->len);
    *patch = str_skip(*patch, file.len);
    return file;
}

static void append_comment(Buf *out, Str text) {
    for (Str line; str_next(&text, '\n', &line);) {
        buf_append(out, STR("# "));
        text_append_printable(out, line);
        buf_append(out, STR("\n"));
    }
}

/* The same files in the same order as the plain patch has, each as a binary one. */
static int write_all_binary(const Scratch *scratch, const char *from, const char *to, Buf *out, Error *err) {
    _free_ char *setting = xasprintf("core.attributesFile=%s/all-binary", scratch->path);
    TRY(write_in_folder(scratch->path, "all-binary", STR("* -diff\n"), err));
    return git_run(scratch->git, ARGV("-c", setting, "diff-tree", "-r", "-M", "--binary", from, to, "--"),
                   out, err);
}

int patch_write(const Scratch *scratch, const char *from, const char *to, bool is_exact, Buf *out,
                Error *err) {
    _buf_ Buf plain = {}, binary = {};
    TRY(git_run(scratch->git,
                ARGV("diff-tree", "-r", "-M", is_exact ? "--binary" : "--patch", from, to, "--"), &plain,
                err));
    if (!is_exact || text_is_printable(buf_str(&plain))) {
        text_append_printable(out, buf_str(&plain));
        return 0;
    }
    TRY(write_all_binary(scratch, from, to, &binary, err));
    for (Str texts = buf_str(&plain), binaries = buf_str(&binary); texts.len > 0;) {
        Str text = take_file(&texts), encoded = take_file(&binaries);
        bool is_printable = text_is_printable(text);
        if (!is_printable)
            append_comment(out, text);
        text_append_printable(out, is_printable ? text : encoded);
    }
    return 0;
}

int patch_write_stat(const Scratch *scratch, const char *from, const char *to, Buf *out, Error *err) {
    /* At its usual width, git would cut the start off a long name. */
    _buf_ Buf text = {};
    TRY(git_run(scratch->git,
                ARGV("-c", "core.quotePath=false", "diff-tree", "-r", "-M", "--stat=8192",
                     "--stat-graph-width=30", "--compact-summary", from, to, "--"),
                &text, err));
    text_append_printable(out, buf_str(&text));
    return 0;
}
