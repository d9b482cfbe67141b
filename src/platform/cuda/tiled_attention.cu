// The jobs of softmax attention.
#include "platform/attention/softmax.h"
#include "platform/cuda/tile_team.h"

namespace eaves::cuda {
namespace {

const RegisterTiled<tiles::attention::SoftmaxKernel<tiles::attention::Direction::forward>> forward;
const RegisterTiled<tiles::attention::SoftmaxKernel<tiles::attention::Direction::jvp>> jvp;
const RegisterTiled<tiles::attention::SoftmaxKernel<tiles::attention::Direction::backward>>
    backward;

}  // namespace
}  // namespace eaves::cuda
