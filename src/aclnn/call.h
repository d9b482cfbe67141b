// The two phases. A function in ops/ is called in each: first in shape-only mode, and then for
// real. cmake/AclnnHeaders.cmake writes its C declaration and the code that leads here.
#pragma once

#include <initializer_list>
#include <vector>

#include "aclnn/status.h"

namespace eaves::acl {

/// The executor's copy of an argument: a tensor or a number, or one of the other members.
struct Argument : Tensor {
  const char* name = nullptr;
  Tensors list;
  std::vector<std::int64_t> integers;
  std::vector<double> reals;
  std::string words;
  std::int64_t integer = 0;
  double real = 0;

  Argument() = default;
  Argument(const Tensor& x, const char* argument) : Tensor(x), name(argument) {}
};

// The types of parameters, besides bool, int8_t, int64_t, float, double and DType. One that starts
// with Maybe may be null.
using In = const Argument&;
using MaybeIn = In;
using Out = In;
using MaybeOut = In;
using InOut = In;
using MaybeInOut = In;
using Quantized = In;  ///< May be int4. `integer` is then the axis of the pairs, and otherwise -1.
using Scalar = In;
using MaybeScalar = In;
using List = const Tensors&;
using Sizes = const Dims&;
using MaybeSizes = Sizes;
using Ints = const std::vector<std::int64_t>&;
using MaybeInts = Ints;
using Floats = const std::vector<double>&;
using Text = const std::string&;

/// An argument as C gave it.
struct Given {
  // Those up to `quantized` are tensors.
  enum Kind { in, out, in_out, quantized, scalar, list, ints, floats, text, integer, real, dtype };

  Kind kind;
  bool optional;
  const char* name;
  const void* pointer;
  std::int64_t whole = 0;
  double number = 0;
};

struct Definition {
  Site name;
  void (*call)(const Argument* arguments);
};

aclnnStatus prepare(const Definition& function, std::initializer_list<Given> arguments,
                    std::uint64_t* workspace_size, aclOpExecutor** executor,
                    Site site = EAVES_CALLER);

aclnnStatus launch(const Definition& function, aclOpExecutor* executor, aclrtStream stream);

}  // namespace eaves::acl
