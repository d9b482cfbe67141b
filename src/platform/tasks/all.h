#pragma once

#include <tuple>

#include "platform/tasks/coordinates.h"
#include "platform/tasks/exponents.h"
#include "platform/tasks/nucleus.h"
#include "platform/tasks/routing.h"
#include "platform/tasks/search.h"

namespace eaves::tasks {

/// A `Registered` for each body.
template <template <class> class Registered>
using All =
    std::tuple<Registered<Ravel>, Registered<Unravel>, Registered<Ramps>, Registered<MeasureChunk>,
               Registered<EncodeChunk>, Registered<DecodeChunk>, Registered<WeighSegment>,
               Registered<CutRow>, Registered<KeepSegment>, Registered<PickWinner>,
               Registered<BallQuery>, Registered<HashRow>, Registered<FindRow>,
               Registered<CountChunk>, Registered<PlaceChunk>, Registered<TallyExpert>>;

}  // namespace eaves::tasks
