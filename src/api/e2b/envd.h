/* envd, the daemon that E2B runs in each guest. Here the server plays it, through the guest channel. These
 * requests have a `sandbox`, which is awake. */
#pragma once

#include "api/request.h"

int envd_serve(Request *request, Error *err);

int envd_start(Request *request, Error *err);
int envd_attach(Request *request, Error *err);
int envd_list_processes(Request *request, Error *err);
int envd_send_input(Request *request, Error *err);
int envd_stream_input(Request *request, Error *err);
int envd_close_stdin(Request *request, Error *err);
int envd_signal(Request *request, Error *err);
int envd_resize(Request *request, Error *err);

int envd_stat(Request *request, Error *err);
int envd_make_folder(Request *request, Error *err);
int envd_move(Request *request, Error *err);
int envd_remove(Request *request, Error *err);
int envd_list_folder(Request *request, Error *err);

int envd_watch(Request *request, Error *err);
int envd_create_watcher(Request *request, Error *err);
int envd_poll_watcher(Request *request, Error *err);
int envd_remove_watcher(Request *request, Error *err);

int envd_download(Request *request, Error *err);
int envd_upload(Request *request, Error *err);

/* The user that the request acts as. */
int envd_user(const Request *request, Buf *ret, Error *err);

/* Asks the agent about `path` for that user. `more` are further fields. */
int envd_call_on_file(const Request *request, GuestMessage kind, Str path, uint64_t flags, Str more,
                      Call *call, Error *err);

/* From an entry's fields. */
json_t *envd_describe_entry(Str fields);

/* An object of the KEY=VALUE under `tag`. */
json_t *envd_describe_pairs(Str fields, GuestTag tag);
