/* The first node's part in a move. The sandbox is saved while it runs, and the next node fetches that. So
 * when it is then suspended here and resumed there, only the last changes have to travel. The caller is a
 * user of the placement. Every call yields. */
#pragma once

#include "member/placement.h"

/* Leaves a save of it as PART_AHEAD, and gives the bytes that this added to the store. Does nothing unless it
 * is in memory. */
int move_save_ahead(Placement *placement, uint64_t *ret_bytes, Error *err);

/* Deletes that save. */
int move_call_off(Placement *placement, Error *err);

/* Waits for its other users, suspends it, and commits that. It takes no new users afterwards, so it is
 * released when the caller leaves. A sandbox that has failed is suspended with its disk alone. Returns
 * whether it was running. */
int move_hand_over(Placement *placement, uint64_t next_node, Error *err);
