#include "image/stock.h"

#include <stdlib.h>

#define JSON(...) #__VA_ARGS__

/* clang-format off */
#define BASE_PACKAGES "git,iproute2,jq,kmod,less,nodejs,npm,openssh-client,python-is-python3,python3-pip," \
                      "python3-venv,ripgrep,rsync,tzdata,unzip,wget"

const StockTemplate stock_templates[] = {
    {
        .name = BASE_TEMPLATE,
        .suite = "trixie",
        .packages = BASE_PACKAGES,
        .settings = JSON({}),
    },
    {
        .name = "dev",
        .suite = "trixie",
        .packages = BASE_PACKAGES ",build-essential,cmake,fuse3,pkgconf,python3-dev,xz-utils,"
                    "docker-buildx,docker-cli,docker-compose,docker.io,"
                    "aardvark-dns,catatonit,crun,nftables,passt,podman,podman-compose,uidmap",
        .settings = JSON({"memory": 2147483648, "disk": 21474836480}),
    },
    {
        .name = "browser",
        .suite = "bookworm",
        .packages = "chromium,fonts-liberation,fonts-noto-cjk,fonts-noto-color-emoji,fonts-noto-core,"
                    "libnss3-tools,python3,python3-seccomp",
        .settings = JSON({
            "memory": 2147483648,
            "env": {"AIRLOCK_CDP_URL": "http://127.0.0.1:9222"},
            "start": ["airlock-browser", "serve"],
            "ready": ["airlock-browser", "warm-up"],
            "ready_timeout": 1800
        }),
    },
    {
        .name = "code-interpreter-v1",
        .suite = "bookworm",
        .packages = "git,iproute2,nodejs,npm,openssh-client,python-is-python3,python3-bs4,python3-ipykernel,"
                    "python3-jupyter-client,python3-matplotlib,python3-openpyxl,python3-pandas,python3-pip,"
                    "python3-requests,python3-scipy,python3-seaborn,python3-sklearn,python3-tornado,"
                    "python3-venv,tzdata,wget",
        .settings = JSON({
            "memory": 2147483648,
            "start": ["/usr/local/libexec/airlock-interpreter"],
            "ready": ["/bin/sh", "-c", "sleep 2; curl -sSf 127.0.0.1:49999/health"],
            "ready_timeout": 600
        }),
    },
    {},
};
/* clang-format on */

const StockTemplate *stock_find(const char *name) {
    for (const StockTemplate *stock = stock_templates; stock->name; stock++)
        if (streq(stock->name, name))
            return stock;
    return NULL;
}

Str stock_file(const char *path) {
    for (const StockFile *file = stock_files; file->path; file++)
        if (streq(file->path, path))
            return file->content;
    abort();
}
