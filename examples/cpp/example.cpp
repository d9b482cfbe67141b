#include <eaves/eaves.h>

#include <cstdio>
#include <vector>

int main() try {
  std::vector<float> data = {3, 4, 6, 8};
  std::vector<float> weights = {1, 10};
  const eaves::Tensor x(data.data(), {2, 2});
  const eaves::Tensor w(weights.data(), {2});

  const eaves::Tensor y = eaves::rms_norm(x, w, 1e-6);
  std::printf("y: %.3f %.3f\n", y.data<float>()[0], y.data<float>()[1]);

  // The gradient of w, with x as the gradient of the result.
  const auto norm = [&](const eaves::Tensors& in) { return eaves::Tensors{rms_norm(x, in[0])}; };
  const eaves::Tensor dw = eaves::vjp(norm, {w}, {x})[0];
  std::printf("dw: %.3f %.3f\n", dw.data<float>()[0], dw.data<float>()[1]);

  eaves::into(x, [&] { return eaves::add(x, 1); });
  std::printf("x: %g %g\n", data[0], data[1]);
} catch (const eaves::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
