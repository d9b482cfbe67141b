// The Fourier kernel. Short lines go one to a lane. A long one is a matrix, whose columns and then
// rows do (Bailey's four steps, 1990).
#include <algorithm>

#include "platform/batch.h"
#include "platform/cpu/outlet.h"
#include "platform/dft.h"
#include "platform/library_jobs.h"
#include "platform/register.h"

namespace eaves::cpu {
namespace {

// Above this, a vector of lines outgrows the L2 cache by far.
constexpr std::int64_t kLongLine = 16384;
constexpr std::int64_t kCost = 8;  // Of an element, beside one of a map.

template <class T>
using Vector = dft::Packet<T, kVectorBytes / sizeof(T)>;

// Both counts are rounded up to whole vectors. Pitches count elements.
template <class P, class T>
EAVES_FN void transpose(T* to, std::int64_t to_pitch, const T* from, std::int64_t from_pitch,
                        std::int64_t rows, std::int64_t columns) {
  constexpr int kRows = P::kWidth == 1 ? 1 : 16 / sizeof(T);
  for (std::int64_t j = 0; j < columns; j += P::kWidth) {
    for (std::int64_t i = 0; i < rows; i += kRows) {
      if constexpr (P::kWidth == 1) {
        to[j * to_pitch + i] = from[i * from_pitch + j];
      } else {
        transpose_rows<T, sizeof(P)>(
            reinterpret_cast<char*>(to + j * to_pitch + i), to_pitch * sizeof(T),
            reinterpret_cast<const char*>(from + i * from_pitch + j), from_pitch * sizeof(T));
      }
    }
  }
}

// Reads the plan's lines as T, with their window and scale, and writes their terms.
template <class T>
class Lines {
 public:
  Lines(const Plan& plan, double scale)
      : plan_(plan),
        gather_(gather_for(plan.in[0].dtype, dtype_of<T>())),
        scatter_(scatter_for(plan.compute, dtype_of<T>())) {
    const Operand& window = plan.in[1];
    const std::int64_t count = window.stride[0] != 0 ? length() : 1;
    weights_ = Scratch(count * sizeof(T));
    T* weights = weights_.get<T>();
    gather_for(window.dtype, dtype_of<T>())(weights_.get(), window.data,
                                            {1, count, 0, window.stride[0], false});
    for (std::int64_t j = 0; j < count; ++j) weights[j] = static_cast<T>(weights[j] * scale);
  }

  std::int64_t length() const { return plan_.shape[0]; }
  std::int64_t count() const { return plan_.count(1, plan_.rank); }
  std::int64_t terms() const { return length() / 2 + 1; }
  char* target(std::int64_t line) const {
    return plan_.out[0].data + line * terms() * size_of(plan_.out[0].dtype);
  }

  /// It may write a tile's slack past the `size` values.
  void read(T* to, std::int64_t line, std::int64_t first, std::int64_t size) const {
    const Operand& x = plan_.in[0];
    gather_(reinterpret_cast<char*>(to), batch_item(plan_, x, 1, line) + first * x.stride[0],
            {1, size, 0, x.stride[0], size == length()});
    const T* weights = weights_.get<T>();
    if (plan_.in[1].stride[0] != 0) {
      for (std::int64_t j = 0; j < size; ++j) to[j] *= weights[first + j];
    } else if (const T weight = weights[0]; weight != 1) {
      for (std::int64_t j = 0; j < size; ++j) to[j] *= weight;
    }
  }

  void ask_for(std::int64_t line, std::int64_t first, std::int64_t size) const {
    const Operand& x = plan_.in[0];
    if (x.stride[0] != size_of(x.dtype)) return;
    prefetch_run(batch_item(plan_, x, 1, line), first * x.stride[0], size * x.stride[0] + 63);
  }

  void write(Outlet& outlet, std::int64_t line, const T* from) const {
    const std::int64_t size = size_of(plan_.compute);
    if (size != sizeof(T)) {
      return scatter_(target(line), reinterpret_cast<const char*>(from), {1, 2 * terms(), 0, size});
    }
    const std::int64_t bytes = 2 * terms() * size;
    for (std::int64_t i = 0; i < bytes; i += Outlet::kLongestRun) {
      outlet.write(target(line) + i, reinterpret_cast<const char*>(from) + i,
                   std::min(Outlet::kLongestRun, bytes - i));
    }
  }

 private:
  const Plan& plan_;
  Gather gather_;
  Scatter scatter_;
  Scratch weights_;
};

template <class P>
void transform_across(const Plan& plan, double scale) {
  using T = typename P::Element;
  using Complex = std::complex<P>;
  constexpr int kWidth = P::kWidth;
  const Lines<T> lines(plan, scale);
  const std::int64_t n = lines.length();
  const bool streams =
      lines.count() * lines.terms() * size_of(plan.out[0].dtype) > plan.cache_bytes;
  const auto body = [&](std::int64_t first, std::int64_t last) {
    dft::RealTransform<P> transform(n);
    // Each side is by turns packets and rows. An odd number of cache lines keeps rows apart in it.
    const std::int64_t pitch = round_up(2 * transform.room(), 32) + 16;
    const Scratch sides[] = {Scratch(pitch * sizeof(P)), Scratch(pitch * sizeof(P))};
    T* const near = sides[0].template get<T>();
    T* const far = sides[1].template get<T>();
    Outlet outlet(streams);
    for (std::int64_t line = first * kWidth; line < last * kWidth; line += kWidth) {
      const auto used = std::min<std::int64_t>(kWidth, lines.count() - line);
      for (std::int64_t i = 0; i < used; ++i) lines.read(far + i * pitch, line + i, 0, n);
      std::fill(far + used * pitch, far + kWidth * pitch, 0);
      transpose<P>(near, kWidth, far, pitch, kWidth, n);
      transform(reinterpret_cast<Complex*>(far), reinterpret_cast<Complex*>(near));
      transpose<P>(near, pitch, far, kWidth, 2 * lines.terms(), kWidth);
      for (std::int64_t i = 0; i < used; ++i) lines.write(outlet, line + i, near + i * pitch);
    }
  };
  parallel(plan, ceil_div(lines.count(), kWidth), kCost * n * lines.count(), body, Sharing::once);
}

// Value `j1 * columns + j2` of a line is at row j1 and column j2. Term `k1 + rows * k2` comes from
// term k1 of each column.
template <class T>
class LongLines {
 public:
  LongLines(const Plan& plan, double scale, std::int64_t rows)
      : plan_(plan),
        lines_(plan, scale),
        rows_(rows),
        columns_(lines_.length() / rows),
        kept_(rows / 2 + 1),
        pitch_(round_up(columns_, kWidth)),
        roots_(lines_.length()),
        offsets_(kept_) {
    for (std::int64_t k = 0; k < kept_; ++k) {
      P real;
      P imaginary;
      for (int lane = 0; lane < kWidth; ++lane) {
        const std::complex<double> root = roots_(k * lane % lines_.length());
        real.raw[lane] = static_cast<T>(root.real());
        imaginary.raw[lane] = static_cast<T>(root.imag());
      }
      offsets_[k] = {real, imaginary};
    }
  }

  // Threads share the lines if there are enough, and otherwise each line.
  void run() const {
    const std::int64_t work = kCost * lines_.length();
    const std::int64_t groups = ceil_div(kept_, kWidth);
    const bool is_many = lines_.count() >= 4 * team_size(plan_);
    const auto body = [&](std::int64_t first, std::int64_t last) {
      const Scratch memory(groups * pitch_ * sizeof(Complex), Scratch::uninitialised);
      auto* const middle = memory.get<Complex>();
      Worker own(*this);
      const auto share = [&](std::int64_t tasks, auto step, std::int64_t line) {
        if (is_many || work < 16 * kGrain) return (own.*step)(middle, line, 0, tasks);
        const auto part = [&](std::int64_t a, std::int64_t b) {
          (Worker(*this).*step)(middle, line, a, b);
        };
        parallel(plan_, tasks, work, part, Sharing::once);
      };
      for (std::int64_t line = first; line < last; ++line) {
        share(ceil_div(columns_, kStrip), &Worker::transform_columns, line);
        share(groups, &Worker::transform_rows, line);
      }
    };
    parallel(plan_, lines_.count(), is_many ? work * lines_.count() : 0, body, Sharing::once);
  }

 private:
  using P = Vector<T>;
  using Complex = std::complex<P>;
  static constexpr int kWidth = P::kWidth;
  static constexpr std::int64_t kStrip = 64;  // Columns that are read together.
  static constexpr std::int64_t kAhead = 6;   // Runs that are asked for before they are needed.

  // `middle` holds, for each vector of column terms, a packet for each column.
  class Worker {
   public:
    explicit Worker(const LongLines& job)
        : job_(job),
          down_(job.rows_),
          along_(job.columns_),
          strip_(job.rows_ * kStrip * sizeof(T)),
          in_(down_.room() * sizeof(Complex)),
          out_((std::max(down_.room(), job.columns_) + kWidth) * sizeof(Complex)) {}

    void transform_columns(Complex* middle, std::int64_t line, std::int64_t first,
                           std::int64_t last) {
      T* const strip = strip_.get<T>();
      auto* const out = out_.get<Complex>();
      for (std::int64_t start = first * kStrip; start < last * kStrip; start += kStrip) {
        const std::int64_t width = std::min(kStrip, job_.columns_ - start);
        for (std::int64_t j = 0; j < job_.rows_; ++j) {
          job_.lines_.ask_for(line, (j + kAhead) * job_.columns_ + start, width);
          job_.lines_.read(strip + j * kStrip, line, j * job_.columns_ + start, width);
        }
        for (std::int64_t column = start; column < start + width; column += kWidth) {
          for (std::int64_t j = 0; j < job_.rows_; ++j)
            std::memcpy(in_.get<T>() + j * kWidth, strip + j * kStrip + column - start, sizeof(P));
          down_(out, in_.get<Complex>());
          for (std::int64_t k = 0; k < job_.kept_; ++k)
            out[k] = out[k] * (job_.offsets_[k] * Complex(job_.roots_(k * column)));
          for (std::int64_t k = 0; k < job_.kept_; k += kWidth) {
            T* const to = reinterpret_cast<T*>(middle + k / kWidth * job_.pitch_ + column);
            const T* const from = reinterpret_cast<const T*>(out + k);
            for (const int part : {0, kWidth})
              transpose<P>(to + part, 2 * kWidth, from + part, 2 * kWidth, kWidth, kWidth);
          }
        }
      }
    }

    void transform_rows(Complex* middle, std::int64_t line, std::int64_t first, std::int64_t last) {
      const std::int64_t n = job_.lines_.length();
      const std::int64_t rows = job_.rows_;
      auto* const target = reinterpret_cast<std::complex<T>*>(job_.lines_.target(line));
      auto* const out = out_.get<Complex>();
      for (std::int64_t group = first; group < last; ++group) {
        along_(out, middle + group * job_.pitch_);
        const std::int64_t start = group * kWidth;
        const auto used = std::min<std::int64_t>(kWidth, job_.kept_ - start);
        // Terms past the middle are the conjugates of those of the rows that were not kept.
        const std::int64_t twinned = std::min(used, (rows + 1) / 2 - start);
        for (std::int64_t k = 0; k < job_.columns_; ++k) {
          const std::int64_t at = start + k * rows;
          const T* const z = reinterpret_cast<const T*>(out + k);
          const std::int64_t direct = std::clamp<std::int64_t>(n / 2 + 1 - at, 0, used);
          const std::int64_t next =
              direct > 0 ? at + kAhead * rows : n - at - kAhead * rows - kWidth;
          prefetch<2 * sizeof(P) + 64>(target, next * 2 * std::int64_t{sizeof(T)});
          if (direct == kWidth) {
            zip<T, sizeof(P)>(reinterpret_cast<char*>(target + at),
                              reinterpret_cast<const char*>(z),
                              reinterpret_cast<const char*>(z + kWidth));
            continue;
          }
          if (direct == 0 && twinned == kWidth && start > 0) {
            P turned[2];
            for (int i = 0; i < kWidth; ++i) {
              turned[0].raw[i] = out[k].real().raw[kWidth - 1 - i];
              turned[1].raw[i] = -out[k].imag().raw[kWidth - 1 - i];
            }
            zip<T, sizeof(P)>(reinterpret_cast<char*>(target + n - at - kWidth + 1),
                              reinterpret_cast<const char*>(turned),
                              reinterpret_cast<const char*>(turned + 1));
            continue;
          }
          for (std::int64_t i = 0; i < direct; ++i) target[at + i] = {z[i], z[kWidth + i]};
          for (std::int64_t i = std::max<std::int64_t>(direct, 1 - start); i < twinned; ++i)
            target[n - at - i] = {z[i], -z[kWidth + i]};
        }
        if (group == 0) target[0].imag(0);
        const std::int64_t nyquist = n / 2 % rows;
        if (n % 2 == 0 && nyquist / kWidth == group) target[n / 2].imag(0);
      }
    }

   private:
    const LongLines& job_;
    dft::RealTransform<P> down_;
    dft::Transform<P> along_;
    Scratch strip_;
    Scratch in_;
    Scratch out_;
  };

  const Plan& plan_;
  Lines<T> lines_;
  std::int64_t rows_;
  std::int64_t columns_;
  std::int64_t kept_;
  std::int64_t pitch_;
  dft::Roots roots_;
  std::vector<Complex> offsets_;  // Each term's twiddles for the lanes, beside the first lane's.
};

// The divisor of `n` nearest below its root, where that leaves vectors enough to do.
std::int64_t rows_for(std::int64_t n) {
  for (auto rows = static_cast<std::int64_t>(std::sqrt(n)); rows >= 16; --rows) {
    if (n % rows == 0) return rows;
  }
  return 0;
}

template <class T>
void transform(const Plan& plan, double scale) {
  const std::int64_t n = plan.shape[0];
  const bool is_few = plan.count(1, plan.rank) < (n > 4096 ? 12 : 3);
  const std::int64_t rows = n > kLongLine || (is_few && n >= 1024) ? rows_for(n) : 0;
  if (rows > 0) return LongLines<T>(plan, scale, rows).run();
  if (n > 2 * kLongLine) return transform_across<dft::Packet<double, 1>>(plan, scale);
  transform_across<Vector<T>>(plan, scale);
}

void fourier(const Plan& plan, const FourierKernel& job) {
  plan.compute == DType::float64 ? transform<double>(plan, job.scale)
                                 : transform<float>(plan, job.scale);
}

const Register<FourierKernel, fourier> registered;

}  // namespace
}  // namespace eaves::cpu
