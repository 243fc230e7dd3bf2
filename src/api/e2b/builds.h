/* E2B's routes for building a template. Every handler yields.
 *
 * A client creates a build, uploads the files of its COPY steps, starts it, and then polls its log. The build
 * runs as one of the server's tasks, and is kept only in memory; what lasts is the template. The uploads are
 * stored unread, and unpacked inside the build's guest. */
#pragma once

#include "api/request.h"

int e2b_create_build(Request *request, Error *err);
int e2b_get_upload_link(Request *request, Error *err);
int e2b_upload(Request *request, Error *err);
int e2b_start_build(Request *request, Error *err);
int e2b_get_build_status(Request *request, Error *err);
