// The scan kernel. A task is a bundle of neighbouring lines, which it takes a tile at a time.
#include "platform/cpu/cursor.h"
#include "platform/cpu/parallel.h"
#include "platform/cpu/vector.h"
#include "platform/register.h"

namespace eaves::cpu {
namespace {

constexpr std::int64_t kTile = 2048;

template <class V>
void scan_in(const Plan& plan) {
  const Operand& x = plan.in[0];
  const Operand& y = plan.out[0];
  const std::int64_t length = plan.shape[0];
  // Lines that lie side by side fill the vectors; others are added one after another.
  const bool across = plan.shape[1] > 1 && std::abs(x.stride[1]) < std::abs(x.stride[0]);
  const std::int64_t bundle =
      std::min(plan.shape[1], across ? 256 : std::max<std::int64_t>(kTile / length, 1));
  const std::int64_t bundles = ceil_div(plan.shape[1], bundle);
  const Gather gather = gather_for(x.dtype, plan.compute);
  const Scatter scatter = scatter_for(y.dtype, plan.compute);
  const auto body = [&](std::int64_t first, std::int64_t last) {
    V tile[kTile + kTileSlack / sizeof(V)];
    V carry[kTile];
    Cursor cursor(plan.shape + 2, plan.rank - 2);
    for (std::int64_t task = first; task < last; ++task) {
      cursor.seek(task / bundles);
      const std::int64_t line = task % bundles * bundle;
      const std::int64_t lines = std::min(bundle, plan.shape[1] - line);
      std::fill_n(carry, lines, V(0));
      for (std::int64_t done = 0; done < length; done += kTile / bundle) {
        const std::int64_t count = std::min(kTile / bundle, length - done);
        const auto start = [&](const Operand& a) {
          return a.data + cursor.offset(a.stride + 2) + line * a.stride[1] + done * a.stride[0];
        };
        const auto block = [&](const Operand& a) {
          return across ? Block{count, lines, a.stride[0], a.stride[1]}
                        : Block{lines, count, a.stride[1], a.stride[0]};
        };
        gather(reinterpret_cast<char*>(tile), start(x), block(x));
        V* p = tile;
        if (across) {
          for (std::int64_t i = 0; i < count; ++i, p += lines) {
            for (std::int64_t j = 0; j < lines; ++j) p[j] = carry[j] = carry[j] + p[j];
          }
        } else {
          for (std::int64_t j = 0; j < lines; ++j, p += count) {
            V sum = carry[j];
            for (std::int64_t i = 0; i < count; ++i) p[i] = sum = sum + p[i];
            carry[j] = sum;
          }
        }
        scatter(start(y), reinterpret_cast<const char*>(tile), block(y));
      }
    }
  };
  parallel(plan, bundles * plan.count(2, plan.rank), plan.count(0, plan.rank), body);
}

void scan(const Plan& plan, const ScanKernel& /*job*/) {
  plan.compute == DType::float64 ? scan_in<Real>(plan) : scan_in<Integer>(plan);
}

const Register<ScanKernel, scan> registered;

}  // namespace
}  // namespace eaves::cpu
