/* What the launcher does to a home before it starts the other host processes. */
#pragma once

#include "config/config.h"
#include "launcher/context.h"
#include "launcher/work_fs.h"

/* Locks the home. Returns a descriptor that holds the lock, or -EBUSY. The locked range's length is our
 * pid, which lets a client tell one holder from the next. */
int home_lock(Error *err);

/* Claims the home's uids, gives the server and the vault their folders, opens the work filesystem, and loads
 * the CA certificates for upstream connections. */
int home_prepare(const Config *config, Launcher *ret, WorkFs *work, Error *err);

/* Returns a read-only memfd with the system's CA certificates, and those in egress.ca_file and in
 * `aws_bundle`, which is a path or NULL. */
int trusted_roots_load(const EgressConfig *egress, const char *aws_bundle, Error *err);

/* Returns a read-only memfd with the text of the `master_key` file, or else of the systemd credential. It
 * is empty if there is neither. */
int master_keys_read(const Config *config, Error *err);
