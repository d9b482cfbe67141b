// The Cholesky kernel: Eigen's factor of each diagonal block, and its solution for the rows below.
#include <Eigen/Cholesky>
#include <algorithm>

#include "platform/cpu/parallel.h"
#include "platform/library_jobs.h"
#include "platform/register.h"

namespace eaves::cpu {
namespace {

constexpr std::int64_t kSolvedRows = 192;

template <class T>
void factor(const Plan& plan, const CholeskyKernel& job) {
  using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>;
  using Part = Eigen::Ref<Matrix>;
  const auto part = [&job](std::int64_t item, std::int64_t row, std::int64_t rows) {
    T* const start = static_cast<T*>(job.data) + (item * job.size + job.first) * job.size + row;
    return Eigen::Map<Matrix, 0, Eigen::OuterStride<>>(start, rows, job.width,
                                                       Eigen::OuterStride<>(job.size));
  };
  const std::int64_t cost = 64 + job.width * job.width * (2 + job.width / 32);
  parallel(plan, job.count, job.count * cost, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t item = begin; item < end; ++item) {
      auto columns = part(item, 0, job.first + job.width);
      for (std::int64_t j = 0; j < job.width; ++j) std::fill_n(&columns(0, j), job.first + j, 0);
      Part block = part(item, job.first, job.width);
      // Eigen lets a NaN through.
      const bool is_done = Eigen::LLT<Part>(block).info() == Eigen::Success;
      if (!is_done || !(block.diagonal().array() > 0).all()) job.failed[item] = item + 1;
    }
  });
  const std::int64_t below = job.size - job.first - job.width;
  const std::int64_t strips = ceil_div(below, kSolvedRows);
  const std::int64_t work = 8 * job.count * below * job.width;
  parallel(plan, job.count * strips, work, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t task = begin; task < end; ++task) {
      const std::int64_t row = job.first + job.width + task % strips * kSolvedRows;
      auto rows = part(task / strips, row, std::min(kSolvedRows, job.size - row));
      const auto block = part(task / strips, job.first, job.width);
      block.transpose()
          .template triangularView<Eigen::Upper>()
          .template solveInPlace<Eigen::OnTheRight>(rows);
    }
  });
}

void cholesky(const Plan& plan, const CholeskyKernel& job) {
  plan.compute == DType::float64 ? factor<double>(plan, job) : factor<float>(plan, job);
}

const Register<CholeskyKernel, cholesky> registered;

}  // namespace
}  // namespace eaves::cpu
