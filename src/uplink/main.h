/* The uplink is a node's one way to its control servers. It has the node's key, enrols it, renews its
 * certificate, and passes on the calls of the server, the vault and the mover; see protocol/uplink.h. It
 * parses nothing of a guest's. */
#pragma once

#include "base/error.h"

/* Reports that it is ready once the node has a certificate. Yields until the process is killed. */
int uplink_main(Error *err);
