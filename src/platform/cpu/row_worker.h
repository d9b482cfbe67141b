// Feeds a row loop: stages the operands that it cannot use where they lie.
#pragma once

#include "platform/cpu/row.h"
#include "platform/cpu/row_tiles.h"

namespace eaves::cpu {

/// Where each operand's first row of a batch is. Further rows follow along the plan's axis 1.
struct RowAddresses {
  const char* in[kMaxInputs];
  char* out[kMaxOutputs];
};

class RowWorker {
 public:
  /// `widened` computes in float64 whatever the plan says.
  RowWorker(const Plan& plan, const RowLoops& loops, const void* functor, bool widened);
  ~RowWorker();
  RowWorker(const RowWorker&) = delete;
  RowWorker& operator=(const RowWorker&) = delete;

  /// The most rows that run() takes.
  std::int64_t capacity() const { return capacity_; }

  /// How many rows the loop does at once, and so gives up on at once.
  std::int64_t group() const { return batch_.across ? kLanes : 1; }

  /// Gives how many rows it did.
  std::int64_t run(const RowAddresses& at, std::int64_t rows);

  /// Adds what the summed output `k` has gathered to `totals`, and starts it again.
  void drain(int k, double* totals);

 private:
  /// An activation is `repeated` if a batch has only one row of it, which is staged. `own` is a
  /// parameter that is one number for each row, of which the loop reads one vector.
  enum class Role { absent, rows, repeated, parameter, own, numbers, summed };

  struct Port {
    Role role = Role::absent;
    Scratch tile;                  // None if the operand is used where it lies.
    const char* loaded = nullptr;  // Which row the tile holds, if it is shared.
  };

  void choose_form();
  bool is_usable(const Operand& x) const;
  bool repeats(const Operand& x) const;
  void open(Port& port, const Operand& operand, Role role, RowBatch::Rows& rows);
  Block block_of(const Operand& operand, std::int64_t rows) const;
  Tiles tiles(const RowBatch::Rows& rows) const;
  void load_parameter(Port& port, const Operand& operand, const char* source);
  void stage_in(int i, const char* source, std::int64_t rows);
  void stage_out(int k, char* target, std::int64_t rows);
  int outputs_in_the_way() const;

  const Plan& plan_;
  const RowLoops& loops_;
  const void* functor_;
  RowLoop loop_;
  DType compute_;
  DType stored_;  // Of the rows that the loop reads and writes.
  std::int64_t length_;
  std::int64_t capacity_;
  bool streams_;
  RowBatch batch_;
  Port in_[kMaxInputs];
  Port out_[kMaxOutputs];
  Scratch kept_;
  Scratch spare_;
};

}  // namespace eaves::cpu
