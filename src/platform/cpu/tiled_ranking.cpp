// The attention jobs that choose keys, or join results.
#include "platform/attention/merge.h"
#include "platform/attention/ranking.h"
#include "platform/cpu/tile_team.h"

namespace eaves::cpu {
namespace {

const RegisterTiled<tiles::attention::IndexerKernel> indexer;
const RegisterTiled<tiles::attention::BlockRankKernel> block_rank;
const RegisterTiled<tiles::attention::MergeKernel> merge;

}  // namespace
}  // namespace eaves::cpu
