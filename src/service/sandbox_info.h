/* A copy of the main facts about a sandbox, as they were at one moment. */
#pragma once

#include "service/caller.h"

typedef struct {
    char id[SANDBOX_ID_SIZE], tenant[TENANT_MAX + 1];
    char name[64]; /* empty if it has none */
    char template[256];
    const char *state, *vmm; /* static names */
    Timestamp created;
    usec_t expires; /* on the wall clock; 0 for never */
    VmSize size;
    json_t *labels, *annotations; /* either may be NULL */
    json_t *volumes;              /* as in its description; NULL if it has none */

    bool is_starting, is_paused, has_failed;
    bool is_running;  /* and no operation is about to stop it */
    bool is_removing; /* its removal has been asked for */
    bool is_builder, is_helper, has_browser;
    bool has_timeout, suspends_on_timeout; /* see OnTimeout in sandboxes.h */
} SandboxInfo;

static inline void sandbox_info_free(SandboxInfo *info) {
    json_decref(TAKE(info->labels));
    json_decref(TAKE(info->annotations));
    json_decref(TAKE(info->volumes));
}
#define _sandbox_info_ _cleanup_(sandbox_info_free)
