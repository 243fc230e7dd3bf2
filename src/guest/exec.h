/* The requests that concern commands. */
#pragma once

#include "guest/request.h"

extern const Service exec_service, attach_service, stdin_service, signal_service, resize_service,
    processes_service, quiet_service;
