/* The layout of a home's state/ folder, which belongs to the server. Only store/ includes this file; other
 * code asks the store for a Folder. docs/internals/formats.md describes each file.
 *
 *     state.db                    sandboxes and API keys               database.h
 *     sandboxes/ID/               a sandbox's disk, memory and record  sandboxes.h, folder.h
 *     sandboxes/ID/checkpoints/   its checkpoints                      checkpoints.h
 *     audit/                      audit logs                           audit_segments.h
 *     templates/TENANT/NAME:TAG/  the templates that tenants made      state_folder.h
 *     snapshots/KEY/              booted templates (a cache)           snapshots.h
 *     build-cache/TENANT/KEY/     the results of build steps (a cache) build_cache.h
 *     drafts/RANDOM/              work in progress                     folder.h
 */
#pragma once

#include "base/home.h"

#define STATE_AUDIT HOME_STATE "/audit"
#define STATE_SANDBOXES HOME_STATE "/sandboxes"
#define STATE_TEMPLATES HOME_STATE "/templates"
#define STATE_SNAPSHOTS HOME_STATE "/snapshots"
#define STATE_BUILD_CACHE HOME_STATE "/build-cache"
#define STATE_OBJECTS HOME_STATE "/objects"
#define STATE_DRAFTS HOME_STATE "/drafts"

#define CHECKPOINTS_FOLDER "checkpoints" /* inside a sandbox's folder */
