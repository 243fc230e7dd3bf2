/* The home is the folder that holds everything Airlock stores. Every host process, and `airlock setup`, runs
 * with it as the working folder, so these paths are relative. */
#pragma once

#include "base/error.h"
#include "base/str.h"

#define DEFAULT_HOME "/var/lib/airlock"

/* Owned by root */
#define HOME_FORMAT "format"
#define HOME_CONFIG "config.yaml"
#define HOME_LOCK "lock"
#define HOME_SETUP_LOCK "setup.lock" /* held while HOME_IMAGES is changed or archived */
#define HOME_LOG "server.log"
#define HOME_API_SOCKET "api.sock"
#define HOME_RUN "run"
#define HOME_LAUNCHER_SOCKET HOME_RUN "/launcher.sock"
#define HOME_HELPER_SOCKET HOME_RUN "/vault-requests.sock"
#define HOME_VAULT_SOCKET HOME_RUN "/vault.sock"
#define HOME_DIALER_SOCKET HOME_RUN "/dialer.sock"
#define HOME_RESIZER_SOCKET HOME_RUN "/resizer.sock" /* exists only if HOME_WORK_IMAGE is in use */
#define HOME_MOVER_SOCKET HOME_RUN "/mover.sock"
#define HOME_MOVER_REQUESTS_SOCKET HOME_RUN "/mover-requests.sock"
#define HOME_UPLINK_SOCKET HOME_RUN "/uplink.sock"
#define HOME_OWN_CGROUP HOME_RUN "/cgroup" /* exists only in a pod */
#define HOME_EMPTY HOME_RUN "/empty"
#define HOME_JAILS "jails"
#define HOME_WORK_IMAGE "work.xfs"
#define HOME_IMAGES "images"
#define HOME_KERNEL_FOLDER HOME_IMAGES "/kernel"
#define HOME_KERNEL HOME_KERNEL_FOLDER "/vmlinux"
#define HOME_INITRD HOME_IMAGES "/initrd"
#define HOME_TEMPLATES HOME_IMAGES "/templates"
#define TEMPLATE_SETTINGS "template.json" /* in a template's folder */
#define HOME_FIRECRACKER "firecracker"
#define HOME_PACKAGES HOME_IMAGES "/packages.json"
#define HOME_SUFFIXES HOME_IMAGES "/public_suffix_list.dat"
#define HOME_MEMBERSHIP "node.json" /* exists only on a node of a fleet */
#define HOME_SOURCES "sources"
#define HOME_TLS "tls"
#define HOME_TLS_CA HOME_TLS "/ca.pem"

/* Owned by the server */
#define HOME_STATE "state" /* store/layout.h describes what is in it */

#define HOME_NODE_LEASE HOME_STATE "/lease"

/* For guests' disks and memory. Where it can, the launcher mounts a filesystem with reflinks here. */
#define HOME_WORK HOME_STATE "/work"

/* Owned by a node's uplink */
#define HOME_UPLINK "uplink"
#define HOME_NODE_CERTIFICATE HOME_UPLINK "/certificate.json"
#define HOME_FLEET_ADDRESSES HOME_UPLINK "/addresses.json" /* which the dialer reads too */

/* Owned by the vault */
#define HOME_VAULT "vault"
#define HOME_MASTER_KEY HOME_VAULT "/master.key"

/* Takes a tenant's place as the owner of what all tenants share. No tenant can have this name. */
#define INSTALLATION_KEY "@installation"

/* $AIRLOCK_HOME, or the default. */
const char *home_path(void);

/* HOME_FORMAT begins with this once the home has been imported into a fleet, so that no release runs it. */
#define HOME_SEAL "airlock-home imported "
#define HOME_IS_SEALED (-EREMOTE) /* home_enter() then fails with this, from inside the home */

/* Creates the home if it is missing, checks its owner and its format version, and changes into it. Only a
 * control server does so as another user than root. */
int home_enter(Error *err);

/* Whether this release can use a home whose HOME_FORMAT has that text. */
bool home_format_is_known(Str text);

/* Marks the home as one of the present version, which earlier releases refuse. Call it with the home's lock
 * held, before anything is written in the present layout. */
int home_upgrade(Error *err);

/* Takes the place of HOME_SEAL, for an import that did not happen. */
int home_unseal(Error *err);

/* `action` completes "... needs root". */
int require_root(const char *action, Error *err);
