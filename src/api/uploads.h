/* Taking a request's body into the build cache, unread. */
#pragma once

#include "api/request.h"
#include "store/folder.h"

int request_upload(Request *request, const char *tenant, const Folder *entry, Error *err);
