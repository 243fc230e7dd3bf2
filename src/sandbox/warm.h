/* Booting a template once for each size, so that every sandbox is a restore. */
#pragma once

#include "image/template.h"
#include "store/snapshots.h"
#include "vmm/vmm.h"

/* Opens the snapshot, after building it or waiting for whoever is. Returns 1 if this call built it. */
int warm_snapshot(const VmmDriver *driver, const Template *template, VmSize size, SnapshotKey *key,
                  Snapshot *ret, Error *err);
