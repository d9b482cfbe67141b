#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <numbers>
#include <thread>

#include "core/registry.h"
#include "support.h"

namespace eaves::testing {
namespace {

TEST(Tensor, ViewsShareTheirMemory) {
  float data[] = {1, 2, 3, 4, 5, 6};
  const Tensor x(data, {2, 3});
  EXPECT_EQ(values(x.permute({1, 0})), (Values{1, 4, 2, 5, 3, 6}));
  EXPECT_EQ(values(x.narrow(-1, 1, 2)), (Values{2, 3, 5, 6}));
  EXPECT_EQ(values(x.narrow(0, 1, 1).expand({2, 3})), (Values{4, 5, 6, 4, 5, 6}));
  EXPECT_EQ(x.narrow(1, 0, 2).view({2, 1, 2}).strides()[0], 3);
  EXPECT_EQ(x.view({3, 2}).data<float>(), data);
  EXPECT_EQ(values(Tensor(data + 5, DType::float32, 3, -2)), (Values{6, 4, 2}));
}

TEST(Tensor, AViewKeepsItsOwnerAlive) {
  std::weak_ptr<void> memory;
  {
    const Tensor view = make({1, 2, 3}, 3).narrow(0, 2, 1);
    memory = view.owner();
    EXPECT_EQ(values(view), Values{3});
  }
  EXPECT_TRUE(memory.expired());
}

TEST(Tensor, BadViewsAndSizesAreErrors) {
  const Tensor x = Tensor::empty({2, 3});
  EXPECT_EQ(error_of([&] { x.view(5); }), "view: shape: expected 6 elements, got [5]");
  EXPECT_EQ(error_of([&] { x.data<int>(); }), "data: T: expected float32, got int32");
  EXPECT_THROW(x.permute({1, 0}).view(6), Error);
  EXPECT_THROW(x.permute({1, 1}), Error);
  EXPECT_THROW(x.narrow(1, 2, 2), Error);
  EXPECT_THROW(x.expand({4, 3}), Error);
  EXPECT_THROW(Tensor::empty(-1), Error);
  EXPECT_THROW(Tensor::empty({1LL << 40, 1LL << 40}), Error);
  EXPECT_THROW(Tensor(x.data(), DType::float32, 3, INT64_MAX), Error);
  EXPECT_THROW(Dims::filled(kMaxRank + 1, 1), Error);
}

TEST(Operators, NumbersDoNotWidenTensors) {
  const Tensor x = make({1, 2}, 2, DType::bfloat16);
  EXPECT_EQ(add(x, 0.5, {.alpha = 2}).dtype(), DType::bfloat16);
  EXPECT_EQ(values(add(x, 0.5, {.alpha = 2})), (Values{2, 3}));
  EXPECT_EQ(mul(cast(x, DType::int8), 0.5).dtype(), DType::float32);
  EXPECT_EQ(values(clamp(x, {}, 1.5)), (Values{1, 1.5}));
}

TEST(Operators, ErrorsNameTheOperatorAndTheArgument) {
  const Tensor x = Tensor::empty({2, 768});
  EXPECT_EQ(error_of([&] { rms_norm(x, Tensor::empty(512)); }),
            "rms_norm: w: expected shape [768] (x's last axis), got [512]");
  EXPECT_EQ(error_of([&] { where(true, x, Tensor::empty(3)); }),
            "where: other: expected a shape that broadcasts with [2, 768], got [3]");
  EXPECT_EQ(error_of([&] { exp(Tensor(nullptr, DType::float32, 4)); }),
            "exp: x: expected a tensor with data, got only a shape");
  EXPECT_EQ(error_of([&] {
              add(x, Tensor(x.data(), x.dtype(), x.shape(), Device{Device::cuda, 1}));
            }),
            "add: other: expected a tensor on cpu, got cuda:1");
}

TEST(Context, ShapeOnlyModeChecksAndComputesNothing) {
  const ContextScope scope({.shape_only = true});
  const Tensor huge(nullptr, DType::bfloat16, {1 << 30, 1 << 20}, Device{Device::cuda, 0});
  const auto [largest, indices] = max(softmax(huge, -1), 0, true);
  EXPECT_EQ(indices.shape(), (Dims{1, 1 << 20}));
  EXPECT_EQ(indices.dtype(), DType::int64);
  EXPECT_EQ(largest.device(), huge.device());
  EXPECT_EQ(largest.data(), nullptr);
  EXPECT_THROW(softmax(huge, 2), Error);
}

class CountingAllocator : public Allocator {
 public:
  std::int64_t bytes = 0;

  Tensor allocate(const Dims& shape, const Dims& strides, DType dtype, Device device) override {
    const ContextScope heap({});
    const Tensor memory = Tensor::empty(shape, dtype);
    bytes += memory.numel() * size_of(dtype);
    return {memory.data(), dtype, shape, strides, device, memory.owner()};
  }
};

TEST(Context, ResultsComeFromTheAllocatorAndScratchIsSmall) {
  constexpr std::int64_t kBytes = 4096 * 256 * 4;
  const Tensor x = cast(make({1}, 1).expand({4096, 256}), DType::float32);
  const Tensor w = make(Values(256, 2), 256);
  CountingAllocator allocator;
  {
    const ContextScope scope({.allocator = &allocator});
    into(x, [&] { return rms_norm(x, w); });
    EXPECT_EQ(allocator.bytes, 0);
    mul(x, w);
    EXPECT_EQ(allocator.bytes, kBytes);
    vjp([](const Tensors& in) { return Tensors{rms_norm(in[0], in[1])}; }, {x, w}, {x});
    vjp([](const Tensors& in) { return Tensors{mul(in[0], in[1])}; }, {x, w}, {x});
    EXPECT_LT(allocator.bytes, 3 * kBytes + kBytes / 100);
  }
  EXPECT_EQ(context().allocator, nullptr);
}

TEST(Context, OnlyLargeTensorsWakeThreads) {
  const auto threads = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  };
  // A new thread has no OpenMP team yet.
  std::thread([&] {
    const auto run = [](std::int64_t rows) { sum(rms_norm(exp(make({1}, 1).expand({rows, 64})))); };
    const auto before = threads();
    {
      const ContextScope scope({.threads = 1});
      run(10000);
    }
    const ContextScope scope({.threads = 3});
    run(500);
    EXPECT_EQ(threads(), before);
    run(10000);
    EXPECT_EQ(threads(), before + 2);
  }).join();
}

TEST(Platform, IsTheBestThatTheCpuHas) {
  const char* expected = std::getenv("EAVES_EXPECTED_PLATFORM");
  if (expected == nullptr) GTEST_SKIP() << "tools/other_cpus.sh says which CPU it is";
  EXPECT_EQ(platform(), expected);
}

TEST(Random, EveryPlatformHasTheSameStream) {
  // Philox's published words for a counter and a key of zero.
  const Values words = {0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8};
  const Values uniform = values(rand_like(Tensor::empty(64), {.seed = 0}));
  const Values normal = values(randn_like(Tensor::empty(64), {.seed = 0}));
  for (int k = 0; k < 4; ++k) EXPECT_EQ(uniform[16 * k], std::floor(words[k] / 256) * 0x1p-24);
  for (int i = 0; i < 16; ++i) {
    const double radius = std::sqrt(-2 * std::log(uniform[i]));
    EXPECT_NEAR(normal[i], radius * std::cos(2 * std::numbers::pi * uniform[16 + i]), 1e-4);
  }
}

TEST(Extended, ShortFormsKeepTheirTypes) {
  using In = const Tensor&;
  const auto is = []<class F>(std::type_identity<F>, auto function) {
    return std::is_same_v<F*, decltype(function)>;
  };
  EXPECT_TRUE(is(std::type_identity<Tensor(In, In)>(), eaves::div));
  EXPECT_TRUE(is(std::type_identity<Tensor(In, In)>(), swiglu));
  EXPECT_TRUE(is(std::type_identity<Tensor(In, const Dims&)>(), permute));
  EXPECT_TRUE(is(std::type_identity<Tensor(In, std::int64_t, In)>(), gather));
  EXPECT_TRUE(is(std::type_identity<Tensor(In, In, In, double)>(), ada_layer_norm));
  EXPECT_TRUE(is(std::type_identity<Tensor(In, std::int64_t, const SumOptions&)>(), cumsum));
  EXPECT_TRUE(is(std::type_identity<Tensor(In, In, std::optional<std::int64_t>)>(), embedding));
  EXPECT_EQ(values(eaves::div(make({7}, 1), 2)), Values{3.5});
  EXPECT_EQ(values(extended::div(make({7}, 1), 2, {.rounding_mode = "floor"})), Values{3});
}

TEST(Registry, EveryOperatorIsDescribedAndCallable) {
  for (const detail::Operator& op : detail::operators()) {
    EXPECT_TRUE(op.doc.ends_with('.')) << op.name;
    for (const detail::Parameter& parameter : op.parameters)
      EXPECT_NE(parameter.name, "") << op.name;
  }
  const auto gelu = std::ranges::find(detail::operators(), "gelu", &detail::Operator::name);
  const std::vector<detail::Value> arguments = {make({30}, 1), gelu->parameters[1].initial};
  EXPECT_EQ(values(gelu->call(arguments)[0]), Values{30});
}

}  // namespace
}  // namespace eaves::testing
