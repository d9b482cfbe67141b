#include <numeric>

#include "support.h"

namespace eaves::testing {
namespace {

double inner(const Tensor& a, const Tensor& b) {
  const Values x = values(a);
  return std::inner_product(x.begin(), x.end(), values(b).begin(), 0.0);
}

TEST(Into, EarlierStepsDoNotWriteToTheOutput) {
  const Tensor x = make({1, 2, 3}, 3);
  into(x, [&] { return add(square(x), x); });
  EXPECT_EQ(values(x), (Values{2, 6, 12}));
}

TEST(Into, AnErrorInALaterStepLeavesTheOutputAlone) {
  const Tensor x = make({1, 2, 3}, 3);
  EXPECT_THROW(into(x, [&] { return add(square(x), Tensor::empty(2)); }), Error);
  EXPECT_EQ(values(x), (Values{1, 2, 3}));
}

TEST(Into, ResultsMayBeViewsOrInputs) {
  const Tensor x = make({1, 2, 3, 4}, {2, 2});
  into(x, [&] { return neg(x).permute({1, 0}); });
  EXPECT_EQ(values(x), (Values{-1, -3, -2, -4}));
  const Tensor y = make({5, 6, 7, 8}, {2, 2});
  into({x, y}, [&] { return Tensors{y, x}; });
  EXPECT_EQ(values(x), (Values{5, 6, 7, 8}));
  EXPECT_EQ(values(y), (Values{-1, -3, -2, -4}));
  into({x, y}, [&] { return Tensors{x, neg(y)}; });
  EXPECT_EQ(values(x), (Values{5, 6, 7, 8}));
  EXPECT_EQ(values(y), (Values{1, 3, 2, 4}));
}

// A small map is computed in the rehearsal, and a large one is not.
TEST(Into, SmallAndLargeMapsFollowTheSameRules) {
  for (const std::int64_t count : {4, 5000}) {
    const auto all = [&](double x) { return Values(count, x); };
    const Tensor x = make(all(3), count);
    const Tensor longer = make(Values(count + 1, 1), count + 1);
    const Tensor out = longer.narrow(0, 1, count);
    into(out, [&] { return mul(x, 2); });
    EXPECT_EQ(values(out), all(6));
    into(out, [&] { return neg(x), out; });
    EXPECT_EQ(values(out), all(6));
    into(out, [&] { return neg(x), x; });
    EXPECT_EQ(values(out), all(3));
    into(out, [&] {
      Tensor y = neg(x);
      into(y, [&] { return square(y); });
      return y;
    });
    EXPECT_EQ(values(out), all(9));

    EXPECT_THROW(into(out, [&] { return neg(longer.narrow(0, 0, count)); }), Error);
    EXPECT_THROW(into(out, [&] { return neg(x).narrow(0, 0, 2); }), Error);
    {
      const ContextScope scope({.shape_only = true});
      into(out, [&] { return neg(x); });
    }
    EXPECT_EQ(values(out), all(9));

    const Tensor rough = make(all(1 + 0x1p-7), count, DType::bfloat16);
    into(out, [&] { return square(rough); });
    EXPECT_EQ(values(out), all((1 + 0x1p-7) * (1 + 0x1p-7)));
  }
}

TEST(Into, OutputsMustNotOverlapEachOther) {
  const Tensor x = make({1, 2}, 2);
  EXPECT_THROW(into({x, x}, [&] { return Tensors{neg(x), exp(x)}; }), Error);
}

// Uses one input twice, every kind of view, and all three skeletons.
Tensors composite(const Tensors& in) {
  const Tensor h =
      rms_norm(mul(in[0].permute({1, 0}), in[1].view({3, 1})), in[0].narrow(1, 1, 1).view(2));
  return {mean(tanh(add(h, in[1].view({3, 1}).expand({3, 2}))), 1)};
}

TEST(Derivatives, ComposeThroughOperatorsAndViews) {
  const auto real = [](const Values& items, const Dims& shape) {
    return make(items, shape, DType::float64);
  };
  const Tensors inputs = {real({1, -2, 0.5, 3, 0.7, -1}, {2, 3}), real({0.3, -0.8, 1.1}, 3)};
  const Tensors tangents = {real({2, 1, -1, 0.5, 1, 3}, {2, 3}), real({1, 2, -1}, 3)};
  const Tensor grad = real({1, -2, 0.5}, 3);
  const auto moved = [&](double step) {
    return inner(grad, composite({add(inputs[0], tangents[0], {step}),
                                  add(inputs[1], tangents[1], {step})})[0]);
  };
  const double expected = (moved(1e-6) - moved(-1e-6)) / 2e-6;

  const Jvp forward = jvp(composite, inputs, tangents);
  EXPECT_NEAR(inner(grad, forward.values[0]), moved(0), 1e-14);
  EXPECT_NEAR(inner(grad, forward.tangents[0]), expected, 1e-8);
  const Tensors gradients = vjp(composite, inputs, {grad});
  EXPECT_NEAR(inner(gradients[0], tangents[0]) + inner(gradients[1], tangents[1]), expected, 1e-8);
}

TEST(Derivatives, AnUnusedInputGetsZeros) {
  const Tensor x = make({1, 2}, 2);
  const Function first = [](const Tensors& in) { return Tensors{square(in[0])}; };
  EXPECT_EQ(values(vjp(first, {x, x}, {x})[1]), (Values{0, 0}));
  EXPECT_EQ(values(jvp(first, {x, x}, {{}, x}).tangents[0]), (Values{0, 0}));
}

TEST(Derivatives, WhatCannotBeFollowedIsAnError) {
  const Tensor x = make({1, 2}, 2);
  const Function inner = [](const Tensors& in) { return Tensors{square(in[0])}; };
  const auto along_x = [&](const Function& f) { jvp(f, {x}, {x}); };
  EXPECT_THROW(along_x([&](const Tensors& in) { return jvp(inner, in, {x}).tangents; }), Error);
  EXPECT_THROW(along_x([&](const Tensors& in) { return vjp(inner, {x}, in); }), Error);
  EXPECT_THROW(along_x([&](const Tensors& in) {
                 into(x, [&] { return neg(in[0]); });
                 return Tensors{x};
               }),
               Error);
  Tensor kept;
  along_x([&](const Tensors& in) { return Tensors{kept = neg(in[0])}; });
  EXPECT_THROW(along_x([&](const Tensors& in) { return Tensors{add(in[0], kept)}; }), Error);
}

}  // namespace
}  // namespace eaves::testing
