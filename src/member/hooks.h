/* Starting and stopping a node's part in its fleet. */
#pragma once

#include "member/member.h"

/* Call it after node_open(). It needs no other host process. Yields. */
int member_open(Node *node, Error *err);

/* In place of node_adopt(). If the lease has ended, that is put off until it has been renewed, as some guests
 * may be another node's by now. */
void member_start(Member *member);

/* Waits for the adoption. Yields. */
int member_await_adoption(Member *member, usec_t deadline, Error *err);

/* The first goes before node_close(), and the second after it. Both accept NULL. They yield. */
void member_stop(Member *member);
void member_free(Member *member);
