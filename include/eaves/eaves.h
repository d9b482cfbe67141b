#pragma once

#include "eaves/context.h"
#include "eaves/error.h"
#include "eaves/ops/activation.h"
#include "eaves/ops/math.h"
#include "eaves/ops/norm.h"
#include "eaves/ops/reduction.h"
#include "eaves/platform.h"
#include "eaves/tensor.h"
#include "eaves/transform.h"
