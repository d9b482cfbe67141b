// A convolution ties three tensors together. Solving for the result is the forward, for the image
// the transposed form, and each gradient is one more of the three.
#include "skeleton/convolution.h"

#include <algorithm>
#include <bit>

#include "core/layout.h"
#include "core/memory.h"
#include "core/promotion.h"
#include "skeleton/basic.h"
#include "skeleton/copy.h"
#include "skeleton/gemm.h"
#include "skeleton/launch.h"
#include "skeleton/reduce.h"
#include "skeleton/unfold.h"

namespace eaves {
namespace {

using Job = ConvolutionKernel;
using enum Job::Role;

Dims channels_last(int rank) {
  Dims order = 1;
  for (int i = rank - 1; i > 1; --i) order.push_back(i);
  order.push_back(0);
  return order;
}

Tensor dense_like(const Tensor& x, const Dims& order, DType dtype) {
  return allocate(x.shape(), dense_strides(x.shape(), order), dtype, x.device());
}

// Moving comes before widening, so that fewer bytes move.
Tensor staged(const Tensor& x, const Dims& order) {
  return as_dtype(lies_in(x, order) ? x : arranged(x, order), DType::float32);
}

// Undefined if the library has nothing for it.
Tensor solve_on_library(const Launch& launch, Job::Role unknown, Trio trio,
                        const Geometry& geometry, bool is_narrow) {
  bool done = false;
  Job job = {unknown,         {},        {},   geometry.stride, geometry.padding, geometry.dilation,
             geometry.groups, is_narrow, &done};
  for (const Job::Role role : {image, weight, result}) {
    Tensor& x = trio[role];
    const Dims order = role == weight ? contiguous_order(x.rank()) : channels_last(x.rank());
    x = role == unknown ? dense_like(x, order, DType::float32) : staged(x, order);
    job.shapes[role] = x.shape();
    job.data[role] = x.data();
  }
  Plan plan;
  launch.run(plan, job);
  return done ? trio[unknown] : Tensor();
}

// Channels `first` to `first + count` of each of the groups on `axis`.
Tensor of_each_group(const Tensor& x, int axis, std::int64_t groups, std::int64_t first,
                     std::int64_t count) {
  Dims shape = x.shape();
  Dims strides = x.strides();
  shape[axis] = count;
  const std::int64_t group_step = x.size(axis) / groups * strides[axis];
  const Tensor part(x.narrow(axis, first, count).data(), x.dtype(), inserted(shape, axis, groups),
                    inserted(strides, axis, group_step), x.device(), x.owner());
  shape[axis] *= groups;
  return reshape(part, shape);
}

// The library adds an element's terms one after another, so it gets a few channels at a time.
// Undefined if it has nothing for them, or if one channel has too many taps.
Tensor solve_in_blocks(const Launch& launch, Job::Role unknown, const Trio& trio,
                       const Geometry& geometry, bool is_narrow) {
  if (unknown == weight) return solve_on_library(launch, unknown, trio, geometry, is_narrow);
  constexpr std::int64_t kTerms = 2048;
  const Job::Role source = unknown == result ? image : result;
  const std::int64_t channels = trio[source].size(1) / geometry.groups;
  const std::int64_t most = kTerms / reduced_count(trio[weight], ~3U);
  if (channels <= most) return solve_on_library(launch, unknown, trio, geometry, is_narrow);
  if (most == 0) return {};

  // A power of two fills whole vectors.
  const auto step = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(most)));
  Tensor total;
  for (std::int64_t first = 0; first < channels; first += step) {
    const std::int64_t count = std::min(step, channels - first);
    Trio part = trio;
    part[source] = of_each_group(trio[source], 1, geometry.groups, first, count);
    part[weight] = unknown == result
                       ? trio[weight].narrow(1, first, count)
                       : of_each_group(trio[weight], 0, geometry.groups, first, count);
    const Tensor sum = solve_on_library(launch, unknown, part, geometry, is_narrow);
    if (!sum.defined()) return {};
    if (total.defined()) {
      into(total, [&] { return plus(total, sum); });
    } else {
      total = sum;
    }
  }
  return total;
}

// Writes `sum + addend` to `target`, rounded once.
void deliver(const Tensor& target, Tensor sum, const Tensor& addend) {
  if (addend.defined() || sum.dtype() != target.dtype()) {
    const bool direct = memory_order(sum) == memory_order(target);
    const Tensor rounded = direct ? target : empty_like(sum, target.dtype(), sum.device());
    addend.defined() ? into(rounded, [&] { return plus(sum, addend); }) : assign(rounded, sum);
    if (direct) return;
    sum = rounded;
  }
  copy_into(target, sum);
}

// With one tap, contiguous images are matrices as they lie. False, having done nothing, for others.
bool solve_pointwise(Job::Role unknown, const Trio& trio, const Geometry& geometry,
                     const Tensor& addend, Site site) {
  const int axes = geometry.stride.size();
  const Tensor& target = trio[unknown];
  if (unknown == weight || reduced_count(trio[weight], ~3U) > 1 || geometry.groups > 1 ||
      geometry.stride != Dims::filled(axes, 1) || geometry.padding != Dims::filled(axes, 0) ||
      reduced_count(trio[image], ~3U) != reduced_count(trio[result], ~3U) ||
      !trio[image].is_contiguous() || !trio[result].is_contiguous() ||
      reduced_count(target, ~3U) < 32) {
    return false;
  }
  const auto matrices = [](const Tensor& x) {
    return reshape(x, {x.size(0), x.size(1), reduced_count(x, ~3U)});
  };
  const Tensor filters = reshape(trio[weight], {trio[weight].size(0), trio[weight].size(1)});
  gemm_into(matrices(target), unknown == result ? filters : transposed(filters),
            matrices(trio[unknown == result ? image : result]),
            addend.defined() ? matrices(addend.expand(target.shape())) : addend, site);
  return true;
}

// Fills the `unknown` one of the trio, a few images at a time. The addend broadcasts to it.
void solve(Job::Role unknown, Trio trio, const Geometry& geometry, const Tensor& addend,
           Site site) {
  const Tensor target = trio[unknown];
  if (!Launch::computes() || target.numel() == 0) return;
  if (std::ranges::any_of(trio, [](const Tensor& x) { return x.numel() == 0; })) {
    return assign(target, value_or(addend, 0));
  }
  const Aside aside;
  const Input inputs[] = {trio[image], trio[weight], trio[result]};
  const Launch launch(site, inputs);
  if (solve_pointwise(unknown, trio, geometry, addend, site)) return;
  const DType wide = compute_type(target.dtype());
  const bool library = wide == DType::float32 && has_kernel(typeid(Job), target.device().kind);
  const bool is_narrow = std::ranges::all_of(std::array{image, weight, result}, [&](auto role) {
    return role == unknown || size_of(trio[role].dtype()) == 2;
  });
  if (library && unknown != weight)
    trio[weight] = staged(trio[weight], contiguous_order(target.rank()));

  // Each part goes over the whole weight, so it should be larger than that.
  const std::int64_t batch = trio[image].size(0);
  const std::int64_t room = std::max(working_set(target.device()), 8 * trio[weight].numel());
  const std::int64_t parts =
      std::clamp<std::int64_t>((trio[image].numel() + trio[result].numel()) / room, 1, batch);
  const std::int64_t step = ceil_div(batch, parts);
  Tensor total;
  for (std::int64_t first = 0; first < batch; first += step) {
    const auto cut = [&](const Tensor& x) {
      return x.narrow(0, first, std::min(step, batch - first));
    };
    const Trio part = {cut(trio[image]), trio[weight], cut(trio[result])};
    Tensor sum = library ? solve_in_blocks(launch, unknown, part, geometry, is_narrow) : Tensor();
    if (!sum.defined()) sum = solve_by_unfolding(unknown, part, geometry, wide);
    if (unknown == weight) {
      total = total.defined() ? plus(total, sum) : sum;
    } else {
      deliver(part[unknown], sum, addend.rank() == target.rank() ? cut(addend) : addend);
    }
  }
  if (unknown == weight) deliver(target, total, addend);
}

// One call of the skeleton. Its inputs are x, the weight, and maybe the bias.
struct Convolver {
  Geometry geometry;
  bool transposed;
  Dims shape;
  Dims order;
  Site site;

  Trio trio(const Tensor& x, const Tensor& w, const Tensor& y) const {
    return transposed ? Trio{y, w, x} : Trio{x, w, y};
  }

  // The bias, or its tangent, as it broadcasts to the result.
  Tensor spread_bias(const Tensors& in) const {
    if (in.size() < 3 || !in[2].defined()) return {};
    return in[2].view(with_item(Dims::filled(shape.size() - 1, 1), 0, shape[1]));
  }

  Tensor forward(const Tensor& y, const Tensor& x, const Tensor& w, const Tensor& addend) const {
    solve(transposed ? image : result, trio(x, w, y), geometry, addend, site);
    return y;
  }

  Jvp jvp(const Tensors& in, const Tensors& moves, bool values) const {
    const DType dtype = in[0].dtype();
    const auto fresh = [&](DType of) {
      return allocate(shape, dense_strides(shape, order), of, in[0].device());
    };
    Tensor sum = spread_bias(moves);
    if (moves[0].defined()) {
      sum = forward(fresh(moves[1].defined() ? compute_type(dtype) : dtype), moves[0], in[1], sum);
    }
    if (moves[1].defined()) sum = forward(fresh(dtype), in[0], moves[1], sum);
    return {{values ? forward(fresh(dtype), in[0], in[1], spread_bias(in)) : Tensor()},
            {as_dtype(sum.expand(shape), dtype)}};
  }

  Tensors vjp(const Tensors& in, const Tensor& grad, unsigned wanted) const {
    Tensors out(in.size());
    if (has(wanted, 0)) {
      out[0] = dense_like(in[0], order, in[0].dtype());
      solve(transposed ? result : image, trio(out[0], in[1], grad), geometry, {}, site);
    }
    if (has(wanted, 1)) {
      out[1] = dense_like(in[1], order, in[1].dtype());
      solve(weight, trio(in[0], out[1], grad), geometry, {}, site);
    }
    if (has(wanted, 2)) {
      out[2] = reshape(sum_to(grad, spread_bias(in).shape(), in[2].dtype()), in[2].shape());
    }
    return out;
  }

  Tensor operator()(const Tensors& in) const {
    const std::vector<Input> inputs = as_inputs(in);
    Launch launch(site, inputs);
    if (!launch.traced()) {
      return forward(launch.exact_output(0, shape, order, in[0].dtype()), in[0], in[1],
                     spread_bias(in));
    }
    const Rules rules = {[*this](const Tensors& plain, const Tensors& moves, bool values) {
                           return jvp(plain, moves, values);
                         },
                         [*this](const Tensors& plain, const Tensors& grads, unsigned wanted) {
                           return vjp(plain, grads[0], wanted);
                         }};
    return launch.trace([&](const Tensors& plain) { return Tensors{(*this)(plain)}; }, rules)[0];
  }
};

}  // namespace

Tensor convolve(const Tensor& x, const Tensor& weight, const Tensor& bias, const Geometry& geometry,
                bool transposed, const Dims& shape, const Dims& order, Site site) {
  const Convolver convolver = {geometry, transposed, shape, order, site};
  return convolver(bias.defined() ? Tensors{x, weight, bias} : Tensors{x, weight});
}

}  // namespace eaves
