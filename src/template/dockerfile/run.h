/* Compiles RUN, with its mounts and here-documents. */
#pragma once

#include "template/dockerfile/scope.h"

/* Yields. */
int compile_run(const Scope *scope, Error *err);
