// The random kernels. A thread takes a run of neighbouring counters.
#include "platform/cuda/run.h"
#include "platform/register.h"
#include "platform/sampling.h"

namespace eaves::cuda {
namespace {

using math::kRandomBlock;
using math::kRandomCounters;
using sampling::Kind;
using sampling::LongWord;
using Word = math::Word<Fine>;

EAVES_DEVICE void draw(Word (&words)[4], const RandomKernel& job, std::uint64_t counter,
                       std::uint32_t part = 0) {
  math::draw_words(words, Word(static_cast<std::uint32_t>(counter)),
                   static_cast<std::uint32_t>(counter >> 32), job.seed, job.offset, part);
}

EAVES_DEVICE void draw(LongWord (&words)[4], const RandomKernel& job, std::uint64_t counter) {
  Word high[4];
  Word low[4];
  draw(high, job, counter, 0);
  draw(low, job, counter, 1);
  EAVES_UNROLL
  for (int k = 0; k < 4; ++k) words[k] = {high[k].raw, low[k].raw};
}

// The element that takes word `k` of a counter.
EAVES_DEVICE std::int64_t element_of(std::int64_t counter, int k) {
  return counter / kRandomCounters * kRandomBlock + counter % kRandomCounters + k * kRandomCounters;
}

// An operand along the plan's one axis.
struct Line {
  Address data;
  Format format;

  template <class V>
  static EAVES_DEVICE int count(std::int64_t first, std::int64_t total) {
    return first >= total ? 0 : static_cast<int>(total - first < kRun<V> ? total - first : kRun<V>);
  }
  template <class V>
  EAVES_DEVICE Values<V> load(std::int64_t first, std::int64_t total) const {
    return load_values<V>(format, data + first * format.step, count<V>(first, total));
  }
  template <class V>
  EAVES_DEVICE void store(std::int64_t first, std::int64_t total, const Values<V>& x) const {
    Run<V>::store(format, data + first * format.step, count<V>(first, total), x);
  }
};

Line line_of(const Port& port) { return {port.data, port.format}; }

template <Kind K, class V>
EAVES_KERNEL(kBlock)
random_kernel(Line in, Line out, Line mask, std::int64_t total, RandomKernel job) {
  const std::int64_t counter = thread_number() * kRun<V>;
  Values<V> x[4] = {};
  Values<V> kept[4];
  if constexpr (sampling::has_input(K)) {
    EAVES_UNROLL
    for (int k = 0; k < 4; ++k) x[k] = in.load<V>(element_of(counter, k), total);
  }
  EAVES_UNROLL
  for (int i = 0; i < kRun<V>; ++i) {
    std::conditional_t<kIsFloat<V>, Word, LongWord> words[4];
    draw(words, job, counter + i);
    V values[4] = {x[0][i], x[1][i], x[2][i], x[3][i]};
    sampling::sample_all<K>(job, words, values);
    EAVES_UNROLL
    for (int k = 0; k < 4; ++k) {
      x[k][i] = values[k];
      if constexpr (K == Kind::dropout)
        kept[k][i] = sampling::sample<Kind::bernoulli>(job, words[k], V(job.chance));
    }
  }
  EAVES_UNROLL
  for (int k = 0; k < 4; ++k) {
    out.store(element_of(counter, k), total, x[k]);
    if constexpr (K == Kind::dropout) mask.store(element_of(counter, k), total, kept[k]);
  }
}

// Eight counters give four bytes.
EAVES_KERNEL(kBlock)
packed_kernel(Address out, std::int64_t total, RandomKernel job) {
  const std::int64_t counter = thread_number() * 8;
  unsigned bytes[4] = {};
  EAVES_ROLLED
  for (int i = 0; i < 8; ++i) {
    Word words[4];
    draw(words, job, counter + i);
    EAVES_UNROLL
    for (int k = 0; k < 4; ++k) {
      const bool is_set = sampling::happens(words[k], Fine(job.chance)).raw;
      if (is_set && element_of(counter + i, k) < total) bytes[k] |= 1U << i;
    }
  }
  EAVES_UNROLL
  for (int k = 0; k < 4; ++k) {
    const std::int64_t first = element_of(counter, k);
    if (first < total) memory_at<std::uint8_t>(out + first / 8) = bytes[k];
  }
}

void random(const Plan& plan, const RandomKernel& job) {
  const std::int64_t total = plan.shape[0];
  const std::int64_t counters = ceil_div(total, kRandomBlock) * kRandomCounters;
  if (job.kind == Kind::packed) {
    return launch(plan, packed_kernel, grid_for(counters / 8), address_of(plan.out[0].data), total,
                  job);
  }
  sampling::visit_kind<Fine>(plan, job, [&]<Kind K, class V>() {
    const Layout layout = lay_out_as<V>(plan);  // Ports past the plan's have no access.
    const Port* outs = layout.ports + plan.inputs;
    launch(plan, random_kernel<K, V>, grid_for(counters / kRun<V>), line_of(layout.ports[0]),
           line_of(outs[0]), line_of(outs[1]), total, job);
  });
}

template <class V>
EAVES_KERNEL(kBlock)
bit_mask_kernel(Line in, Line out, std::int64_t total, BitMaskKernel job) {
  const std::int64_t first = thread_number() * kRun<V>;
  if (first >= total) return;
  const Values<V> x = in.load<V>(first, total);
  const int bits = job.bits[first / 8] >> (first % 8);
  out.store(first, total,
            Values<V>::of([&](int i) { return x[i] * V((bits >> i & 1) != 0 ? job.scale : 0); }));
}

template <class V>
void apply_bits(const Plan& plan, const BitMaskKernel& job) {
  const Layout layout = lay_out_as<V>(plan);
  launch(plan, bit_mask_kernel<V>, grid_for(ceil_div(plan.shape[0], kRun<V>)),
         line_of(layout.ports[0]), line_of(layout.ports[1]), plan.shape[0], job);
}

void mask_by_bits(const Plan& plan, const BitMaskKernel& job) {
  if (plan.compute == DType::float64) return apply_bits<Real>(plan, job);
  plan.in[0].dtype == DType::bfloat16 ? apply_bits<Coarse>(plan, job) : apply_bits<Fine>(plan, job);
}

const Register<RandomKernel, random> random_registered;
const Register<BitMaskKernel, mask_by_bits> bits_registered;

}  // namespace
}  // namespace eaves::cuda
