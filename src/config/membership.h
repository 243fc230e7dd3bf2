/* HOME_MEMBERSHIP, which makes a home a node of a fleet. `airlock serve --join` writes it, so that every
 * later start is a node's too. The calls block. */
#pragma once

#include "base/error.h"

typedef struct {
    char name[64];
    char url[1024];  /* at which the fleet was joined, and its control servers can be found again */
    char listen[64]; /* ADDRESS:PORT */
    bool is_pod;
} Membership;

bool home_is_node(void);

/* Fails with -ENOENT unless the home is a node. */
int membership_read(Membership *ret, Error *err);
int membership_write(const Membership *membership, Error *err);
