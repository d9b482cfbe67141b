#include "platform/cpu/window_planes.h"

#include "platform/cpu/cursor.h"
#include "platform/cpu/vector_taps.h"
#include "platform/cpu/window_outlet.h"

namespace eaves::cpu {
namespace {

constexpr std::int64_t kWidest = 256;
constexpr std::int64_t kLargestPlane = 1 << 16;
constexpr std::int64_t kMostTaps = 64;  // More would need a sum in float64.
constexpr int kGroup = 4;               // Rows that share one reading of the inner taps.
constexpr int kBatch = 8 * kGroup;

// One thread's share. Batches of a plane's rows are mixed, and then shuffled. A plane that cannot
// be read where it lies is first widened whole. One that grows taller is shuffled first, while it
// has fewer rows.
template <bool Max>
class Planes {
 public:
  Planes(const Plan& plan, const WindowKernel& job, const VectorTaps& inner)
      : plan_(plan),
        inner_(inner),
        outer_(*job.tables[1]),
        read_(job.tables[0]->input_size),
        spacing_(round_up(read_, kLanes)),
        grows_(2 * plan.shape[1] >= 3 * outer_.input_size && plan.shape[0] >= kLanes &&
               outer_.input_size * plan.shape[0] <= kLargestPlane),
        in_place_(!grows_ && read_ >= kLanes && plan.in[0].stride[0] == size_of(plan.in[0].dtype) &&
                  (plan.in[0].dtype == DType::bfloat16 || plan.in[0].dtype == DType::float32)),
        plane_(in_place_ ? 0 : outer_.input_size * read_ * sizeof(float)),
        mixed_((grows_ ? outer_.input_size * plan.shape[0] : kBatch * spacing_) * sizeof(float)),
        outlet_(plan, job.fold, DType::float32, kGroup * plan.shape[0]) {}

  void run(std::int64_t first, std::int64_t last) {
    const Operand& x = plan_.in[0];
    const Operand& out = plan_.out[0];
    const std::int64_t height = plan_.shape[1];
    const Gather gather = gather_for(x.dtype, DType::float32);
    const std::int64_t share = ceil_div(outer_.input_size * x.stride[1], height);
    const bool is_dense = x.stride[1] > 0 && x.stride[1] <= 2 * read_ * size_of(x.dtype);
    Cursor cursor(plan_.shape + 2, plan_.rank - 2);
    for (std::int64_t plane = first / height; plane * height < last; ++plane) {
      cursor.seek(plane);
      const char* source = x.data + cursor.offset(x.stride + 2);
      if (!in_place_)
        gather(plane_.get(), source, {outer_.input_size, read_, x.stride[1], x.stride[0], false});
      char* target = out.data + cursor.offset(out.stride + 2);
      const std::int64_t end = std::min(height, last - plane * height);
      auto row = std::max<std::int64_t>(first - plane * height, 0);
      if (grows_) shuffle_plane();
      for (; grows_ && row < end; ++row) {
        if (is_dense) prefetch_run(source, x.stride[2] + row * share, share);
        const std::int64_t width = plan_.shape[0];
        mix<float>(outlet_.claim<float>(target + row * out.stride[1], width), mixed_.get(),
                   4 * width, width, row);
      }
      for (; row < end; row += kBatch) {
        const std::int64_t rows = std::min<std::int64_t>(kBatch, end - row);
        for (std::int64_t i = 0; i < rows; ++i) {
          if (is_dense) prefetch_run(source, x.stride[2] + (row + i) * share, share);
          float* to = mixed_.get<float>() + i * spacing_;
          if (!in_place_) {
            mix<float>(to, plane_.get(), read_ * 4, spacing_, row + i);
          } else if (x.dtype == DType::float32) {
            mix<float>(to, source, x.stride[1], read_, row + i);
          } else {
            mix<BFloat16>(to, source, x.stride[1], read_, row + i);
          }
        }
        shuffle(target + row * out.stride[1], rows);
      }
    }
  }

 private:
  template <class S>
  EAVES_FN void mix(float* to, const char* plane, std::int64_t step, std::int64_t count,
                    std::int64_t row) const {
    const std::int64_t taps = outer_.begin[row + 1] - outer_.begin[row];
    if (taps == 0)
      return cover<kLanes>(0, count, [&](auto i) EAVES_INLINE { FineLanes(0).store(to + i); });
    const std::int64_t* position = outer_.position + outer_.begin[row];
    const double* weight = outer_.weight + outer_.begin[row];
    const auto source = [&](std::int64_t k) EAVES_INLINE {
      return reinterpret_cast<const S*>(plane + position[k] * step);
    };
    const S* first = source(0);
    const FineLanes first_weight = Max ? 1 : weight[0];
    if (!Max && taps == 2) {
      const S* second = source(1);
      const FineLanes second_weight = weight[1];
      return cover<kLanes>(0, count, [&](std::int64_t i) EAVES_INLINE {
        mul_add(FineLanes::load(second + i), second_weight,
                FineLanes::load(first + i) * first_weight)
            .store(to + i);
      });
    }
    cover<kLanes>(0, count, [&](std::int64_t i) EAVES_INLINE {
      FineLanes total = FineLanes::load(first + i) * first_weight;
      for (std::int64_t k = 1; k < taps; ++k) {
        const FineLanes x = FineLanes::load(source(k) + i);
        total = Max ? maximum(total, x) : mul_add(x, weight[k], total);
      }
      total.store(to + i);
    });
  }

  void shuffle_plane() {
    const auto rows = [&](const Scratch& plane, std::int64_t i, std::int64_t width) {
      return plane.get<float>() + i * width;
    };
    std::int64_t i = 0;
    for (; i + kGroup <= outer_.input_size; i += kGroup)
      inner_.apply<Max, kGroup>(rows(mixed_, i, plan_.shape[0]), rows(plane_, i, read_), read_);
    for (; i < outer_.input_size; ++i)
      inner_.apply<Max>(rows(mixed_, i, plan_.shape[0]), rows(plane_, i, read_));
  }

  void shuffle(char* target, std::int64_t rows) {
    const std::int64_t width = plan_.shape[0];
    const std::int64_t step = plan_.out[0].stride[1];
    const bool joined = step == width * plan_.out[0].stride[0];
    const float* from = mixed_.get<float>();
    std::int64_t i = 0;
    for (; joined && i + kGroup <= rows; i += kGroup) {
      float* to = outlet_.claim<float>(target + i * step, kGroup * width);
      inner_.apply<Max, kGroup>(to, from + i * spacing_, spacing_);
    }
    for (; i < rows; ++i)
      inner_.apply<Max>(outlet_.claim<float>(target + i * step, width), from + i * spacing_);
  }

  const Plan& plan_;
  const VectorTaps& inner_;
  const TapTable outer_;
  const std::int64_t read_;
  const std::int64_t spacing_;
  const bool grows_;
  const bool in_place_;
  Scratch plane_;
  Scratch mixed_;
  WindowOutlet outlet_;
};

}  // namespace

bool try_small_planes(const Plan& plan, const WindowKernel& job) {
  const TapTable* inner = job.tables[0];
  const TapTable* outer = job.tables[1];
  if (inner == nullptr || outer == nullptr || plan.compute != DType::float32 ||
      std::any_of(job.tables + 2, job.tables + plan.rank, [](auto* t) { return t != nullptr; })) {
    return false;
  }
  const std::int64_t plane = inner->input_size * outer->input_size;
  if (std::max(inner->input_size, plan.shape[0]) > 2 * kWidest || plane > kLargestPlane ||
      std::min(inner->input_size, plan.shape[0]) > kWidest || plane == 0 ||
      2 * outer->begin[plan.shape[1]] < outer->input_size) {  // Most rows would be read in vain.
    return false;
  }
  if (outer->most_taps(plan.shape[1]) > kMostTaps) return false;
  const VectorTaps taps(*inner, plan.shape[0]);
  parallel(plan, plan.count(1, plan.rank), 4 * plan.count(0, plan.rank),
           [&](auto first, auto last) {
             job.fold == Fold::max ? Planes<true>(plan, job, taps).run(first, last)
                                   : Planes<false>(plan, job, taps).run(first, last);
           });
  return true;
}

}  // namespace eaves::cpu
