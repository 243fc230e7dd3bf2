#pragma once

#include "base/error.h"
#include "base/home.h"

#define BASE_TEMPLATE HOME_TEMPLATES "/base"

int base_template_install(Error *err);
