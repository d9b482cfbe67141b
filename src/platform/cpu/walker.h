// Walks a plan's space in flat order and feeds a map loop, piece by piece. Over a piece an operand
// is used where it lies if it is contiguous and the loop takes its dtype, passed as one value if
// it is constant, and otherwise staged through a tile.
#pragma once

#include "platform/cpu/cursor.h"
#include "platform/cpu/map.h"

namespace eaves::cpu {

/// Contiguous values for a fold.
struct Values {
  const char* data;
  bool is_bfloat16;  ///< Otherwise of the compute type.
};

class Walker {
 public:
  static constexpr std::int64_t kTileBytes = 4096;

  /// Without `loops` there is nothing to compute, and take() gives input 0.
  Walker(const Plan& plan, const MapLoops* loops, const void* functor);
  ~Walker();
  Walker(const Walker&) = delete;
  Walker& operator=(const Walker&) = delete;

  /// Whether walk() must be given whole rows. It may then end each with a step that overlaps.
  static bool wants_whole_rows(const Plan& plan);

  void seek(std::int64_t flat) { cursor_.seek(flat); }

  /// Computes and stores the next `count` elements. For plans with no summed output.
  void walk(std::int64_t count);

  /// The most that take() takes.
  std::int64_t capacity() const { return capacity_; }

  /// Computes the next `count` elements, and gives the values of each summed output, in order.
  void take(std::int64_t count, Values* values);

 private:
  struct Port {
    const Operand* operand;
    Access in_place;      // How the loop can use it where it lies, if at all.
    Access in_tile;       // How it uses its tile.
    int dense_axes;       // It is contiguous over this many inner axes,
    int constant_axes;    // or constant over this many.
    const char* pattern;  // The row that its tile holds repeats of, if any.
    char* tile;
    alignas(8) char value[8];
    const char* value_source;
  };

  Port make_port(const Operand& operand, Access in_tile, bool is_input, char* tile) const;
  DType dtype_of(Access access) const;
  std::int64_t left_in(int axes) const;
  bool is_summed(int k) const { return has(plan_.summed, k); }

  const char* uniform(Port& port, const char* source) const;
  const char* repeated(Port& port, std::int64_t count) const;
  const char* gathered(Port& port, std::int64_t count) const;
  void run(std::int64_t count);
  void run_rows(std::int64_t rows);
  void run_steps(std::int64_t count, std::int64_t sum_offset);

  const Plan& plan_;
  const void* functor_;
  MapLoop loop_ = nullptr;
  std::int64_t step_ = 1;
  std::int64_t tile_;  // In elements.
  std::int64_t capacity_;
  bool streams_;
  bool always_stages_ = false;
  bool by_rows_ = false;
  Cursor cursor_;
  Port in_[kMaxInputs];
  Port out_[kMaxOutputs];
  // Input tiles are twice as long, so that a repeated row can start at any of its elements.
  alignas(64) char in_tiles_[kMaxInputs][2 * kTileBytes + kTileSlack];
  alignas(64) char out_tiles_[kMaxOutputs][kTileBytes + kTileSlack];
};

}  // namespace eaves::cpu
