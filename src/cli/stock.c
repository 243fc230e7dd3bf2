#include "cli/stock.h"

#include <stdio.h>
#include <unistd.h>

#include "async/subprocess.h"
#include "base/alloc.h"
#include "base/fs.h"
#include "base/home.h"
#include "client/endpoint.h"
#include "image/stock.h"

static bool is_operator(void) {
    return geteuid() == 0 && !endpoint_url() && !getenv("AIRLOCK_API_KEY");
}

static bool is_built(const char *name) {
    _free_ char *folder = xasprintf("%s/" HOME_TEMPLATES "/%s", home_path(), name);
    return path_exists(folder);
}

static void show_progress(Str line) {
    fprintf(stderr, "%.*s\n", (int)line.len, line.ptr);
}

/* In a process of its own, as setup moves into the home. */
int setup_stock_template(const char *name, bool afresh, Error *err) {
    if (!is_operator())
        return fail(
            err, -EPERM,
            "\"%s\" is common to all tenants; run `sudo airlock setup --template %s` on the server's host",
            name, name);
    const Subprocess setup = {
        .argv = ARGV("/proc/self/exe", "setup", "--template", name, afresh ? "--rebuild" : NULL),
        .on_line = show_progress,
        .timeout = DAY};
    int r = subprocess_run(&setup, NULL);
    return r < 0 ? fail(err, r, "cannot build the template \"%s\", for the reason above", name) : 0;
}

int setup_missing_template(const json_t *request, Error *err) {
    const char *name = json_text(request, "template");
    bool is_due = stock_find(name) && is_operator() && is_built(BASE_TEMPLATE) && !is_built(name);
    return is_due ? setup_stock_template(name, false, err) : 0;
}
