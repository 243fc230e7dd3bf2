#include "copy/caution.h"

#include <limits.h>

#include "copy/autorun.h"
#include "copy/file_name.h"

/* These choose which of the user's filters git runs, and where it fetches from. */
static const char *const git_names[] = {".gitattributes", ".gitmodules", ".lfsconfig"};

static const char *const ci_names[] = {".github/workflows",
                                       ".github/actions",
                                       ".gitlab-ci.y*ml",
                                       ".gitlab/ci",
                                       ".gitea/workflows",
                                       ".forgejo/workflows",
                                       ".circleci",
                                       ".buildkite",
                                       ".woodpecker*",
                                       ".drone.y*ml",
                                       ".travis.y*ml",
                                       "jenkinsfile",
                                       "azure-pipelines.y*ml",
                                       "bitbucket-pipelines.y*ml",
                                       "cloudbuild.y*ml"};

static const char *const script_names[] = {
    "package.json",  ".npmrc",         ".yarnrc*",       ".yarn/plugins",  ".yarn/releases", ".pnpmfile.*js",
    "binding.gyp",   "setup.py",       "setup.cfg",      "pyproject.toml", "tox.ini",        "noxfile.py",
    "cargo.toml",    "build.rs",       ".cargo/config*", "gemfile",        "*.gemspec",      "rakefile",
    "composer.json", "pom.xml",        ".mvn",           "mvnw",           "*.gradle",       "*.gradle.kts",
    "gradlew",       "gradle/wrapper", "makefile",       "gnumakefile",    "justfile"};

Caution caution_of(const char *path) {
    _free_ char *folded = file_name_fold(str_head(str_from(path), PATH_MAX));
    if (autorun_has_name(folded) || file_name_matches_any(folded, git_names, COUNT(git_names)))
        return CAUTION_AUTORUN;
    if (file_name_matches_any(folded, ci_names, COUNT(ci_names)))
        return CAUTION_CI;
    return file_name_matches_any(folded, script_names, COUNT(script_names)) ? CAUTION_SCRIPTS : CAUTION_NONE;
}

const char *caution_name(Caution caution) {
    static const char *const names[] = {
        [CAUTION_AUTORUN] = "autorun", [CAUTION_CI] = "ci", [CAUTION_SCRIPTS] = "scripts"};
    return names[caution];
}
