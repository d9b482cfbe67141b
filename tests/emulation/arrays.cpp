// Makes PyTorch's CPU tensors look like CUDA's to eaves.
#include "hooks.h"

namespace {

constexpr std::int32_t kCuda = 2;

// The starts of DLPack's structures.
struct Array {
  void* data;
  std::int32_t device_type;
  std::int32_t device;
};

struct ExchangeApi {
  std::uint32_t version[2];
  void* others[4];
  int (*borrow)(void* object, Array* array);
};

ExchangeApi real;
int gpu = 0;
const void* on_host = nullptr;

int borrow(void* object, Array* array) {
  const int status = real.borrow(object, array);
  if (status == 0 && object != on_host) *array = {array->data, kCuda, gpu};
  return status;
}

}  // namespace

const void* emulation_exchange_api(const void* original) {
  static ExchangeApi table;
  table = real = *static_cast<const ExchangeApi*>(original);
  table.borrow = borrow;
  return &table;
}

void emulation_place(int device, const void* host) {
  gpu = device;
  on_host = host;
}
