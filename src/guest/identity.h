/* What turns a booted template into one sandbox of one home, and carries it across a stop. */
#pragma once

#include "guest/worker.h"

extern const Service trust_service, identity_service;
extern const Helper sync_helper;
