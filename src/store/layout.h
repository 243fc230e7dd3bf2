/* The layout of a home's state/ folder, which belongs to the server. Only store/ includes this file; other
 * code asks the store for a Folder. docs/internals/formats.md describes each file.
 *
 *     state.db                    sandboxes and API keys                     database.h
 *     sandboxes/ID/               a sandbox's record, and its save           sandboxes.h, folder.h
 *     sandboxes/ID/checkpoints/   its checkpoints                            checkpoints.h
 *     objects/                    the pieces of all saves                    objects.h
 *     audit/                      audit logs                                 audit_segments.h
 *     templates/TENANT/NAME:TAG/  the templates that tenants made            state_folder.h
 *     volumes/TENANT/NAME/        a volume's record, and its save            volumes.h
 *     images/                     images that are in the store               images.h
 *     image-copies/               of images that have too many links         image_copies.h
 *     backups/ID/                 what a backup needs of the store           backups.h
 *     build-cache/TENANT/KEY/     the results of build steps (a cache)       build_cache.h
 *     drafts/RANDOM/              work in progress                           folder.h
 *
 * What VMMs run on is in work/, a filesystem with reflinks:
 *
 *     work/sandboxes/ID/          a guest's disk and memory                  sandboxes.h
 *     work/sandboxes/ID/last/     its latest snapshot                        snapshot.h
 *     work/sandboxes/ID/volumes/  its copies of volumes, beside drives/      volume_copies.h
 *     work/snapshots/KEY/         booted templates (a cache)                 template_snapshots.h
 *     work/cache/NAME/            the snapshots of saves (a cache)           snapshot_cache.h
 *     work/drafts/RANDOM/         work in progress                           folder.h
 */
#pragma once

#include "base/home.h"

#define STATE_AUDIT HOME_STATE "/audit"
#define STATE_SANDBOXES HOME_STATE "/sandboxes"
#define STATE_TEMPLATES HOME_STATE "/templates"
#define STATE_VOLUMES HOME_STATE "/volumes"
#define STATE_BUILD_CACHE HOME_STATE "/build-cache"
#define STATE_OBJECTS HOME_STATE "/objects"
#define STATE_DRAFTS HOME_STATE "/drafts"
#define STATE_IMAGES HOME_STATE "/images"
#define STATE_IMAGE_COPIES HOME_STATE "/image-copies"
#define STATE_BACKUPS HOME_STATE "/backups"
#define TAKE_OVER_REQUEST HOME_STATE "/take-over"

#define IMAGE_CACHE STATE_IMAGES "/cache"
#define IMAGE_UPLOADS STATE_IMAGES "/uploads"
#define STOCK_IMAGES STATE_IMAGES "/stock"

#define WORK_SANDBOXES HOME_WORK "/sandboxes"
#define WORK_SNAPSHOTS HOME_WORK "/snapshots"
#define WORK_CACHE HOME_WORK "/cache"
#define WORK_DRAFTS HOME_WORK "/drafts"

#define RELEASED_SNAPSHOTS HOME_STATE "/snapshots" /* release 0.1.0's cache, which is deleted */

#define CHECKPOINTS_FOLDER "checkpoints" /* inside a sandbox's folder */
#define COPIES_FOLDER "volumes"          /* these two, inside its work folder */
#define DRIVES_FOLDER "drives"
