/* `airlock doctor --self-test`: proves that this install works, by taking a sandbox through its whole life
 * in a throwaway home. It uses the real home's kernel, `base` template and VMM, and none of its state.
 * Nothing leaves the host. */
#pragma once

#include "base/json.h"

/* Gives the report as [{"check", "result", "ms", "detail"}]: first facts about the host, then one row for
 * each step. It holds no path, host name, address or secret, so it is safe to share. Returns 1 if a step
 * failed, and a negative number if the test could not begin. It needs root, and replaces this process's
 * environment. Yields. */
int self_test_run(json_t **ret, Error *err);
