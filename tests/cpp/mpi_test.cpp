// Every rank runs these, under mpirun. Inputs are small integers, so results are exact.
#include "eaves/mpi.h"

#include <cstdlib>

#include "support.h"

namespace eaves::testing {
namespace {

using std::int64_t;

Tensor drawn(const Dims& shape, int seed) {
  Values items(Tensor(nullptr, DType::float32, shape).numel());
  for (std::size_t i = 0; i < items.size(); ++i)
    items[i] = static_cast<double>((i * i + 3 * i + 5 * seed) % 7) - 3;
  return make(items, shape);
}

class Ranks : public ::testing::Test {
 protected:
  /// Every rank's tensor.
  Tensors each(const Dims& shape, int seed) const {
    Tensors all;
    for (int r = 0; r < ranks; ++r) all.push_back(drawn(shape, seed + r));
    return all;
  }

  Tensor share(const Tensor& x, int axis) const {
    return x.narrow(axis, rank * (x.size(axis) / ranks), x.size(axis) / ranks);
  }

  Tensors shares(Tensors all, int axis) const {
    for (Tensor& x : all) x = share(x, axis);
    return all;
  }

  static Tensors products(Tensors a, const Tensors& b) {
    for (std::size_t r = 0; r < a.size(); ++r) a[r] = matmul(a[r], b[r]);
    return a;
  }

  const Group group = mpi_group(MPI_COMM_WORLD, {.timeout = 120});
  const int rank = group.rank();
  const int ranks = group.size();
};

TEST_F(Ranks, ProductsAreThoseOfOneProcess) {
  // The larger messages are past every eager limit.
  for (const int64_t rows : {0, 2, 700}) {
    for (const std::optional<int64_t> chunks : {std::optional<int64_t>(), {3}}) {
      const Tensors a = each({rows * ranks, 40}, 0);
      const Tensors b = each({40, 12 * 5}, 1);
      const Tensor sum = add_n(products(a, b));
      EXPECT_EQ(values(all_gather_matmul(a[rank], b[rank], {}, group, {.chunks = chunks}).y),
                values(matmul(cat(a), b[rank])));
      EXPECT_EQ(values(matmul_reduce_scatter(a[rank], b[rank], {}, group, {.chunks = chunks})),
                values(share(sum, 0)));
      EXPECT_EQ(values(matmul_all_reduce(a[rank], b[rank], {}, group, {.chunks = chunks})),
                values(sum));
      EXPECT_EQ(values(matmul_all_to_all(a[rank], b[rank], {}, group, {.chunks = chunks})),
                values(cat(shares(products(a, b), 1))));
      EXPECT_EQ(values(all_to_all_matmul(a[rank], cat(b), {}, group, {.chunks = chunks}).y),
                values(matmul(cat(shares(a, 0), 1), cat(b))));
    }
  }
}

TEST_F(Ranks, GradientsAreThoseOfOneProcess) {
  const Tensor x = drawn({5 * ranks, 4}, 0);
  const Tensor up = drawn({4, 3 * ranks}, 1);
  const Tensor down = drawn({3 * ranks, 4}, 2);
  const Tensors whole =
      vjp([](const Tensors& in) { return Tensors{matmul(relu(matmul(in[0], in[1])), in[2])}; },
          {x, up, down}, {x});
  for (const bool scatters : {true, false}) {
    const auto mlp = [&](const Tensors& in) {
      const Tensor hidden = relu(all_gather_matmul(in[0], in[1], {}, group, {.chunks = 2}).y);
      return Tensors{scatters ? matmul_reduce_scatter(hidden, in[2], {}, group, {.chunks = 2})
                              : matmul_all_reduce(hidden, in[2], {}, group)};
    };
    const Tensors own =
        vjp(mlp, {share(x, 0), share(up, 1), share(down, 0)}, {scatters ? share(x, 0) : x});
    for (const int k : {0, 1, 2}) EXPECT_EQ(values(own[k]), values(share(whole[k], k % 2)));
  }
}

TEST_F(Ranks, TokensComeBackFromTheirExperts) {
  const int64_t tokens = 7 * rank;
  const Tensor x = drawn({tokens, 5}, rank);
  const Tensor ids = remainder(cast(drawn({tokens, 1}, rank), DType::int64), 2 * ranks);
  const Tensors sent = moe_dispatch(x, ids, 2 * ranks, group);
  const Tensor factors = arange(2.0 * rank, 2.0 * rank + 2).view({2, 1, 1});
  const Tensor rows = grouped_mm(sent[0], {mul(eye(5), factors)}, sent[1]);
  EXPECT_EQ(values(moe_combine(rows, sent[2], sent[3], {}, group)), values(mul(x, ids)));

  // Every row's largest value is 127, so its codes are its values.
  const Tensor loud = pad(x, {0, 1}, "constant", 127);
  const Tensors coded = moe_dispatch(loud, ids, 2 * ranks, group, {.dtype = DType::int8});
  const Tensor back = moe_combine(dequantize(coded[0], coded[4]), coded[2], coded[3], {}, group,
                                  {.transfer = DType::int8});
  EXPECT_EQ(values(back), values(loud));
}

TEST_F(Ranks, ThoseThatDisagreeAllThrowAndGoOn) {
  const std::string message = error_of([&] {
    all_gather_matmul(drawn({2 + (rank == 1), 3}, 0), drawn({3, 2}, 0), {}, group);
  });
  EXPECT_TRUE(message.starts_with("all_gather_matmul: group: expected every rank")) << message;
  EXPECT_EQ(values(all_reduce(make({1}, 1), {}, group)), Values{1.0 * ranks});
}

TEST_F(Ranks, OneThatNeverComesIsAnError) {
  const Group hasty = mpi_group(MPI_COMM_WORLD, {.timeout = 0.2});
  const auto call = [&] { all_reduce(make({1}, 1), {}, hasty); };
  if (rank > 0) {
    EXPECT_EQ(error_of(call), "all_reduce: group: rank 0 did not answer within 200 ms");
    EXPECT_EQ(error_of(call), "all_reduce: group: an earlier call failed; make a new group");
  }
  barrier(make({1}, 1), group);
}

// It needs an mpirun that lets the others live, and ends without MPI_Finalize.
TEST_F(Ranks, DISABLED_OneThatDiesIsAnError) {
  const Group hasty = mpi_group(MPI_COMM_WORLD, {.timeout = 2});
  barrier(make({1}, 1), group);
  if (rank == 1) std::_Exit(0);
  std::printf("%s\n", error_of([&] {
                        matmul_all_reduce(drawn({4, 3}, 0), drawn({3, 2}, 0), {}, hasty);
                      }).c_str());
  std::fflush(stdout);
  std::_Exit(0);
}

}  // namespace
}  // namespace eaves::testing

// The first argument may be "single", for an MPI that allows no second thread.
int main(int argc, char** argv) {
  const bool is_single = argc > 1 && std::string_view(argv[1]) == "single";
  int level = 0;
  MPI_Init_thread(&argc, &argv, is_single ? MPI_THREAD_SINGLE : MPI_THREAD_SERIALIZED, &level);
  testing::InitGoogleTest(&argc, argv);
  const int status = RUN_ALL_TESTS();
  MPI_Finalize();
  return status;
}
