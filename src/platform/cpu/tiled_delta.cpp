// The jobs of the gated delta rule.
#include "platform/attention/delta_chunks.h"
#include "platform/cpu/tile_team.h"

namespace eaves::cpu {
namespace {

const RegisterTiled<tiles::delta::RecurrentKernel<false>> recurrent;
const RegisterTiled<tiles::delta::RecurrentKernel<true>> jvp;
const RegisterTiled<tiles::delta::ChunkKernel<false>> chunked;
const RegisterTiled<tiles::delta::ChunkKernel<true>> backward;

}  // namespace
}  // namespace eaves::cpu
