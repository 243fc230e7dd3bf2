/* envd's Process service: commands and terminals. See routes.h. */
#pragma once

#include "api/request.h"

int envd_start(Request *request, Error *err);
int envd_attach(Request *request, Error *err);
int envd_list_processes(Request *request, Error *err);
int envd_send_input(Request *request, Error *err);
int envd_stream_input(Request *request, Error *err);
int envd_close_stdin(Request *request, Error *err);
int envd_signal(Request *request, Error *err);
int envd_resize(Request *request, Error *err);
