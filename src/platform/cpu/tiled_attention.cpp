// The attention jobs. Blocks of few rows, as in decoding, have a forward of their own.
#include "platform/attention/softmax.h"
#include "platform/cpu/attention_decode.h"

namespace eaves::cpu {
namespace {

using namespace tiles::attention;

struct Forward : SoftmaxKernel<Direction::forward> {
  using Base = SoftmaxKernel<Direction::forward>;

  template <class V>
  struct Tiles : Base::Tiles<V> {
    Tiles(const Softmax& job, tiles::Arena& arena) : Base::Tiles<V>(job, arena), thin(job, arena) {}

    DecodeTiles thin;
  };

  // A task has `heads_together` key heads.
  template <class V>
  void operator()(int64_t task, TileTeam<V>& team, const Tiles<V>& tiles) const {
    const int64_t each = blocks() * splits;
    const int64_t first = task / each * heads_together;
    const tiles::Range heads = {first, std::min(heads_together, key_heads - first)};
    task %= each;
    if (try_decode(*this, place_of(first * each + task), heads, task % splits, tiles.thin)) return;
    for (int64_t head = heads.first; head < heads.end(); ++head)
      Base::operator()(head* each + task, team, static_cast<const Base::Tiles<V>&>(tiles));
  }

  int64_t heads_together = 1;
};

void forward(const Plan& plan, const Forward::Base& given) {
  Forward job = {given};
  job.heads_together = decoded_together(given, team_size(plan));
  job.work.tasks = job.work.tasks / job.key_heads * ceil_div(job.key_heads, job.heads_together);
  run_tiles(plan, job);
}

const Register<Forward::Base, forward> forward_kernel;
const RegisterTiled<SoftmaxKernel<Direction::jvp>> jvp_kernel;
const RegisterTiled<SoftmaxKernel<Direction::backward>> backward_kernel;

}  // namespace
}  // namespace eaves::cpu
