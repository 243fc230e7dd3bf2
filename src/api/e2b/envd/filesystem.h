/* envd's Filesystem service, except for its watches. See routes.h. */
#pragma once

#include "api/request.h"

int envd_stat(Request *request, Error *err);
int envd_make_folder(Request *request, Error *err);
int envd_move(Request *request, Error *err);
int envd_remove(Request *request, Error *err);
int envd_list_folder(Request *request, Error *err);
