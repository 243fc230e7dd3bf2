/* Compiles COPY and ADD. */
#pragma once

#include "template/dockerfile/scope.h"

/* Yields. */
int compile_copy(const Scope *scope, Error *err);
