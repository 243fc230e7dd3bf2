/* What a control server that is a pod asks of Kubernetes, so that nodes can enrol with no shared secret.
 *
 * A node proves itself with its service account's token, which the API server checks. It learns which fleet
 * to give that token to from a ConfigMap, in which the control servers publish the digest of their CA. Both
 * calls yield. */
#pragma once

#include "service/service.h"

/* Succeeds only if `token` is for Airlock, and belongs to a live pod of that name with the nodes' account. */
int kubernetes_check_pod(const Service *service, const char *token, const char *name, Error *err);

/* Call it often. It repeats its work once a minute, in case the ConfigMap has been replaced. */
int kubernetes_publish_ca(Service *service, Error *err);
