/* envd's /files route, which streams the contents of files in and out. See routes.h. */
#pragma once

#include "api/request.h"

int envd_download(Request *request, Error *err);
int envd_upload(Request *request, Error *err);
