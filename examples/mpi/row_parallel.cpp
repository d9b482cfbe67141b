// A linear layer whose inputs are split over the ranks, timed beside a product and MPI_Allreduce:
//
//     mpirun -n 2 row_parallel [ROWS [CHUNKS]]
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "eaves/eaves.h"
#include "eaves/mpi.h"

namespace {

constexpr std::int64_t kWidth = 1024;

template <class F>
double seconds_of(const F& f) {
  MPI_Barrier(MPI_COMM_WORLD);
  const double start = MPI_Wtime();
  f();
  MPI_Barrier(MPI_COMM_WORLD);
  return MPI_Wtime() - start;
}

void run(std::int64_t rows, const eaves::MmAllReduceOptions& options) {
  const eaves::Group group = eaves::mpi_group(MPI_COMM_WORLD);
  const eaves::Tensor x = eaves::full({rows, kWidth}, group.rank() + 1.0);
  const eaves::Tensor weight = eaves::full({kWidth, kWidth}, 1.0 / kWidth);
  eaves::Tensor y;
  std::vector<double> times[3];
  for (int round = 0; round < 11; ++round) {
    times[0].push_back(seconds_of([&] { y = eaves::matmul(x, weight); }));
    times[1].push_back(seconds_of([&] {
      MPI_Allreduce(MPI_IN_PLACE, y.data(), static_cast<int>(y.numel()), MPI_FLOAT, MPI_SUM,
                    MPI_COMM_WORLD);
    }));
    times[2].push_back(
        seconds_of([&] { y = eaves::matmul_all_reduce(x, weight, {}, group, options); }));
  }
  for (std::vector<double>& list : times) std::ranges::sort(list);
  if (group.rank() != 0) return;
  std::printf("y: %g\n", y.data<float>()[0]);
  std::printf("product %.1f ms, MPI_Allreduce %.1f ms, fused %.1f ms\n", 1e3 * times[0][5],
              1e3 * times[1][5], 1e3 * times[2][5]);
}

}  // namespace

int main(int argc, char** argv) {
  int level = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &level);
  try {
    eaves::MmAllReduceOptions options;
    if (argc > 2) options.chunks = std::atoll(argv[2]);
    run(argc > 1 ? std::max(std::atoll(argv[1]), 1LL) : 4096, options);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
}
