// The quantising job.
#include "platform/cuda/tile_team.h"
#include "platform/tiles/quantize.h"

namespace eaves::cuda {
namespace {

const RegisterTiled<tiles::QuantizeKernel> registered;

}  // namespace
}  // namespace eaves::cuda
