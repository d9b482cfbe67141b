// The tile jobs that pass once over rows.
#include "platform/cuda/tile_team.h"
#include "platform/tiles/mix.h"
#include "platform/tiles/place.h"
#include "platform/tiles/router.h"

namespace eaves::cuda {
namespace {

const RegisterTiled<tiles::MixKernel> mix;
const RegisterTiled<tiles::PlaceKernel> place;
const RegisterTiled<tiles::RouterKernel> router;

}  // namespace
}  // namespace eaves::cuda
