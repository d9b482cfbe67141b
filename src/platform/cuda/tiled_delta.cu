// The jobs of the gated delta rule.
#include "platform/attention/delta_chunks.h"
#include "platform/cuda/tile_team.h"

namespace eaves::cuda {
namespace {

const RegisterTiled<tiles::delta::RecurrentKernel<false>> recurrent;
const RegisterTiled<tiles::delta::RecurrentKernel<true>> jvp;
const RegisterTiled<tiles::delta::ChunkKernel<false>> chunked;
const RegisterTiled<tiles::delta::ChunkKernel<true>> backward;

}  // namespace
}  // namespace eaves::cuda
