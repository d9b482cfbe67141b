// The attention jobs that choose keys, or join results.
#include "platform/attention/merge.h"
#include "platform/attention/ranking.h"
#include "platform/cuda/tile_team.h"

namespace eaves::cuda {
namespace {

const RegisterTiled<tiles::attention::IndexerKernel> indexer;
const RegisterTiled<tiles::attention::BlockRankKernel> block_rank;
const RegisterTiled<tiles::attention::MergeKernel> merge;

}  // namespace
}  // namespace eaves::cuda
