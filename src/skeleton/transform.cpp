#include "eaves/transform.h"

#include <algorithm>
#include <cstring>

#include "core/overlap.h"
#include "core/promotion.h"
#include "core/variable.h"
#include "skeleton/basic.h"
#include "skeleton/copy.h"
#include "skeleton/tape.h"

namespace eaves {
namespace {

template <class F>
auto run_under(Transform& transform, const F& f) {
  const TransformScope scope(&transform);
  return f();
}

void check_count(std::size_t got, std::size_t wanted, std::string_view argument, Site site) {
  if (got == wanted) return;
  fail(Error::Kind::value, site, argument, std::to_string(wanted) + " tensors",
       std::to_string(got));
}

void check_like(const Tensor& x, const Tensor& like, std::string_view argument, Site site) {
  require_shape(x, like.shape(), argument, argument == "tangents" ? "the input's" : "the result's",
                site);
  if (is_variable(x)) fail_derivative(site, "derivatives cannot be nested");
  if (x.device() != like.device()) {
    fail(Error::Kind::value, site, argument, "a tensor on " + text(like.device()),
         text(x.device()));
  }
}

void check_seeds(const Tensors& seeds, const Tensors& like, std::string_view argument, Site site) {
  check_count(seeds.size(), like.size(), argument, site);
  for (std::size_t i = 0; i < seeds.size(); ++i) {
    if (!seeds[i].defined()) continue;
    require_dtype(like[i], has_derivative(like[i].dtype()), argument, "them for floating tensors",
                  site);
    if (seeds[i].dtype() != like[i].dtype()) require_floating(seeds[i], argument, site);
    require(!seeds[i].is_number(), argument, "tensors", "a number", site);
    check_like(seeds[i], like[i], argument, site);
  }
}

void check_outs(std::span<const Tensor> outs, std::span<const Tensor> results) {
  const Site site = "into";
  check_count(outs.size(), results.size(), "out", site);
  for (std::size_t i = 0; i < outs.size(); ++i) {
    const Tensor& out = outs[i];
    check_like(out, results[i], "out", site);
    if (kind_of(out.dtype()) < kind_of(results[i].dtype())) {
      fail(Error::Kind::type, site, "out", "a dtype that can hold " + text(results[i].dtype()),
           name(out.dtype()));
    }
    require_writable(out, "out", site);
  }
  require(!overlap_each_other(outs), "out", "tensors apart from each other", "an overlap", site);
}

// Results that the last launch did not write in place are copied.
void deliver(std::span<const Tensor> outs, std::span<Tensor> results) {
  const TransformScope hidden(nullptr);
  for (std::size_t i = 0; i < outs.size(); ++i) {
    if (!same_view(outs[i], results[i]) && overlaps_any(results[i], outs)) {
      results[i] = arranged(results[i]);
    }
  }
  for (std::size_t i = 0; i < outs.size(); ++i) {
    if (!same_view(outs[i], results[i])) copy_into(outs[i], results[i]);
  }
}

std::span<Tensor> as_span(Tensor& x) { return {&x, 1}; }
std::span<Tensor> as_span(Tensors& x) { return x; }

// True if the rehearsal's result is its draft, whole and in order, and is now in the output.
bool deliver_draft(const Transform& rehearsal, const Tensor& result) {
  const Draft* draft = rehearsal.draft;
  if (draft == nullptr || result.data() != draft->memory) return false;
  const Tensor& out = *draft->out;
  if (result.shape() != out.shape() || result.strides() != out.strides()) return false;
  std::memcpy(out.data(), draft->memory, draft->bytes);
  return true;
}

template <class F>
void run_into(std::span<const Tensor> outs, const F& f) {
  Draft draft(outs.data());
  ThreadState& thread = thread_state();
  const bool drafts = !thread.context.shape_only && outs.size() == 1;
  Transform rehearsal = {.draft = drafts ? &draft : nullptr};
  auto results = [&] {
    const ShapeOnlyScope dry(thread);
    const TransformScope scope(&rehearsal, thread);
    return f();
  }();
  if (as_span(results).size() == 1 && deliver_draft(rehearsal, as_span(results)[0])) return;
  check_outs(outs, as_span(results));
  // A result that no launch makes may lie in an output, which the last launch must then leave be.
  const bool is_direct = std::ranges::none_of(
      as_span(results), [&](const Tensor& result) { return overlaps_any(result, outs); });
  Transform real = {.outs = is_direct ? outs : outs.first(0),
                    .expected_launches = rehearsal.launches};
  results = run_under(real, f);
  deliver(outs, as_span(results));
}

// Calls f on variables made from `inputs`, which it puts in `variables`.
Tensors call_tracked(const Function& f, Transform& transform, const Tensors& inputs,
                     const Tensors& tangents, Tensors& variables) {
  variables.clear();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (is_variable(inputs[i])) fail_derivative("jvp or vjp", "they cannot be nested");
    variables.push_back(
        transform.tape->track(inputs[i], tangents.empty() ? Tensor() : tangents[i]));
  }
  return run_under(transform, [&] { return f(variables); });
}

struct Rehearsal {
  Tensors results;
  int launches;
};

Rehearsal rehearse(const Function& f, const Tensors& inputs) {
  Tape tape(Tape::rehearsal, false);
  Transform transform = {.tape = &tape};
  Tensors variables;
  return {shape_only([&] { return call_tracked(f, transform, inputs, {}, variables); }),
          transform.launches};
}

// Rules may take a tangent or a grad for the result, so it must have the right dtype already.
Tensors in_dtypes_of(Tensors seeds, const Tensors& like) {
  for (std::size_t i = 0; i < seeds.size(); ++i) {
    if (seeds[i].defined()) seeds[i] = as_dtype(seeds[i], like[i].dtype());
  }
  return seeds;
}

}  // namespace

void into(const Tensor& out, const std::function<Tensor()>& f) { run_into({&out, 1}, f); }

void into(const Tensors& outs, const std::function<Tensors()>& f) { run_into(outs, f); }

Jvp jvp(const Function& f, const Tensors& inputs, const Tensors& tangents,
        const JvpOptions& options) {
  const TransformScope hidden(nullptr);
  check_seeds(tangents, inputs, "tangents", "jvp");
  Tape tape(Tape::forward, options.values);
  Transform transform = {.tape = &tape, .expected_launches = rehearse(f, inputs).launches};
  Tensors variables;
  Jvp both;
  const Tensors seeds = in_dtypes_of(tangents, inputs);
  for (const Tensor& y : call_tracked(f, transform, inputs, seeds, variables)) {
    if (options.values) both.values.push_back(detach(y));
    both.tangents.push_back(tape.derivative(y));
  }
  return both;
}

Tensors vjp(const Function& f, const Tensors& inputs, const Tensors& grads) {
  const TransformScope hidden(nullptr);
  const Rehearsal rehearsal = rehearse(f, inputs);
  check_seeds(grads, rehearsal.results, "grads", "vjp");
  Tape tape(Tape::reverse, false);
  Transform transform = {.tape = &tape, .expected_launches = rehearsal.launches};
  Tensors variables;
  const Tensors results = call_tracked(f, transform, inputs, {}, variables);
  const Tensors seeds = in_dtypes_of(grads, results);
  for (std::size_t i = 0; i < results.size(); ++i) tape.add_gradient(results[i], seeds[i]);
  tape.backward();
  Tensors gradients;
  for (const Tensor& x : variables) gradients.push_back(tape.derivative(x));
  return gradients;
}

}  // namespace eaves
