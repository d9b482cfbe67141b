#include "platform/cpu/tile_lines.h"

#include <algorithm>

#include "platform/cpu/transfer.h"

namespace eaves::cpu {
namespace {

using std::int64_t;
using tiles::Packing;

template <class T, class F>
EAVES_FN void read_pairs(T* __restrict to, const std::uint8_t* __restrict from, int64_t pairs,
                         F value) {
  for (int64_t i = 0; i < pairs; ++i) {
    to[2 * i] = static_cast<T>(value(from[i]));
    to[2 * i + 1] = static_cast<T>(value(from[i] >> 4));
  }
}

// Gives how many were stored.
int64_t write_bytes(std::int8_t* to, const float* from, int64_t count, double low, double high) {
  int64_t i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    Wholes codes[4];
    for (int64_t k = 0; k < 4; ++k) {
      const FineLanes x = FineLanes::load(from + i + k * kLanes);
      codes[k] = nearest(select(isnan(x), 0, at_most(at_least(x, low), high)));
    }
    store_bytes(to + i, codes);
  }
  return i;
}

void write_pairs(char* to, const float* from, tiles::Format format, int64_t count) {
  constexpr int64_t kPart = 256;
  std::int8_t codes[kPart] = {};
  for (int64_t first = 0; first < count; first += kPart, from += kPart) {
    const int64_t size = std::min(kPart, count - first);
    if (format.packing == Packing::int4) {
      for (int64_t i = write_bytes(codes, from, size, -8, 7); i < size; ++i)
        codes[i] = static_cast<std::int8_t>(tiles::four_bits(from[i], Packing::int4));
    } else {
      for (int64_t i = 0; i < size; ++i)
        codes[i] = static_cast<std::int8_t>(tiles::four_bits(from[i], Packing::fp4));
    }
    char* out = to + format.offset(first);
    for (int64_t i = 0; i < size / 2; ++i)
      out[i * format.step] = static_cast<char>((codes[2 * i] & 15) | (codes[2 * i + 1] & 15) << 4);
  }
}

}  // namespace

template <class T>
void read_line(T* to, const char* from, tiles::Format format, int64_t count) {
  int64_t done = 0;
  if (format.packing == Packing::none && format.step != 0) {
    return gather_for(format.dtype, dtype_of<T>())(reinterpret_cast<char*>(to), from,
                                                   {1, count, 0, format.step, false});
  }
  if (is_paired(format.packing) && format.step == 1) {
    const auto* bytes = reinterpret_cast<const std::uint8_t*>(from);
    done = count / 2 * 2;
    format.packing == Packing::int4
        ? read_pairs(to, bytes, count / 2, [](unsigned x) { return tiles::int4_value(x); })
        : read_pairs(to, bytes, count / 2, [](unsigned x) { return tiles::fp4_value(x); });
  } else if (!is_paired(format.packing) && format.step == 0 && count > 0) {
    return void(std::fill_n(to, count, tiles::value_at<T>(from, format, 0)));
  }
  for (; done < count; ++done) to[done] = tiles::value_at<T>(from, format, done);
}

template <class T>
void write_line(char* to, const T* from, tiles::Format format, int64_t count) {
  if (is_floating(format.dtype) || format.dtype == DType::float8_e4m3fn) {
    return scatter_for(format.dtype, dtype_of<T>())(to, reinterpret_cast<const char*>(from),
                                                    {1, count, 0, format.step, false});
  }
  int64_t done = 0;
  if constexpr (std::is_same_v<T, float>) {
    if (is_paired(format.packing)) return write_pairs(to, from, format, count);
    if (format.dtype == DType::int8 && format.step == 1)
      done = write_bytes(reinterpret_cast<std::int8_t*>(to), from, count, -128, 127);
  }
  math::visit_convertible(format.dtype, [&]<class S>(S) {
    const auto put = [=](int64_t step) EAVES_INLINE {
      for (int64_t i = done; i < count; ++i)
        *reinterpret_cast<S*>(to + i * step) = tiles::saturated<S>(from[i]);
    };
    sizeof(S) == 1 && format.step == 1 ? put(1) : put(format.step);
  });
}

template void read_line(float*, const char*, tiles::Format, int64_t);
template void read_line(double*, const char*, tiles::Format, int64_t);
template void write_line(char*, const float*, tiles::Format, int64_t);
template void write_line(char*, const double*, tiles::Format, int64_t);

}  // namespace eaves::cpu
