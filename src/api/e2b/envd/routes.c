#include "api/e2b/envd/routes.h"

#include "api/e2b/envd/connect.h"
#include "api/e2b/envd/fields.h"
#include "api/e2b/envd/filesystem.h"
#include "api/e2b/envd/processes.h"
#include "api/e2b/envd/transfers.h"
#include "api/e2b/envd/watches.h"
#include "api/router.h"

#define PROCESS "/process.Process/"
#define FILESYSTEM "/filesystem.Filesystem/"

static const Route routes[] = {
    {"POST", PROCESS "Start", envd_start, .flags = ROUTE_STREAMS_BODY},
    {"POST", PROCESS "Connect", envd_attach, .flags = ROUTE_STREAMS_BODY},
    {"POST", PROCESS "List", envd_list_processes},
    {"POST", PROCESS "SendInput", envd_send_input},
    {"POST", PROCESS "StreamInput", envd_stream_input, .flags = ROUTE_STREAMS_BODY},
    {"POST", PROCESS "CloseStdin", envd_close_stdin},
    {"POST", PROCESS "SendSignal", envd_signal},
    {"POST", PROCESS "Update", envd_resize},

    {"POST", FILESYSTEM "Stat", envd_stat},
    {"POST", FILESYSTEM "MakeDir", envd_make_folder},
    {"POST", FILESYSTEM "Move", envd_move},
    {"POST", FILESYSTEM "Remove", envd_remove},
    {"POST", FILESYSTEM "ListDir", envd_list_folder},
    {"POST", FILESYSTEM "WatchDir", envd_watch, .flags = ROUTE_STREAMS_BODY},
    {"POST", FILESYSTEM "CreateWatcher", envd_create_watcher},
    {"POST", FILESYSTEM "GetWatcherEvents", envd_poll_watcher},
    {"POST", FILESYSTEM "RemoveWatcher", envd_remove_watcher},

    {"GET", "/files", envd_download},
    {"POST", "/files", envd_upload, .flags = ROUTE_STREAMS_BODY},
    {},
};

int envd_serve(Request *request, Error *err) {
    const Route *route;
    TRY(router_find(request, routes, &route, err));
    return envd_is_transfer(request) ? router_run(request, route, err) : connect_run(request, route, err);
}
