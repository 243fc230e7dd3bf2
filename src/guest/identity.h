/* What turns a booted template into one sandbox of one home. */
#pragma once

#include "guest/request.h"

extern const Service trust_service, identity_service;
