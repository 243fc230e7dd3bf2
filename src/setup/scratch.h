/* The folder in the home where a step of setup does its work, before one rename puts the result in place. It
 * is emptied before each step, so an interrupted step leaves nothing that matters. */
#pragma once

#define SETUP_SCRATCH "setup.tmp"
