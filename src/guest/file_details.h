/* Files as E2B's clients know them; see REQ_STAT_DETAILED. */
#pragma once

#include "guest/worker.h"

extern const Helper entry_stat_helper, entry_list_helper, entry_write_helper, entry_move_helper,
    entry_mkdir_helper;

int entry_describe(const char *path, Buf *fields);
