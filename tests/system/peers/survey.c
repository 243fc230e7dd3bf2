/* Usage: survey DIR
 * Prints all that can be known of each file below DIR, one to a line, so that two trees can be compared. */
#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

static uint64_t hash_of(const char *path) {
    static uint64_t words[8192];
    uint64_t hash = 0;
    FILE *file = fopen(path, "r");
    for (size_t n; file && (n = fread(words, 1, sizeof(words), file)) > 0; memset(words, 0, n))
        for (size_t i = 0; i < (n + 7) / 8; i++)
            hash = (hash ^ words[i]) * 1099511628211U;
    return file && fclose(file) == 0 ? hash : 0;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* Sorted, as each filesystem has an order of its own. */
static void print_attributes(const char *path) {
    char names[4096];
    const char *sorted[sizeof(names) / 2];
    unsigned char value[4096];
    size_t count = 0;
    ssize_t length = llistxattr(path, names, sizeof(names));
    for (const char *name = names; name < names + (length > 0 ? length : 0); name += strlen(name) + 1)
        sorted[count++] = name;
    qsort(sorted, count, sizeof(*sorted), compare_names);
    for (size_t n = 0; n < count; n++) {
        const char *name = sorted[n];
        printf(" %s=", name);
        for (ssize_t i = 0, size = lgetxattr(path, name, value, sizeof(value)); i < size; i++)
            printf("%02x", value[i]);
    }
}

static int print_file(const char *path, const struct stat *status) {
    char target[4096] = {0};
    printf("%s\t%o %u:%u time=%jd", path + 1, status->st_mode, status->st_uid, status->st_gid,
           (intmax_t)status->st_mtime);
    if (!S_ISDIR(status->st_mode))
        printf(" links=%ju size=%jd device=%ju", (uintmax_t)status->st_nlink, (intmax_t)status->st_size,
               (uintmax_t)status->st_rdev);
    if (S_ISREG(status->st_mode))
        printf(" hash=%" PRIx64, hash_of(path));
    if (readlink(path, target, sizeof(target) - 1) > 0)
        printf(" target=%s", target);
    print_attributes(path);
    return putchar('\n') == EOF;
}

/* Overlayfs gives files and folders different devices, so the kernel's own mounts are told by name. */
static int walk(const char *path) {
    struct stat status;
    struct dirent **entries;
    if (lstat(path, &status) < 0 || print_file(path, &status) != 0)
        return 1;
    int failed = 0, count = S_ISDIR(status.st_mode) ? scandir(path, &entries, NULL, alphasort) : 0;
    for (int i = 0; i < count; i++) {
        char below[4096];
        snprintf(below, sizeof(below), "%s/%s", path, entries[i]->d_name);
        if (strcmp(entries[i]->d_name, ".") != 0 && strcmp(entries[i]->d_name, "..") != 0 &&
            strcmp(below, "./dev") != 0 && strcmp(below, "./proc") != 0 && strcmp(below, "./sys") != 0)
            failed |= walk(below);
    }
    return failed;
}

int main(int argc, char **argv) {
    return argc != 2 || chdir(argv[1]) < 0 || walk(".");
}
