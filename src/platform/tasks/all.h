#pragma once

#include <tuple>

#include "platform/tasks/coordinates.h"
#include "platform/tasks/exponents.h"
#include "platform/tasks/hashing.h"
#include "platform/tasks/nucleus.h"
#include "platform/tasks/pooling.h"
#include "platform/tasks/regions.h"
#include "platform/tasks/routing.h"
#include "platform/tasks/sampler.h"
#include "platform/tasks/search.h"
#include "platform/tasks/suppression.h"

namespace eaves::tasks {

/// A `Registered` for each body.
template <template <class> class Registered>
using All = std::tuple<
    Registered<Ravel>, Registered<Unravel>, Registered<Ramps>, Registered<MeasureChunk>,
    Registered<EncodeChunk>, Registered<DecodeChunk>, Registered<WeighSegment>, Registered<CutRow>,
    Registered<KeepSegment>, Registered<PickWinner>, Registered<BallQuery>, Registered<HashRow>,
    Registered<FindRow>, Registered<CountChunk>, Registered<PlaceChunk>, Registered<TallyExpert>,
    Registered<FindWinner>, Registered<ReadPoint>, Registered<SpreadPlane>, Registered<SlopeSample>,
    Registered<RankBox>, Registered<FindRivals>, Registered<KeepBoxes>, Registered<FrameBox>,
    Registered<FindKey>, Registered<ClaimKey>, Registered<MarkFirst>, Registered<PlaceKey>>;

}  // namespace eaves::tasks
