/* Answers the calls of protocol/file_calls.h, so that SFTP needs no program in the image. */
#pragma once

#include "guest/worker.h"

extern const Worker file_calls_worker;
