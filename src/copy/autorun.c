#include "copy/autorun.h"

#include <dirent.h>
#include <fnmatch.h>
#include <libgen.h>
#include <limits.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fs.h"
#include "base/sudo.h"
#include "copy/file_name.h"
#include "copy/git.h"

enum {
    MAX_LINKS = 40 /* as the kernel has it */
};

/* These match in any folder, and cover everything below them. They are in the form of file_name_fold(). */
static const char *const names_anywhere[] = {
    /* Other version control systems */
    ".hg/hgrc*", ".hg/sharedpath", ".sl/config", ".sl/sharedpath", ".jj/repo/config.toml", ".jj/*.toml",
    /* What installed git hooks go on to run */
    ".husky", ".huskyrc*", ".pre-commit-config.y*ml", "lefthook.y*ml", "lefthook.toml", "lefthook.json",
    "lefthook-local.*", ".lefthook*",
    /* Shells and their plugins, on entering the folder */
    ".envrc", ".env", ".env*.local", "mise.toml", "mise.local.toml", ".mise.toml", ".mise.local.toml",
    /* Editors and debuggers, on opening it */
    ".vscode/tasks.json", ".vscode/settings.json", ".vscode/mcp.json", "*.code-workspace",
    ".devcontainer.json", ".devcontainer/devcontainer.json", ".devcontainer/*/devcontainer.json", ".idea",
    ".zed", ".exrc", ".nvim.lua", ".nvimrc", ".dir-locals.el", ".gdbinit",
    /* Coding agents, on starting in it */
    ".mcp.json", ".claude/settings*.json", ".claude/hooks", ".codex/config.toml", ".cursor/mcp.json",
    ".cursor/hooks.json", ".gemini/settings.json"};

static const char *const names_at_home[] = {".bashrc",
                                            ".bash_aliases",
                                            ".bash_login",
                                            ".bash_logout",
                                            ".bash_profile",
                                            ".profile",
                                            ".zshenv",
                                            ".zshrc",
                                            ".zprofile",
                                            ".zlogin",
                                            ".zlogout",
                                            ".xprofile",
                                            ".xsessionrc",
                                            ".ssh",
                                            ".gitconfig",
                                            ".hgrc",
                                            ".vimrc",
                                            ".vim",
                                            ".emacs",
                                            ".emacs.d",
                                            ".tmux.conf",
                                            ".claude.json",
                                            ".config/git",
                                            ".config/fish",
                                            ".config/nvim",
                                            ".config/direnv",
                                            ".config/autostart",
                                            ".config/environment.d",
                                            ".config/systemd",
                                            ".local/share/systemd"};

/* Git's settings whose values are commands. */
static const char *const command_keys[] = {"core.fsmonitor",  "core.sshcommand", "core.editor",
                                           "core.pager",      "core.askpass",    "credential*.helper",
                                           "filter.*",        "diff.external",   "diff.*.command",
                                           "diff.*.textconv", "merge.*.driver",  "hook.*.command"};

static void mark(Autorun *autorun, const char *path, bool is_autorun) {
    _free_ char *folded = file_name_fold(str_from(path));
    if (is_autorun || !json_object_get(autorun->paths, folded))
        json_object_set_new_nocheck(autorun->paths, folded, json_boolean(is_autorun));
}

/* Resolves the absolute `path` as the kernel would, though it need not exist, and marks each step. */
static void add_resolved(Autorun *autorun, const char *path, unsigned links) {
    _free_ char *reached = xstrdup(""), *target = xcalloc(1, PATH_MAX);
    for (Str rest = str_from(path), part; str_next(&rest, '/', &part);) {
        _free_ char *joined = xasprintf("%s/%.*s", reached, (int)part.len, part.ptr),
                    *clean = path_clean(str_from(joined)), *next = xasprintf("/%s", clean);
        mark(autorun, next, false);
        if (readlink(next, target, PATH_MAX - 1) > 0) {
            _free_ char *onward =
                xasprintf("%s/%s/%.*s", *target == '/' ? "" : reached, target, (int)rest.len, rest.ptr ?: "");
            if (links < MAX_LINKS)
                add_resolved(autorun, onward, links + 1);
            return;
        }
        free(reached);
        reached = TAKE(next);
    }
    mark(autorun, reached, true);
}

/* As git reads a path: from the user's home with "~/", and otherwise from `base`. */
static char *path_from(const char *base, Str path) {
    _free_ char *home = str_strip_prefix(&path, STR("~/")) ? caller_home() : NULL;
    return xasprintf("%s/%.*s", home ?: path.len && path.ptr[0] == '/' ? "" : base, (int)path.len, path.ptr);
}

static void add_path(Autorun *autorun, const char *base, Str name) {
    _free_ char *path = path_from(base, name);
    add_resolved(autorun, path, 0);
}

/* A hook is often a link to a script in the work tree. */
static void add_hooks(Autorun *autorun, const char *base, Str name) {
    _free_ char *folder = path_from(base, name);
    _strv_ Strv hooks = {};
    add_resolved(autorun, folder, 0);
    list_folder(AT_FDCWD, folder, &hooks);
    for (size_t i = 0; i < hooks.count; i++)
        add_path(autorun, folder, str_from(hooks.items[i]));
}

static void add_scripts(Autorun *autorun, const char *top, Str command) {
    _free_ char *words = str_dup(command);
    for (char *rest = words, *word; (word = strsep(&rest, " \t\n\"'!;"));) {
        _free_ char *path = path_from(top, str_from(word));
        struct stat status;
        if (stat(path, &status) == 0 && S_ISREG(status.st_mode))
            add_resolved(autorun, path, 0);
    }
}

/* `file` is where the setting was found. `top` is NULL outside any repository. */
static void add_setting(Autorun *autorun, const char *top, Str file, const char *key, Str value) {
    _free_ char *origin = path_from(top ?: "", file);
    add_resolved(autorun, origin, 0);
    if (value.len == 0)
        return;
    if (streq(key, "include.path") || fnmatch("includeif.*.path", key, 0) == 0)
        add_path(autorun, dirname(origin), value);
    FOR_EACH(pattern, command_keys)
        if (fnmatch(*pattern, key, 0) == 0)
            add_scripts(autorun, top ?: "", value);

    if (!streq(key, "core.hookspath"))
        return;
    if (top || value.ptr[0] == '/' || value.ptr[0] == '~') {
        add_hooks(autorun, top ?: "", value);
    } else {
        _free_ char *clean = path_clean(value), *folded = file_name_fold(str_from(clean));
        STRV_ADD(&autorun->hook_folders, folded);
    }
}

/* If git cannot read the settings, it runs nothing from them either. So a failure here does not fail the
 * copy. */
static void read_settings(Autorun *autorun, const char *git_dir, const char *top) {
    _buf_ Buf listing = {};
    git_run((GitRepository){git_dir}, ARGV("config", "--list", "--show-origin", "-z"), &listing, NULL);
    Str rest = buf_str(&listing), origin, setting, name, value;
    while (str_next(&rest, '\0', &origin) && str_next(&rest, '\0', &setting)) {
        str_cut(setting, '\n', &name, &value);
        _free_ char *key = str_dup(name);
        if (str_strip_prefix(&origin, STR("file:")))
            add_setting(autorun, top, origin, key, value);
    }
}

/* A linked work tree or a submodule has its hooks elsewhere than in `git_dir`. Unlike `--git-path hooks`,
 * this leaves core.hooksPath to add_setting(). */
static void add_default_hooks(Autorun *autorun, const char *git_dir) {
    _buf_ Buf output = {};
    int r = git_run((GitRepository){git_dir}, ARGV("rev-parse", "--path-format=absolute", "--git-common-dir"),
                    &output, NULL);
    Str line = buf_str(&output);
    _free_ char *common = r >= 0 && str_strip_suffix(&line, STR("\n")) ? str_dup(line) : NULL;
    add_hooks(autorun, common && *common == '/' ? common : git_dir, STR("hooks"));
}

static void examine_folder(Autorun *autorun, const char *folder) {
    _free_ char *dot_git = xasprintf("%s/.git", folder), *head = xasprintf("%s/HEAD", folder),
                *config = xasprintf("%s/config", folder);
    const char *git_dir = path_exists(dot_git)                       ? dot_git
                          : path_exists(head) && path_exists(config) ? folder
                                                                     : NULL;
    if (!git_dir || json_object_get(autorun->repositories, git_dir))
        return;
    json_object_set_new_nocheck(autorun->repositories, git_dir, json_true());
    add_default_hooks(autorun, git_dir);
    read_settings(autorun, git_dir, folder);
}

/* Entries come folder by folder, so this skips the folders that were above the previous one too. */
static void examine_folders_above(Autorun *autorun, const char *path) {
    for (const char *slash = path; slash; slash = strchr(slash + 1, '/')) {
        size_t length = (size_t)(slash - path);
        if (autorun->last_path && strncmp(autorun->last_path, path, length + 1) == 0)
            continue;
        _free_ char *folder = str_dup((Str){path, length});
        examine_folder(autorun, folder);
    }
    free(autorun->last_path);
    autorun->last_path = xstrdup(path);
}

static void load_global_paths(Autorun *autorun) {
    _free_ char *home = caller_home();
    autorun->paths = json_object();
    autorun->repositories = json_object();
    FOR_EACH(name, names_at_home)
        if (home)
            add_path(autorun, home, str_from(*name));
    read_settings(autorun, GIT_NO_REPOSITORY, NULL);
}

static bool name_matches(const char *pattern, const char *path, bool is_link) {
    if (fnmatch(pattern, path, FNM_PATHNAME | FNM_LEADING_DIR) == 0)
        return true;
    for (const char *slash = pattern; is_link && (slash = strchr(slash + 1, '/'));) {
        _free_ char *folder = str_dup((Str){pattern, (size_t)(slash - pattern)});
        if (fnmatch(folder, path, FNM_PATHNAME) == 0)
            return true;
    }
    return false;
}

/* Names count from the slash at `first_name` on. */
static bool has_autorun_name(const Autorun *autorun, const char *folded, size_t first_name, bool is_link) {
    for (const char *slash = folded + first_name; slash; slash = strchr(slash + 1, '/')) {
        FOR_EACH(pattern, names_anywhere)
            if (name_matches(*pattern, slash + 1, is_link))
                return true;
        for (size_t i = 0; i < autorun->hook_folders.count; i++)
            if (*autorun->hook_folders.items[i] &&
                name_matches(autorun->hook_folders.items[i], slash + 1, is_link))
                return true;
    }
    return false;
}

static bool is_below_marked(const Autorun *autorun, const char *folded) {
    for (const char *slash = folded; slash; slash = strchr(slash + 1, '/'))
        if (json_is_true(json_object_getn(autorun->paths, folded, (size_t)(slash - folded))))
            return true;
    return false;
}

static bool covers(Autorun *autorun, const char *path, mode_t type, size_t first_name) {
    examine_folders_above(autorun, path);

    _free_ char *folded = file_name_fold(str_from(path));
    const json_t *own = json_object_get(autorun->paths, folded);
    return json_is_true(own) || (own && type != S_IFDIR) || is_below_marked(autorun, folded) ||
           has_autorun_name(autorun, folded, first_name, type == S_IFLNK);
}

static mode_t type_of(const struct dirent *entry, const char *path) {
    struct stat status;
    if (entry->d_type != DT_UNKNOWN)
        return DTTOIF(entry->d_type);
    return lstat(path, &status) == 0 ? status.st_mode & S_IFMT : 0;
}

/* This looks in what git ignores too, as that is where people keep their own settings. */
static void list_links(const char *top, Strv *links) {
    _strv_ Strv folders = {};
    STRV_ADD(&folders, top);
    for (size_t i = 0; i < folders.count; i++) {
        DIR *folder = opendir(folders.items[i]);
        if (!folder)
            continue;
        for (const struct dirent *entry; (entry = readdir(folder));) {
            if (streq(entry->d_name, ".") || streq(entry->d_name, "..") || streq(entry->d_name, ".git"))
                continue;
            _free_ char *path = xasprintf("%s/%s", folders.items[i], entry->d_name);
            mode_t type = type_of(entry, path);
            if (type == S_IFDIR || type == S_IFLNK)
                strv_add(type == S_IFDIR ? &folders : links, str_from(path));
        }
        closedir(folder);
    }
}

/* Marks where each link with an autorun name leads. That may be a folder, whose own links then count too. */
static void add_links(Autorun *autorun, const char *top, size_t first_name) {
    _strv_ Strv links = {};
    list_links(top, &links);
    _free_ bool *is_added = xcalloc(links.count + 1, sizeof(bool));
    bool has_added = true;
    for (unsigned round = 0; has_added && round < MAX_LINKS; round++) {
        has_added = false;
        for (size_t i = 0; i < links.count; i++) {
            _free_ char *folded = file_name_fold(str_from(links.items[i]));
            if (is_added[i] || !(is_below_marked(autorun, folded) ||
                                 (round == 0 && has_autorun_name(autorun, folded, first_name, true))))
                continue;
            add_hooks(autorun, top, str_from(links.items[i]));
            has_added = is_added[i] = true;
        }
    }
}

/* The nearest checkout at or above `path`, or else `path`. A home that is a repository is too large to
 * search. The caller frees it. */
static char *project_of(const char *path) {
    _free_ char *home = caller_home(), *folder = xstrdup(path);
    for (char *slash; *folder && !(home && streq(folder, home)); *slash = '\0') {
        _free_ char *dot_git = xasprintf("%s/.git", folder);
        if (path_exists(dot_git))
            return TAKE(folder);
        slash = strrchr(folder, '/');
    }
    return xstrdup(path);
}

bool autorun_covers(Autorun *autorun, const char *path, mode_t type) {
    if (!autorun->paths) {
        _free_ char *top = project_of(path);
        load_global_paths(autorun);
        add_links(autorun, top, 0);
    }
    return covers(autorun, path, type, 0);
}

bool autorun_covers_below(Autorun *autorun, const char *top, const char *path, mode_t type) {
    _free_ char *folded = file_name_fold(str_from(top));
    if (!autorun->paths) {
        load_global_paths(autorun);
        add_links(autorun, top, strlen(folded));
    }
    return covers(autorun, path, type, strlen(folded));
}

bool autorun_has_name(const char *folded) {
    return file_name_matches_any(folded, names_anywhere, COUNT(names_anywhere));
}

void autorun_free(Autorun *autorun) {
    json_decref(autorun->paths);
    json_decref(autorun->repositories);
    strv_free(&autorun->hook_folders);
    free(autorun->last_path);
}
