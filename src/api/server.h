/* The server: the HTTP API on one side, and the fleet of sandboxes on the other. */
#pragma once

#include "vmm/vmm.h"

typedef struct {
    const VmmDriver *driver;
    bool exit_when_idle;
} ServerOptions;

int server_main(const ServerOptions *options, Error *err);
