// A program written against release 0.1. It is never changed: every release must run it as it is.
#include <cstdio>
#include <vector>

#include "eaves/eaves.h"

namespace {

using eaves::DType;
using eaves::Tensor;
using eaves::Tensors;

class Counting : public eaves::Allocator {
 public:
  Tensor allocate(const eaves::Dims& shape, const eaves::Dims& strides, DType dtype,
                  eaves::Device device) override {
    std::vector<double>& memory = blocks.emplace_back(Tensor(nullptr, dtype, shape).numel());
    return {memory.data(), dtype, shape, strides, device};
  }

  std::vector<std::vector<double>> blocks;
};

class Alone : public eaves::Communicator {
 public:
  int rank() const override { return 0; }
  int size() const override { return 1; }
  std::unique_ptr<eaves::Transfer> exchange(const std::vector<eaves::Message>& /*sends*/,
                                            const std::vector<eaves::Message>& /*all*/) override {
    throw eaves::Error(eaves::Error::Kind::device, "there is nobody else");
  }
};

void show(const char* name, const Tensor& x) {
  const Tensor flat = eaves::contiguous(eaves::cast(x, DType::float64));
  std::printf("%s", name);
  for (std::int64_t i = 0; i < flat.numel(); ++i) std::printf(" %g", flat.data<double>()[i]);
  std::printf("\n");
}

}  // namespace

int main() {
  float items[] = {3, 4, 0, -1};
  const Tensor x(items, {2, 2});
  show("views", x.permute({1, 0}).narrow(0, 1, 1).expand({2, 2}));
  show("options", eaves::add(x, 1, {.alpha = 2}));
  show("options in order", eaves::addmm(x, x, x, {2.0, 0.5}));
  Tensor (*const divide)(const Tensor&, const Tensor&) = eaves::div;
  show("by address", divide(x, 2));
  const auto [values, indices] = eaves::topk(x, 1);
  show("results", eaves::add(values, indices));

  const eaves::Function square = [](const Tensors& in) {
    return Tensors{eaves::mul(in[0], in[0])};
  };
  show("jvp", eaves::jvp(square, {x}, {x}, {.values = false}).tangents[0]);
  show("vjp", eaves::vjp(square, {x}, {x})[0]);
  show("group", eaves::all_reduce(x, {}, eaves::Group(std::make_shared<Alone>())));
  eaves::into(x, [&] { return eaves::relu(x); });
  show("into", x);

  Counting allocator;
  {
    const eaves::ContextScope scope({.allocator = &allocator, .stream = nullptr, .threads = 1});
    const bool is_own = eaves::neg(x).data() == allocator.blocks.at(0).data();
    show("allocator", eaves::full({1}, is_own));
  }
  try {
    eaves::softmax(x, 2);
  } catch (const eaves::Error& error) {
    std::printf("error %d\n", error.kind() == eaves::Error::Kind::index);
  }
  std::printf("dtype %d %d\n", static_cast<int>(DType::bfloat16), eaves::size_of(DType::bfloat16));
}
