/* The tar streams that a dev container adds to a build: its features, and copies from the checkout. As in
 * template/dockerfile/inputs.h, each has a key that is made from its content. Reading a folder yields. */
#pragma once

#include "archive/tar.h"
#include "template/devcontainer/project.h"

typedef struct {
    char key[80];
    char *description; /* for a progress message */
    Buf archive;       /* its content, unless it has a `path` */
    char *path;        /* of a file or folder on the host */
    bool is_filtered;
} DevUpload;

typedef struct {
    Project *checkout;
    const TarFilter *filter; /* says what a copy from the checkout leaves out; may be NULL */
    DevUpload **items;
    size_t count;
} DevUploads;

void dev_uploads_free(DevUploads *uploads);

/* Takes the content out of `archive`. */
const DevUpload *dev_uploads_add_archive(DevUploads *uploads, const char *description, Buf *archive);

/* `located` is from project_locate(). What the filter leaves out is added to the checkout's `ignored`. */
int dev_uploads_add_path(DevUploads *uploads, const char *located, bool is_filtered, const DevUpload **ret,
                         Error *err);

/* NULL if no upload has that key. */
const DevUpload *dev_uploads_find(const DevUploads *uploads, const char *key);

/* Writes the tar stream, and then fails if its content no longer matches the key. */
int dev_uploads_send(const DevUploads *uploads, const DevUpload *upload, TarStream out, Error *err);
