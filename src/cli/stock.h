#pragma once

#include "cli/setup.h"
