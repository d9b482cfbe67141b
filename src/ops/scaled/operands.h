// Argument checks for products of quantised or grouped matrices.
#pragma once

#include "eaves/ops/scaled.h"
#include "ops/quant/codes.h"
#include "skeleton/coded_product.h"

namespace eaves {

/// One operand's options, with the names that they go by.
struct Scaling {
  Named scale = {};
  Named zero_point = {};
  Dims block = {};
  const char* block_name = "block";
};

/// Gives an operand its terms. A 1-D one lies along the operand's outer axis.
void add_scaling(Coding& x, const Matrices& like, const Scaling& how);

/// Checks that the operands' inner and batch axes agree.
void require_product(const Coding& a, const Coding& b, Site site);

/// Gives the product a bias that broadcasts to it. One of integers joins integer sums.
void add_bias(CodedProduct& product, const Tensor& bias, Site site);

/// int32 for integers without scales, `a`'s dtype if that is floating, and otherwise float32.
DType default_dtype(const CodedProduct& product);

/// Checks that the product can be stored in its dtype.
void require_result(const CodedProduct& product, bool is_quantized, Site site);

/// `activation(x)`, in `dtype`.
Tensor activation_of(const Tensor& x, Activation how, DType dtype, Site site);

/// grouped_mm, for any operator. Without offsets, `w` is one matrix.
Tensor grouped_product(const Tensor& x, const Tensors& w, const Tensor& offsets, const Tensor& bias,
                       const GroupedMmOptions& options, Site site);

}  // namespace eaves
