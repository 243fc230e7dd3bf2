#pragma once

#include "api/server.h"
