// A convolution as matrix products, with the image's windows copied into columns.
#pragma once

#include <array>

#include "platform/optional_jobs.h"
#include "skeleton/convolution.h"

namespace eaves {

/// The image, the weight and the result, by ConvolutionKernel::Role.
using Trio = std::array<Tensor, 3>;

/// The `unknown` tensor in `wide`, from the other two. Only its shape is read.
Tensor solve_by_unfolding(ConvolutionKernel::Role unknown, const Trio& trio,
                          const Geometry& geometry, DType wide);

}  // namespace eaves
