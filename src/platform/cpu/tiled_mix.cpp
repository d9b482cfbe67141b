// Sums and copies of whole rows, which go from memory to memory without a tile.
#include <vector>

#include "platform/cpu/mixer.h"
#include "platform/cpu/outlet.h"
#include "platform/cpu/tile_team.h"
#include "platform/optional_jobs.h"
#include "platform/tiles/mix.h"

namespace eaves::cpu {
namespace {

using tiles::Array;
using tiles::MixKernel;

// What is added up for one head of one result.
void list_terms(std::vector<Term>& terms, const MixKernel& job, int64_t result, int64_t head) {
  const auto add = [&](const Array& x, const char* row, double weight) {
    terms.push_back({row, nullptr, weight, x.stride[0], x.dtype});
  };
  terms.clear();
  for (const Array& x : job.addends) {
    if (x) add(x, x.line(head, result), 1);
  }
  for (int64_t choice = 0, entry = result * job.choices; choice < job.choices; ++choice, ++entry) {
    const int64_t row = job.table.index[entry];
    if (row < 0) continue;
    const Array& scales = job.row_scales;
    const double weight = job.weights ? tiles::value_at<double>(job.weights.line(choice, result),
                                                                job.weights.format(), head)
                                      : 1;
    add(job.table.rows, job.table.line(entry, head),
        scales ? weight * tiles::value_at<double>(scales.data, scales.format(), row) : weight);
    if (job.bias.rows && job.bias.index[entry] >= 0)
      add(job.bias.rows, job.bias.line(entry, head), weight);
  }
}

void mix(const Plan& plan, const MixKernel& job) {
  if (job.gives_dots) return run_tiles(plan, job);
  constexpr int64_t kPart = 512;
  const int64_t lines = job.results * job.heads;
  const bool streams = lines * job.channels * size_of(job.y.dtype) > plan.cache_bytes;
  const Operand y = {
      job.y.data, job.y.dtype, true, {job.channels == 1 ? size_of(job.y.dtype) : job.y.stride[0]}};
  parallel(plan, lines, job.work.cost, [&](int64_t first, int64_t last) {
    Mixer mixer(job.work.compute, Fold::sum, kPart);
    ValueOutlet outlet(y, 0, job.work.compute, kPart, streams);
    std::vector<Term> terms;
    std::vector<Term> next;
    list_terms(next, job, first / job.heads, first % job.heads);
    for (int64_t line = first; line < last; ++line) {
      std::swap(terms, next);
      const int64_t coming = std::min(line + 1, last - 1);
      list_terms(next, job, coming / job.heads, coming % job.heads);
      char* to = job.y.line(line % job.heads, line / job.heads);
      for (int64_t j = 0; j < job.channels; j += kPart) {
        // Two parts ahead, which may be in the next line.
        const int64_t spill = j + 2 * kPart - round_up(job.channels, kPart);
        for (std::size_t k = 0; k < terms.size(); ++k) {
          const bool moves_on = spill >= 0 && k < next.size();
          terms[k].later =
              moves_on ? next[k].row + std::min(spill, job.channels / kPart * kPart) * next[k].step
                       : terms[k].row + 2 * kPart * terms[k].step;
        }
        const int64_t count = std::min(kPart, job.channels - j);
        mixer.mix(outlet.claim_bytes(to + j * y.stride[0], count), terms, count);
        for (Term& term : terms) term.row += kPart * term.step;
      }
    }
  });
}

void spread_rows(const Plan& plan, const SpreadRowsKernel& job) {
  constexpr int64_t kPart = 512;
  const int64_t work = job.rows * job.bytes / 2;
  parallel(plan, job.tokens, work, [&](int64_t first, int64_t last) {
    Outlet outlet(job.rows * job.bytes > plan.cache_bytes);
    for (int64_t entry = first * job.choices; entry < last * job.choices; ++entry) {
      if (job.row_map[entry] < 0) continue;
      const char* from = job.from + entry / job.choices * job.from_step;
      char* to = job.to + job.row_map[entry] * job.to_step;
      // Each copy asks for its share of the next token.
      const char* later = from + job.from_step + entry % job.choices * job.bytes / job.choices;
      for (int64_t i = 0; i < job.bytes; i += kPart) {
        prefetch_run(later, i / job.choices, kPart / job.choices + 1);
        outlet.write(to + i, from + i, std::min(kPart, job.bytes - i));
      }
    }
  });
  for (int64_t row = 0; row < job.rows; ++row) {
    if (job.order[row] < 0) std::memset(job.to + row * job.to_step, 0, job.bytes);
  }
}

const Register<MixKernel, mix> mix_kernel;
const Register<SpreadRowsKernel, spread_rows> spread_kernel;

}  // namespace
}  // namespace eaves::cpu
