/* A template on disk: a folder with a read-only ext4 `image` and a `template.json`. It holds nothing of
 * the home that it is in. */
#pragma once

#include "base/json.h"

#define TEMPLATE_IMAGE "image"
#define TEMPLATE_SETTINGS "template.json"

enum {
    TEMPLATE_VERSION = 1
};

typedef struct {
    char name[64];
    int image;
    json_t *settings; /* {"version", "user", "env"} */
} Template;

int template_open(const char *name, Template *ret, Error *err);
void template_close(Template *template);

#define TEMPLATE_CLOSED ((Template){.image = -1})
#define _template_ _cleanup_(template_close)
