#include "skeleton/blockwise.h"

#include <algorithm>

#include "skeleton/tape.h"

namespace eaves {
namespace {

using tiles::Range;

struct Blocker {
  Blockwise how;
  Function f;

  bool is_cut(const Tensor& x, int axis) const {
    return x.defined() && axis != 0 && x.rank() >= -axis && x.size(axis) == how.length;
  }

  Tensor part(const Tensor& x, int axis, Range range) const {
    return is_cut(x, axis) ? x.narrow(axis, range.first, range.count) : x;
  }

  Tensors inputs_in(Tensors in, Range range) const {
    for (std::size_t i = 0; i < in.size(); ++i) in[i] = part(in[i], how.axes[i], range);
    return in;
  }

  Tensors results_in(Tensors out, Range range) const {
    for (std::size_t i = 0; i < out.size(); ++i) out[i] = part(out[i], how.results[i].axis, range);
    return out;
  }

  template <class F>
  void for_each_block(F work) const {
    const Aside aside;
    for (std::int64_t i = 0; i < ceil_div(how.length, how.step) && Launch::computes(); ++i)
      work(Range{0, how.length}.piece(i, how.step));
  }

  void store(const Tensors& out, const Tensors& found, Range range) const {
    const Tensors parts = results_in(out, range);
    for (std::size_t i = 0; i < parts.size(); ++i) assign(parts[i], found[i]);
  }

  // The results, in the memory that make(index, shape, dtype) gives.
  template <class Make>
  Tensors results(const Tensors& in, Make make) const {
    Tensors out = shape_only([&] { return f(in); });
    for (int i = 0; i < std::ssize(out); ++i)
      out[i] = make(i, out[i].shape(), how.results[i].dtype);
    return out;
  }

  Tensors forward(Launch& launch, const Tensors& in) const {
    Tensors out = results(in, [&](int index, const Dims& shape, DType dtype) {
      return launch.exact_output(index, shape, contiguous_order(shape.size()), dtype);
    });
    for_each_block([&](Range range) { store(out, f(inputs_in(in, range)), range); });
    return out;
  }

  Jvp along(const Tensors& in, const Tensors& moves, bool /*values*/) const {
    const auto fresh = [&](int, const Dims& shape, DType dtype) {
      return Tensor::empty(shape, dtype, in[0].device());
    };
    Jvp both = {results(in, fresh), results(in, fresh)};
    for_each_block([&](Range range) {
      const Jvp found = jvp(f, inputs_in(in, range), inputs_in(moves, range));
      store(both.values, found.values, range);
      store(both.tangents, found.tangents, range);
    });
    return both;
  }

  // Inputs are widened, so that each gradient is rounded once, however many terms it has.
  Tensors back(Tensors in, const Tensors& grads, unsigned wanted) const {
    const auto widened = [](const Tensor& x) { return as_dtype(x, compute_type(x.dtype())); };
    Tensors out(in.size());
    Tensors totals(in.size());
    for (int i = 0; i < std::ssize(in); ++i) {
      if (!has(wanted, i)) continue;
      out[i] = Tensor::empty(in[i].shape(), in[i].dtype(), in[i].device());
      const Aside aside;
      if (!is_cut(in[i], how.axes[i])) in[i] = widened(in[i]);
    }
    for_each_block([&](Range range) {
      const Tensors block = inputs_in(in, range);
      Tensors varied(in.size());
      for (int i = 0; i < std::ssize(in); ++i)
        varied[i] = has(wanted, i) ? widened(block[i]) : Tensor();
      const auto with_constants = [&](Tensors some) {
        for (std::size_t i = 0; i < some.size(); ++i) some[i] = value_or(some[i], block[i]);
        return f(some);
      };
      const Tensors found = vjp(with_constants, varied, results_in(grads, range));
      for (int i = 0; i < std::ssize(in); ++i) {
        if (!has(wanted, i)) continue;
        if (is_cut(in[i], how.axes[i])) {
          assign(part(out[i], how.axes[i], range), found[i]);
        } else {
          totals[i] = totals[i].defined() ? plus(totals[i], found[i]) : found[i];
        }
      }
    });
    for (int i = 0; i < std::ssize(in); ++i) {
      if (has(wanted, i) && !is_cut(in[i], how.axes[i])) assign(out[i], value_or(totals[i], 0));
    }
    return out;
  }
};

}  // namespace

Tensors in_blocks(const Arguments& arguments, const Blockwise& how, const Function& f, Site site) {
  const Blocker blocker = {how, f};
  return launch_named(
      site, arguments, std::bind_front(&Blocker::forward, &blocker),
      {{std::bind_front(&Blocker::along, blocker), std::bind_front(&Blocker::back, blocker)},
       how.varied});
}

std::int64_t rows_in_block(std::int64_t width, std::int64_t fewest, Device device) {
  return std::max(working_set(device) / std::max<std::int64_t>(width, 1), fewest);
}

}  // namespace eaves
