#pragma once

/* Resets every TCP connection that goes through the gateway. A new gateway knows none of them, and a program
 * that only reads would otherwise never find out. */
int connections_reset(void);
