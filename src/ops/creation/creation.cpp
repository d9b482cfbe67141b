#include "eaves/ops/creation.h"

#include <cmath>
#include <cstring>

#include "math/convert.h"
#include "ops/conversion/diagonals.h"
#include "ops/conversion/sizes.h"
#include "ops/operator.h"
#include "skeleton/host.h"
#include "skeleton/sequence.h"
#include "skeleton/tape.h"

namespace eaves {
namespace {

Device device_of(const Tensor& like, Site site = EAVES_CALLER) {
  if (like.defined()) require_array(like, "like", site);
  return like.device();
}

// A number, or one value in the host's memory, which is how NumPy's scalars arrive.
Tensor as_number(const Tensor& x, std::string_view argument, Site site = EAVES_CALLER) {
  require_defined(x, argument, site);
  if (is_variable(x)) fail_derivative(site, text(argument) + " is read as a number");
  if (x.is_number()) return x;
  if (x.rank() > 0 || !is_host(x.device()) || x.data() == nullptr) {
    fail(Error::Kind::type, site, argument, "a number", "a tensor");
  }
  return math::visit_storage(x.dtype(), [&]<class T>(T value) -> Tensor {
    std::memcpy(&value, x.data(), sizeof value);
    const auto real = math::convert<double>(value);
    if (x.dtype() == DType::boolean) return real != 0;
    const bool is_real = is_floating(x.dtype()) || (x.dtype() == DType::uint64 && real >= 0x1p63);
    return is_real ? Tensor(real) : Tensor(math::convert<std::int64_t>(value));
  });
}

// What PyTorch makes of these numbers.
DType default_dtype(std::initializer_list<Tensor> numbers) {
  int kind = 0;
  for (const Tensor& x : numbers) kind = std::max(kind, kind_of(x.dtype()));
  return kind == 2 ? DType::float32 : (kind == 1 ? DType::int64 : DType::boolean);
}

void require_numeric(DType dtype, Site site = EAVES_CALLER) {
  if (dtype != DType::boolean) return;
  fail(Error::Kind::type, site, "dtype", "an integer or floating dtype", name(dtype));
}

// Exactly, which a double could not be.
std::int64_t whole(const Tensor& x, std::string_view argument) {
  if (x.dtype() == DType::int64) return *x.data<std::int64_t>();
  const double value = number(x);
  require(value == std::trunc(value) && std::abs(value) < 0x1p63, argument,
          "a whole number, for an integer dtype", value, "arange");
  return static_cast<std::int64_t>(value);
}

std::int64_t count_between(const Tensor& start, const Tensor& end, const Tensor& step) {
  const auto require_count = [&](bool leads, double count) {
    require(leads, "step", "one that leads from start to end", number(step), "arange");
    require(count < 0x1p59, "step", "a result of fewer than 2^59 elements", count, "arange");
  };
  if (!is_floating(default_dtype({start, end, step}))) {
    const std::int64_t from = whole(start, "start");
    const std::int64_t to = whole(end, "end");
    const std::int64_t by = whole(step, "step");
    // Unsigned, since the distance may not fit in int64.
    const std::uint64_t sign = by > 0 ? 1 : -1;
    const std::uint64_t distance = sign * to - sign * from;
    const std::uint64_t count = distance == 0 || by == 0 ? 0 : (distance - 1) / (sign * by) + 1;
    require_count(by > 0 ? to >= from : by < 0 && to <= from, static_cast<double>(count));
    return static_cast<std::int64_t>(count);
  }
  require(std::isfinite(number(start)), "start", "a finite number", number(start), "arange");
  require(std::isfinite(number(end)), "end", "a finite number", number(end), "arange");
  const double count = (number(end) - number(start)) / number(step);
  require_count(count >= 0 && number(step) != 0 && std::isfinite(number(step)), count);
  return static_cast<std::int64_t>(std::ceil(count));
}

std::int64_t classes_in(const Tensor& x) {
  constexpr Site kSite = "one_hot";
  require(x.numel() > 0 && x.data() != nullptr, "num_classes", "a count, as x has no values", -1,
          kSite);
  const Aside aside(true);
  const Tensor wide = x.dtype() == DType::uint64 ? as_dtype(x, DType::int64) : x;
  const Reduction largest = {Fold::max, axes({}, x.rank()), false, wide.dtype()};
  const std::int64_t last = read_integer(reduce(wide, largest, kSite).values, kSite);
  return checked_product(std::max<std::int64_t>(last, 0), 1, "x", kSite) + 1;
}

}  // namespace

Tensor full(const Dims& size, const Tensor& fill_value, const CreationOptions& options) {
  require_sizes(size, "size");
  const Tensor value = as_number(fill_value, "fill_value");
  const DType dtype = options.dtype.value_or(default_dtype({value}));
  require_fits(value, dtype, "fill_value");
  return arranged(filled(value, size, dtype, device_of(options.like)));
}
EAVES_OP(full);

Tensor arange(const Tensor& start, const Tensor& end, const Tensor& step,
              const CreationOptions& options) {
  const Tensor from = end.defined() ? as_number(start, "start") : 0;
  const Tensor to = end.defined() ? as_number(end, "end") : as_number(start, "start");
  const Tensor by = as_number(step, "step");
  const DType dtype = options.dtype.value_or(default_dtype({from, to, by, 0}));
  require_numeric(dtype);
  if (is_storage(dtype)) fail_storage(dtype, "dtype", "arange");
  const std::int64_t count = count_between(from, to, by);
  SequenceKernel job = {count, {{0, number(from), number(by)}}};
  if (!is_floating(dtype) && count > 0) {
    job.whole = true;
    job.first = whole(from, "start");
    job.step = whole(by, "step");
    require_fits(from, dtype, "start");
    // An end that is no integer may lie beyond int64, where the sum would wrap.
    if (is_floating(to.dtype()))
      require_fits(job.lines[0].at<false>(static_cast<double>(count - 1)), dtype, "end");
    require_fits(static_cast<std::int64_t>(job.first + (count - 1) * job.step), dtype, "end");
  }
  return sequence(job, count, dtype, device_of(options.like));
}
EAVES_OP(arange);

Tensor linspace(double start, double end, std::int64_t steps, const CreationOptions& options) {
  const DType dtype = options.dtype.value_or(DType::float32);
  require_numeric(dtype);
  require_sizes(steps, "steps");
  require(std::isfinite(start), "start", "a finite number", start);
  require(std::isfinite(end - start), "end", "a finite distance from start", end);
  require_fits(std::trunc(start), dtype, "start");
  require_fits(std::trunc(end), dtype, "end");
  const auto gaps = static_cast<double>(std::max<std::int64_t>(steps - 1, 1));
  const double step = is_floating(dtype) ? (end - start) / gaps : end - start;
  // Each half counts from its own end, so that both ends are exact.
  const SequenceKernel job = {std::max<std::int64_t>(steps / 2, 1),
                              {{0, start, step, gaps}, {steps - 1, end, step, gaps}}};
  return sequence(job, steps, dtype, device_of(options.like));
}
EAVES_OP(linspace);

Tensor eye(std::int64_t n, std::optional<std::int64_t> m, const EyeOptions& options) {
  const Dims shape = {n, m.value_or(n)};
  require_sizes(n, "n");
  require_sizes(shape, m ? "m" : "n");
  const DType dtype = options.dtype.value_or(DType::float32);
  const Device device = device_of(options.like);
  const Part ones = diagonal_of(shape, options.offset, 0, 1);
  return patched(filled(0, shape, dtype, device), ones, filled(1, ones.shape, dtype, device),
                 contiguous_order(2));
}
EAVES_OP(eye);

Tensor one_hot(const Tensor& x, std::int64_t num_classes, const OneHotOptions& options) {
  require_integers(x, "x");
  require(num_classes > 0 || num_classes == -1, "num_classes", "a positive count, or -1",
          num_classes);
  const int along = axis(options.dim, x.rank() + 1);
  const Tensor on = as_number(options.on_value, "on_value");
  const Tensor off = as_number(options.off_value, "off_value");
  const DType dtype = options.dtype.value_or(default_dtype({on, off}));
  require_fits(on, dtype, "on_value");
  require_fits(off, dtype, "off_value");
  const std::int64_t n = num_classes > 0 ? num_classes : classes_in(x);
  const Dims shape = inserted(x.shape(), along, n);
  require_sizes(shape, "num_classes");
  if (x.numel() == 0) return arranged(filled(off, shape, dtype, x.device()));

  // Each class's row is a window on one line that has `on` in its middle.
  const Tensor line = [&] {
    const Aside aside;
    Tensor values = Tensor::empty(2 * n - 1, dtype, x.device());
    assign(values, off);
    assign(values.narrow(0, n - 1, 1), on);
    return values;
  }();
  const std::int64_t outer = reduced_count(x, (1U << along) - 1);
  const std::int64_t inner = x.numel() / outer;
  const Tensor rows = strided_view(line, {n, n, inner}, {-1, 1, 0}, n - 1);
  const Tensor other = options.ignore_invalid ? filled(off, {}, dtype, x.device()) : Tensor();
  const Indexed how = {.axis = 0, .wraps = options.wrap_negative, .argument = "x"};
  return gather_along(rows, reshape(x, {outer, 1, inner}), how, other).view(shape);
}
EAVES_OP(one_hot);

}  // namespace eaves
