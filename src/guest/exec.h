/* The handlers for requests about commands. process.h has the commands themselves. */
#pragma once

#include "guest/request.h"

extern const Handler exec_handler, attach_handler, stdin_handler, signal_handler, resize_handler,
    processes_handler, idle_time_handler;
