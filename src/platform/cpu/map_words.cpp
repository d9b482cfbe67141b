#include "platform/cpu/map_words.h"

#include "platform/cpu/transfer.h"

namespace eaves::cpu {

bool try_words(const Plan& plan, const MapLoops& loops, const void* functor) {
  const Operand& y = plan.out[0];
  const std::int64_t size = size_of(y.dtype);
  const std::int64_t per_word = 8 / size;
  if (!loops.bitwise || plan.rank != 2 || plan.shape[1] != 1 || plan.shape[0] < 64 || size == 8 ||
      y.stride[0] != size) {
    return false;
  }
  Plan words = plan;
  Plan rest = plan;
  words.shape[0] = plan.shape[0] / per_word;
  rest.shape[0] = plan.shape[0] % per_word;
  const auto widen = [&](Operand& word, Operand& last) {
    last.data += 8 * words.shape[0];
    word.dtype = DType::int64;
    word.stride[0] = 8;
  };
  std::int64_t repeated[kMaxInputs];
  for (int i = 0; i < plan.inputs; ++i) {
    const Operand& x = plan.in[i];
    if (x.stride[0] == size && x.dtype == y.dtype) {
      widen(words.in[i], rest.in[i]);
      continue;
    }
    if (x.stride[0] != 0) return false;
    std::int64_t value[8];
    gather_for(x.dtype, DType::int64)(reinterpret_cast<char*>(value), x.data, {1, 1, 0, 1});
    words.in[i].data = reinterpret_cast<char*>(repeated + i);
    words.in[i].dtype = DType::int64;
    for (std::int64_t at = 0; at < 8; at += size) std::memcpy(words.in[i].data + at, value, size);
  }
  widen(words.out[0], rest.out[0]);
  run_map(words, loops, functor);
  if (rest.shape[0] > 0) run_map(rest, loops, functor);
  return true;
}

}  // namespace eaves::cpu
