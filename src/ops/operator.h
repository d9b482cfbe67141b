// Everything that an operator file needs.
#pragma once

#include <algorithm>

#include "core/check.h"
#include "core/layout.h"
#include "core/promotion.h"
#include "core/variable.h"
#include "skeleton/basic.h"
#include "skeleton/copy.h"
#include "skeleton/index.h"
#include "skeleton/lines.h"
#include "skeleton/map.h"
#include "skeleton/reduce.h"
#include "skeleton/row.h"

#ifdef EAVES_PLATFORM_HEADER
#define EAVES_OP(op) static_assert(true)
#else
#include "core/boxing.h"
#endif
