#include "platform/cpu/library.h"

#include <omp.h>

#include <array>
#include <numeric>
#include <stdexcept>

#ifdef EAVES_HAS_DNNL
#include <dnnl.hpp>

#include "platform/cpu/direct_convolution.h"
#include "platform/cpu/fork.h"
#include "platform/cpu/parallel.h"
#include "platform/optional_jobs.h"
#include "platform/register.h"
#endif

namespace eaves::cpu {

#ifdef EAVES_HAS_DNNL

namespace {

// The library takes its number of threads from OpenMP.
class Threads {
 public:
  explicit Threads(int count) { omp_set_num_threads(count); }
  ~Threads() { omp_set_num_threads(before_); }
  Threads(const Threads&) = delete;
  Threads& operator=(const Threads&) = delete;

 private:
  int before_ = omp_get_max_threads();
};

using Job = ConvolutionKernel;
using Sizes = dnnl::memory::dims;
using Tag = dnnl::memory::format_tag;

const dnnl::engine& engine() {
  static const auto* const cpu = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *cpu;
}

Sizes sizes_of(const Dims& dims) { return {dims.begin(), dims.end()}; }

// A job, or a part of one, in the library's types.
struct Problem {
  explicit Problem(const Job& job)
      : unknown(job.unknown),
        shapes{sizes_of(job.shapes[0]), sizes_of(job.shapes[1]), sizes_of(job.shapes[2])},
        data{job.data[0], job.data[1], job.data[2]},
        stride(sizes_of(job.stride)),
        padding(sizes_of(job.padding)),
        dilation(sizes_of(job.dilation)),
        groups(job.groups) {}

  Job::Role unknown;
  Sizes shapes[3];
  void* data[3];
  Sizes stride;
  Sizes padding;
  Sizes dilation;
  std::int64_t groups;
};

// The library's own scratch is not safe to share between calling threads.
dnnl::primitive_attr with_own_scratch() {
  dnnl::primitive_attr options;
  options.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return options;
}

void execute(const dnnl::primitive_desc& how, std::unordered_map<int, dnnl::memory> operands) {
  dnnl::stream stream(engine());
  operands[DNNL_ARG_SCRATCHPAD] = {how.scratchpad_desc(), engine()};
  dnnl::primitive(how).execute(stream, operands);
  stream.wait();
}

void reorder(dnnl::memory& from, dnnl::memory& to) {
  dnnl::stream stream(engine());
  dnnl::reorder(from, to).execute(stream, from, to);
  stream.wait();
}

// A side of one may have any step, which the library would not take.
template <class T>
Matrix<T> tidied(Matrix<T> x, std::int64_t rows, std::int64_t columns) {
  if (x.column_step == 1 && (rows == 1 || x.row_step >= columns)) {
    return {x.data, std::max(x.row_step, columns), 1};
  }
  return {x.data, 1, std::max(x.column_step, rows)};
}

template <class T>
dnnl::memory memory_of(Matrix<T> x, std::int64_t rows, std::int64_t columns) {
  const auto dtype = sizeof(T) == 2 ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32;
  x = tidied(x, rows, columns);
  return {{{rows, columns}, dtype, Sizes{x.row_step, x.column_step}}, engine(), x.data};
}

class Convolution {
 public:
  Convolution(const Problem& job, Sizes padding_after)
      : job_(job), after_(std::move(padding_after)) {
    const std::size_t axes = job.stride.size();
    const Tag channels_last = std::array{Tag::nwc, Tag::nhwc, Tag::ndhwc}[axes - 1];
    Sizes filters = job.shapes[Job::weight];
    if (job.groups > 1) {
      filters[0] /= job.groups;
      filters.insert(filters.begin(), job.groups);
    }
    const Tag plain = std::array{Tag::abc, Tag::abcd, Tag::abcde, Tag::abcdef}[filters.size() - 3];
    const auto f32 = dnnl::memory::data_type::f32;
    for (const Job::Role role : {Job::image, Job::result}) {
      given_[role] = {{job.shapes[role], f32, channels_last}, engine(), job.data[role]};
    }
    given_[Job::weight] = {{filters, f32, plain}, engine(), job.data[Job::weight]};
    any_weight_ = {filters, f32, Tag::any};
  }

  // False if the library has no kernel.
  bool run() {
    const auto forward = describe<dnnl::convolution_forward>(std::tuple(dnnl::prop_kind::forward));
    if (!forward) return false;
    dnnl::memory& x = given_[Job::image];
    dnnl::memory& y = given_[Job::result];
    if (job_.unknown == Job::result) {
      execute(forward,
              {{DNNL_ARG_SRC, x}, {DNNL_ARG_WEIGHTS, weight_as(forward)}, {DNNL_ARG_DST, y}});
    } else if (job_.unknown == Job::image) {
      const auto back = describe<dnnl::convolution_backward_data>(std::tuple(), forward);
      if (!back) return false;
      execute(
          back,
          {{DNNL_ARG_DIFF_SRC, x}, {DNNL_ARG_WEIGHTS, weight_as(back)}, {DNNL_ARG_DIFF_DST, y}});
    } else {
      const auto back = describe<dnnl::convolution_backward_weights>(std::tuple(), forward);
      if (!back) return false;
      dnnl::memory sums(back.diff_weights_desc(), engine());
      execute(back, {{DNNL_ARG_SRC, x}, {DNNL_ARG_DIFF_WEIGHTS, sums}, {DNNL_ARG_DIFF_DST, y}});
      reorder(sums, given_[Job::weight]);
    }
    return true;
  }

 private:
  template <class Primitive, class Kind, class... Hint>
  typename Primitive::primitive_desc describe(Kind kind, const Hint&... hint) const {
    Sizes gaps = job_.dilation;
    for (auto& gap : gaps) --gap;
    const auto all = std::tuple_cat(
        kind,
        std::tuple(dnnl::algorithm::convolution_direct, given_[Job::image].get_desc(), any_weight_,
                   given_[Job::result].get_desc(), job_.stride, gaps, job_.padding, after_));
    const dnnl::primitive_attr options = with_own_scratch();
    return std::apply(
        [&](const auto&... parts) -> typename Primitive::primitive_desc {
#if DNNL_VERSION_MAJOR >= 3
          return {engine(), parts..., hint..., options, true};
#else
          return {typename Primitive::desc(parts...), options, engine(), hint..., true};
#endif
        },
        all);
  }

  dnnl::memory weight_as(const dnnl::primitive_desc& how) {
    dnnl::memory packed(how.weights_desc(0), engine());
    reorder(given_[Job::weight], packed);
    return packed;
  }

  const Problem& job_;
  Sizes after_;
  dnnl::memory given_[3];
  dnnl::memory::desc any_weight_;
};

std::int64_t count_from(int axis, const Sizes& shape) {
  return std::accumulate(shape.begin() + axis, shape.end(), std::int64_t{1}, std::multiplies());
}

bool add_in_blocks(const Problem& job);

// For each tap along the first axis, a row of the result and one of the image make a convolution
// with an axis fewer.
bool add_by_rows(const Problem& job) {
  const Sizes& x = job.shapes[Job::image];
  const Sizes& y = job.shapes[Job::result];
  const Sizes& w = job.shapes[Job::weight];
  Problem part = job;
  for (Sizes* dims : {&part.stride, &part.padding, &part.dilation}) dims->erase(dims->begin());
  for (Sizes& shape : part.shapes) shape.erase(shape.begin() + 2);
  part.shapes[Job::image][0] = part.shapes[Job::result][0] = 1;
  const auto choose = [&](Job::Role role, std::int64_t row) {
    part.data[role] = static_cast<float*>(job.data[role]) + row * count_from(1, part.shapes[role]);
  };
  std::vector<float> sum(count_from(0, part.shapes[Job::weight]));
  part.data[Job::weight] = sum.data();
  const std::int64_t taps = count_from(3, w);
  for (std::int64_t k = 0; k < w[2]; ++k) {
    std::vector<double> total(sum.size());
    for (std::int64_t row = 0; row < y[0] * y[2]; ++row) {
      const std::int64_t at = row % y[2] * job.stride[0] - job.padding[0] + k * job.dilation[0];
      if (at < 0 || at >= x[2]) continue;
      choose(Job::result, row);
      choose(Job::image, row / y[2] * x[2] + at);
      if (!add_in_blocks(part)) return false;
      std::transform(sum.begin(), sum.end(), total.begin(), total.begin(), std::plus());
    }
    for (std::int64_t filter = 0; filter < w[0] * w[1]; ++filter) {
      std::copy_n(total.begin() + filter * taps, taps,
                  static_cast<float*>(job.data[Job::weight]) + (filter * w[2] + k) * taps);
    }
  }
  return true;
}

// The library adds a weight's terms one after another, so it gets a few images or rows at a time.
bool add_in_blocks(const Problem& job) {
  constexpr std::int64_t kPositions = 1024;
  const Sizes& x = job.shapes[Job::image];
  const Sizes& y = job.shapes[Job::result];
  if (count_from(3, y) > 2 * kPositions) return add_by_rows(job);
  const std::int64_t rows = std::max<std::int64_t>(kPositions / count_from(3, y), 1);
  const std::int64_t images = std::max<std::int64_t>(rows / y[2], 1);
  const std::int64_t reach = (job.shapes[Job::weight][2] - 1) * job.dilation[0] + 1;
  auto* const total = static_cast<float*>(job.data[Job::weight]);
  std::vector<float> sum;
  for (std::int64_t n = 0; n < y[0]; n += images) {
    for (std::int64_t i = 0; i < y[2]; i += rows) {
      Problem part = job;
      const auto cut = [&](Job::Role role, std::int64_t first, std::int64_t last) {
        Sizes& shape = part.shapes[role];
        part.data[role] = static_cast<float*>(job.data[role]) +
                          (n * shape[2] + first) * shape[1] * count_from(3, shape);
        shape[0] = std::min(images, shape[0] - n);
        shape[2] = std::min(last, shape[2]) - first;
      };
      Sizes after = job.padding;
      cut(Job::result, i, i + rows);
      if (rows < y[2]) {
        const std::int64_t first = i * job.stride[0] - job.padding[0];
        const std::int64_t last = first + (part.shapes[Job::result][2] - 1) * job.stride[0] + reach;
        part.padding[0] = std::max<std::int64_t>(-first, 0);
        after[0] = std::max<std::int64_t>(last - x[2], 0);
        cut(Job::image, first + part.padding[0], last);
      } else {
        cut(Job::image, 0, x[2]);
      }
      if (n + i > 0) {
        sum.resize(count_from(0, job.shapes[Job::weight]));
        part.data[Job::weight] = sum.data();
      }
      if (!Convolution(part, after).run()) return false;
      std::transform(sum.begin(), sum.end(), total, total, std::plus());
    }
  }
  return true;
}

void convolve(const Plan& plan, const Job& given) {
  if (try_direct_convolution(plan, given)) return void(*given.done = true);
  const Problem job(given);
  // Its kernels count bytes in 32 bits, and few take windows that lie wholly in the padding.
  for (const Sizes& shape : job.shapes) {
    if (count_from(0, shape) >= 1 << 28) return;
  }
  for (std::size_t i = 0; i < job.stride.size(); ++i) {
    if (job.padding[i] > (job.shapes[Job::weight][i + 2] - 1) * job.dilation[i]) return;
  }
  prepare_for_fork();
  const Threads threads(team_size(plan));
  try {
    *given.done =
        job.unknown == Job::weight ? add_in_blocks(job) : Convolution(job, job.padding).run();
  } catch (const dnnl::error& error) {
    if (error.status == dnnl_out_of_memory) throw std::bad_alloc();
  }
}

const Register<Job, convolve> registered;

}  // namespace

bool has_library() { return true; }

bool has_bfloat16_products() {
  // Each instruction set's bits hold those of the sets that it extends.
  const auto wanted = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  return kLanes == 16 && (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & wanted) == wanted;
}

void library_multiply(Matrix<float> c, Matrix<float> a, Matrix<float> b, const ProductSize& size) {
  a = tidied(a, size.rows, size.depth);
  b = tidied(b, size.depth, size.columns);
  const auto is_turned = [](Matrix<float> x, std::int64_t columns) {
    return x.column_step != 1 || x.row_step < columns ? 'T' : 'N';
  };
  const auto spacing = [](Matrix<float> x) { return std::max(x.row_step, x.column_step); };
  const Threads threads(1);  // The caller has shared out the work already.
  const dnnl_status_t status =
      dnnl_sgemm(is_turned(a, size.depth), is_turned(b, size.columns), size.rows, size.columns,
                 size.depth, 1, a.data, spacing(a), b.data, spacing(b), size.fresh ? 0.0F : 1.0F,
                 c.data, std::max(c.row_step, size.columns));
  if (status == dnnl_out_of_memory) throw std::bad_alloc();
  if (status != dnnl_success) throw std::runtime_error("oneDNN refused a matrix product");
}

void library_multiply(Matrix<float> c, Matrix<BFloat16> a, Matrix<BFloat16> b,
                      const ProductSize& size) {
  const Threads threads(1);
  const dnnl::memory left = memory_of(a, size.rows, size.depth);
  const dnnl::memory right = memory_of(b, size.depth, size.columns);
  const dnnl::memory sums = memory_of(c, size.rows, size.columns);
  dnnl::post_ops after;
  if (!size.fresh) after.append_sum();
  dnnl::primitive_attr options = with_own_scratch();
  options.set_post_ops(after);
#if DNNL_VERSION_MAJOR >= 3
  const dnnl::matmul::primitive_desc how(engine(), left.get_desc(), right.get_desc(),
                                         sums.get_desc(), options);
#else
  const dnnl::matmul::primitive_desc how({left.get_desc(), right.get_desc(), sums.get_desc()},
                                         options, engine());
#endif
  execute(how, {{DNNL_ARG_SRC, left}, {DNNL_ARG_WEIGHTS, right}, {DNNL_ARG_DST, sums}});
}

#else

bool has_library() { return false; }
bool has_bfloat16_products() { return false; }

void library_multiply(Matrix<float> /*c*/, Matrix<BFloat16> /*a*/, Matrix<BFloat16> /*b*/,
                      const ProductSize& /*size*/) {
  throw std::runtime_error("this build has no oneDNN");
}

void library_multiply(Matrix<float> /*c*/, Matrix<float> /*a*/, Matrix<float> /*b*/,
                      const ProductSize& /*size*/) {
  throw std::runtime_error("this build has no oneDNN");
}

#endif

}  // namespace eaves::cpu
