#include "platform/cuda/space.h"

#include <bit>
#include <cstring>

namespace eaves::cuda {
namespace {

const Operand& operand(const Plan& plan, int i) {
  return i < plan.inputs ? plan.in[i] : plan.out[i - plan.inputs];
}

Address constant_bits(const Operand& x, DType compute) {
  return math::visit_convertible(x.dtype, [&](auto value) -> Address {
    std::memcpy(&value, x.data, sizeof value);
    if (compute == DType::float32) return std::bit_cast<std::uint32_t>(math::convert<float>(value));
    if (compute == DType::float64) return std::bit_cast<Address>(math::convert<double>(value));
    return math::convert<std::int64_t>(value);
  });
}

// Whether runs of `width` along `axis` are contiguous and aligned to their own size.
bool has_vectors(const Plan& plan, const Operand& x, int width, int axis) {
  std::int64_t bits = address_of(x.data);
  for (int i = 0; i < plan.rank; ++i) bits |= i != axis && plan.shape[i] > 1 ? x.stride[i] : 0;
  return x.stride[axis] == size_of(x.dtype) && bits % (width * size_of(x.dtype)) == 0;
}

}  // namespace

Divider::Divider(std::int64_t divisor)
    : value_(divisor),
      shift_(static_cast<int>(std::bit_width(static_cast<std::uint64_t>(divisor - 1)))) {
  const __uint128_t excess = (std::uint64_t{1} << shift_) - divisor;
  const auto fraction = static_cast<std::uint64_t>((excess << 64) / divisor);
  magic_ = fraction + 1;
  short_magic_ = static_cast<std::uint32_t>(fraction >> 32) + 1;
}

Cut::Cut(std::int64_t length, int width, bool spaced)
    : runs(ceil_div(length, width)),
      pitch(spaced ? 1 : width),
      spacing(spaced ? runs : 1),
      boundary(spaced ? length % runs : length / width),
      most(spaced ? static_cast<int>(length / runs) + 1 : width),
      fewest(static_cast<int>(spaced ? length / runs : length % width)) {}

Layout lay_out(const Plan& plan, const LayoutOptions& options) {
  Layout layout = {};
  Space& space = layout.space;
  space.cut = Cut(plan.shape[options.axis], options.width, options.spaced);
  space.positions = 1;
  const int count = plan.inputs + plan.outputs;
  for (int axis = 0; axis < plan.rank; ++axis) {
    const bool is_cut = axis == options.axis;
    if (plan.shape[axis] == 1 && !is_cut && axis >= options.first) continue;
    const std::int64_t size = is_cut ? space.cut.runs : plan.shape[axis];
    if (is_cut) space.axis = space.rank;
    if (axis >= options.first) space.positions *= size;
    for (int i = 0; i < count; ++i) {
      layout.ports[i].stride[space.rank] =
          operand(plan, i).stride[axis] * (is_cut ? space.cut.pitch : 1);
    }
    space.size[space.rank++] = Divider(size);
  }
  if (space.rank == options.first) space.size[space.rank++] = Divider(1);
  space.is_short =
      fits_int(space.positions) && space.axis == 0 && space.rank - options.first <= kShortAxes;
  for (int i = 0; i < count; ++i) {
    const std::int64_t* strides = layout.ports[i].stride;
    space.is_short = space.is_short && std::all_of(strides, strides + space.rank, fits_int);
    const Operand& x = operand(plan, i);
    const bool is_wanted = i < plan.inputs || x.data != nullptr;
    layout.ports[i].data = address_of(x.data);
    layout.ports[i].format = {x.stride[options.axis] * space.cut.spacing, x.dtype,
                              is_wanted ? Access::other : Access::none};
  }
  return layout;
}

Layout lay_out_numbers(const Plan& plan, DType compute, int native_width,
                       const LayoutOptions& options) {
  Layout layout = lay_out(plan, options);
  const bool whole = native_width > 1 && options.width == native_width && !options.spaced;
  for (int i = 0; i < plan.inputs + plan.outputs; ++i) {
    const Operand& x = operand(plan, i);
    Access& access = layout.ports[i].format.access;
    if (x.data == nullptr) continue;
    if (i < plan.inputs && x.on_host) {
      access = Access::constant;
      layout.ports[i].data = constant_bits(x, compute);
    } else if (i < plan.inputs && x.stride[options.axis] == 0) {
      access = Access::single;
    } else if (whole && has_vectors(plan, x, options.width, options.axis)) {
      const bool is_coarse = native_width == kRun<Coarse>;
      if (x.dtype == DType::bfloat16) access = is_coarse ? Access::native : Access::narrow;
      if (x.dtype == DType::float16 && !is_coarse) access = Access::narrow;
      if (x.dtype == DType::float32 && !is_coarse) access = Access::native;
      if (x.dtype == DType::boolean) access = Access::flags;
    }
  }
  return layout;
}

bool prefers_spacing(const Plan& plan, int width) {
  // Scattered stores cost more than scattered loads, which the L1 cache joins.
  for (int k = 0; k < plan.outputs + plan.inputs; ++k) {
    const bool is_output = k < plan.outputs;
    const Operand& x = is_output ? plan.out[k] : plan.in[k - plan.outputs];
    if (x.data == nullptr || x.stride[0] == 0 || (is_output && has(plan.summed, k))) continue;
    return !has_vectors(plan, x, width, 0);
  }
  return false;
}

bool suits_coarse(const Plan& plan, unsigned ignored, int axis) {
  for (int i = 0; i < plan.inputs; ++i) {
    const Operand& x = plan.in[i];
    if (x.data == nullptr || x.stride[axis] == 0) continue;
    if (x.dtype != DType::bfloat16 && x.dtype != DType::boolean) return false;
  }
  for (int k = 0; k < plan.outputs; ++k) {
    if (plan.out[k].data == nullptr || has(ignored, k)) continue;
    if (plan.out[k].dtype != DType::bfloat16) return false;
  }
  return true;
}

}  // namespace eaves::cuda
