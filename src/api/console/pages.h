/* The console's files, from web/. They are the same for everyone, and need no sign-in. */
#pragma once

#include "api/request.h"

#define CONSOLE_PATH "/console/"

typedef struct {
    const char *name, *start, *end;
} WebFile;

/* Written by scripts/embed-web. Ends with an empty entry. */
extern const WebFile web_files[];

bool console_is_addressed(const HttpHead *request);

/* Yields. */
int console_serve(Request *request, Error *err);
