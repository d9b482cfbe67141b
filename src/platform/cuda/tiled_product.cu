// The product of coded matrices.
#include "platform/cuda/tile_team.h"
#include "platform/tiles/product.h"

namespace eaves::cuda {
namespace {

const RegisterTiled<tiles::ProductKernel> registered;

}  // namespace
}  // namespace eaves::cuda
