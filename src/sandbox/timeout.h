/* Deprecated. */
#pragma once

#include "sandbox/sandbox.h"
