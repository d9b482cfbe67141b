// Takes the skeletons through many shapes and strides, on exactly sized heap blocks, for the
// sanitizers. SIMD results must agree with the scalar float64 kernels on contiguous copies.
#include <cmath>
#include <random>

#include "support.h"

namespace eaves::testing {
namespace {

Tensor random_tensor(std::mt19937& random, const Dims& shape, DType dtype) {
  Dims strides = shape;
  std::int64_t span = 1 + static_cast<std::int64_t>(random() % 4 == 0);
  std::int64_t size = 1;
  std::int64_t first = 0;
  const bool reversed = random() % 3 == 0;
  for (int k = 0; k < shape.size(); ++k) {
    const int i = reversed ? k : shape.size() - 1 - k;
    strides[i] = random() % 8 == 0 ? -span : span;
    size += span * (shape[i] - 1);
    first += strides[i] < 0 ? span * (shape[i] - 1) : 0;
    span = span * shape[i] + static_cast<std::int64_t>(random() % 4 == 0);
  }
  const auto memory = std::make_shared<std::vector<char>>(size * size_of(dtype));
  Tensor x(memory->data() + first * size_of(dtype), dtype, shape, strides, {}, memory);
  Values items(x.numel());
  for (double& item : items) item = std::uniform_real_distribution(-2.0, 2.0)(random);
  into(x, [&] { return Tensor(items.data(), shape); });
  return x;
}

Tensor as_image(const Tensor& x) { return x.view({1, x.size(0), x.size(1), x.size(2)}); }

Tensors everything(const Function& f, const Tensors& inputs, const Tensor& grad) {
  Tensors results = jvp(f, inputs, inputs).tangents;
  results.push_back(f(inputs)[0]);
  for (const Tensor& gradient : vjp(f, inputs, {grad})) results.push_back(gradient);
  return results;
}

void expect_close(const Tensor& got, const Tensor& exact) {
  const Values a = values(got);
  const Values b = values(exact);
  double error = 0;
  double size = 0;
  for (std::size_t i = 0; i < b.size(); ++i)
    error += std::abs(a[i] - b[i]), size += std::abs(b[i]) + 1;
  EXPECT_LE(error, size * (got.dtype() == DType::float32 ? 1e-4 : 2e-2));
}

void sweep(const std::vector<Function>& functions, int rounds) {
  constexpr std::int64_t kSizes[] = {1, 2, 3, 5, 8, 15, 16, 17, 31, 33, 64, 72, 257, 1030, 4100};
  std::mt19937 random(1);
  const ContextScope scope({.threads = 3});
  for (int round = 0; round < rounds; ++round) {
    const auto size = [&] { return kSizes[random() % std::size(kSizes)]; };
    const Dims shape = {size(), static_cast<std::int64_t>(1 + random() % 3), size()};
    if (shape[0] * shape[1] * shape[2] > 150000) continue;
    const DType dtype = std::array{DType::float32, DType::bfloat16, DType::float16}[round % 3];
    const Tensors inputs = {random_tensor(random, shape, dtype),
                            random_tensor(random, shape[2], dtype)};
    const auto exact = [](const Tensor& x) { return make(values(x), x.shape(), DType::float64); };
    const Function& f = functions[random() % functions.size()];
    const Tensor grad = random_tensor(random, f(inputs)[0].shape(), dtype);
    SCOPED_TRACE("round " + std::to_string(round));
    const Tensors got = everything(f, inputs, grad);
    const Tensors expected = everything(f, {exact(inputs[0]), exact(inputs[1])}, exact(grad));
    for (std::size_t i = 0; i < got.size(); ++i) expect_close(got[i], expected[i]);
  }
}

TEST(Sweep, SimdAgreesWithScalar) {
  const std::vector<Function> functions = {
      [](const Tensors& in) { return Tensors{mul(in[0], in[1])}; },
      [](const Tensors& in) { return Tensors{layer_norm(in[0], in[1].shape(), in[1], in[1], 1)}; },
      [](const Tensors& in) { return Tensors{rms_norm_gated(in[0], in[0], in[1], 1)}; },
      [](const Tensors& in) { return Tensors{softmax(in[0], 0)}; },
      [](const Tensors& in) { return Tensors{softmax(in[0], -1)}; },
      [](const Tensors& in) { return Tensors{mean(in[0], 0)}; },
      [](const Tensors& in) { return Tensors{sum(in[0], -1)}; },
      [](const Tensors& in) {
        return Tensors{permute(in[0], {2, 1, 0})};
      },
      [](const Tensors& in) {
        return Tensors{cat({in[0], in[0].narrow(2, 0, 1), in[0]}, 2)};
      },
      [](const Tensors& in) { return Tensors{repeat_interleave(in[0], 2, -1)}; },
      [](const Tensors& in) {
        return Tensors{pad(in[0], {2, 1, 0, 3}, "replicate")};
      },
      [](const Tensors& in) { return Tensors{index_select(in[0], 0, argsort(in[1]), 1, 2)}; },
      [](const Tensors& in) { return Tensors{index_select(in[0], 2, argsort(in[1]))}; },
      [](const Tensors& in) {
        return Tensors{masked_scatter(in[0], cast(relu(in[1]), DType::boolean), in[0])};
      },
      [](const Tensors& in) { return Tensors{sort(in[0], 0).values}; },
      [](const Tensors& in) { return Tensors{cumsum(in[0], 1)}; },
      [](const Tensors& in) { return Tensors{std(in[0], -1, false)}; },
      [](const Tensors& in) { return Tensors{interpolate(in[0], 37, {}, "linear")}; },
      [](const Tensors& in) { return Tensors{max_pool(as_image(in[0]), 3, 2, "same")}; },
      [](const Tensors& in) {
        return Tensors{max_pool(as_image(in[0]), 2, 1, "same", {}, "NHWC")};
      },
      [](const Tensors& in) {
        const Tensor table = in[1].narrow(0, 0, in[1].size(0) & -2);
        return Tensors{rope(in[0], table, table, in[0].size(1) == 2)};
      },
      [](const Tensors& in) {
        const Tensor heads =
            in[0].narrow(0, 0, std::min<std::int64_t>(in[0].size(0), 33)).permute({1, 0, 2});
        return Tensors{linear_attention(exp(heads), sigmoid(heads), heads)};
      },
      [](const Tensors& in) {
        const Tensor w =
            in[0].narrow(0, 0, std::min<std::int64_t>(in[0].size(0), 72)).narrow(1, 0, 1);
        return Tensors{linear(in[0], w.view({w.size(0), w.size(2)}))};
      },
      [](const Tensors& in) {
        const Tensor scales = in[1].view({in[1].numel(), 1});
        const DType storage = in[0].size(1) == 2 ? DType::uint8 : DType::int8;
        const Tensor weight = fill(Tensor(nullptr, storage, {in[1].numel(), 32}), 7);
        const Tensor x = in[0].narrow(2, 0, 1).expand(
            {in[0].size(0), in[0].size(1), storage == DType::uint8 ? 64 : 32});
        return Tensors{weight_only_linear(x, weight, scales, {}, in[1])};
      },
      [](const Tensors& in) {
        return Tensors{tril(roll(in[0], {3, -1}, {0, 2}), 1)};
      },
      [](const Tensors& in) {
        return Tensors{im2col(in[0], 2, {1, 2}, 1, {2, 1})};
      },
      [](const Tensors& in) { return Tensors{avg_pool2d(in[0], 3, 2, 1, true)}; },
      [](const Tensors& in) { return Tensors{group_norm(in[0], 1, {}, {}, 1)}; },
      [](const Tensors& in) { return Tensors{max(in[0], 0).values}; },
      [](const Tensors& in) { return Tensors{min(in[0], -1).values}; }};
  sweep(functions, 600);
}

// At most `most` along each of the first and last axes.
Tensor corner(const Tensor& x, std::int64_t most) {
  return x.narrow(0, 0, std::min(x.size(0), most)).narrow(-1, 0, std::min(x.size(-1), most));
}

TEST(Sweep, ImagesAgreeWithScalar) {
  using Operator = std::function<Tensor(const Tensor&)>;
  const std::vector<Operator> operators = {
      [](const Tensor& x) {
        return interpolate(x, {5, 19}, {}, "bicubic");
      },
      [](const Tensor& x) {
        return extended::interpolate(x, {2, 9}, {}, "bilinear", {}, {}, true);
      },
      [](const Tensor& x) { return max_pool2d(x, 3, 2, 1, {}, true, true).values; },
      [](const Tensor& x) {
        return adaptive_max_pool2d(x, {2, 5}, true).values;
      },
      [](const Tensor& x) {
        return adaptive_avg_pool2d(x, {3, 2});
      },
      [](const Tensor& x) {
        const Tensor grid =
            x.narrow(1, 0, 1).permute({0, 2, 3, 1}).expand({1, x.size(2), x.size(3), 2});
        return grid_sample(x, mul(grid, 0.5), x.size(1) % 2 == 0 ? "bilinear" : "bicubic",
                           "reflection");
      },
      [](const Tensor& x) {
        return roi_align_rotated(x, make({0, 2, 1, 40, 3, 0.5}, {1, 6}), {2, 3});
      }};
  std::vector<Function> functions = {
      [](const Tensors& in) {
        const Tensor x = corner(in[0], 72).permute({1, 2, 0});
        const Tensor weight = x.narrow(0, 0, 1).narrow(2, 0, 1).expand({35, x.size(1), 3});
        return Tensors{convolution(x, weight, {}, 1, 1)};
      },
      [](const Tensors& in) {
        const Tensor x = corner(in[0], 17);
        const Tensor weight =
            mul(in[1].narrow(0, 0, x.size(2)), 0.0625).expand({4 * x.size(2), x.size(2)});
        return Tensors{lstm(x, {}, {weight, weight}, false).output};
      }};
  for (const Operator& f : operators) {
    functions.emplace_back([=](const Tensors& in) { return Tensors{f(as_image(in[0]))}; });
    functions.emplace_back([=](const Tensors& in) {
      return Tensors{f(as_image(in[0]).permute({0, 3, 1, 2}))};
    });
  }
  sweep(functions, 240);
}

TEST(Sweep, IntegerConvolutionsAreExact) {
  std::mt19937 random(2);
  for (const std::int64_t channels : {1, 7, 32, 87}) {
    const auto bytes = [&](const Dims& shape) {
      return cast(mul(random_tensor(random, shape, DType::float32), 63), DType::int8);
    };
    const Tensor x = bytes({2, channels, 5, 9});
    const Tensor weight = bytes({channels / 2 + 8, channels, 3, 3});
    EXPECT_EQ(values(quant_convolution(x, weight, {}, {}, 1, 1)),
              values(convolution(cast(x, DType::float64), cast(weight, DType::float64), {}, 1, 1)));
  }
}

}  // namespace
}  // namespace eaves::testing
