/* The dialer is the only way out.
 *
 * For each sandbox the server passes in one end of a socket with that sandbox's policy. Whoever holds the
 * other end may name a host and a port. The dialer judges them again, resolves the name, checks the
 * address, connects to that very address, and hands the socket over. It reads none of the traffic. */
#pragma once

#include "config/config.h"

int dialer_main(const Config *config, uint16_t api_port, Error *err);
