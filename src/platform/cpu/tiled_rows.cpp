// The tile jobs that pass once over rows.
#include "platform/cpu/tile_team.h"
#include "platform/tiles/place.h"
#include "platform/tiles/router.h"

namespace eaves::cpu {
namespace {

const RegisterTiled<tiles::PlaceKernel> place;
const RegisterTiled<tiles::RouterKernel> router;

}  // namespace
}  // namespace eaves::cpu
