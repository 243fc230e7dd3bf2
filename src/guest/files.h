/* The requests that concern files. A relative path starts in the user's home. */
#pragma once

#include "guest/helper.h"

extern const Helper read_helper, write_helper, stat_helper, list_helper, move_helper, remove_helper,
    mkdir_helper, pack_helper, unpack_helper, watch_helper;
