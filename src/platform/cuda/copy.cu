// The copy kernel. Each piece is a box, and one launch moves many. A box whose source runs along
// another axis than its target is turned in tiles, in shared memory. In any other, each thread puts
// together aligned vectors of the target, which the L1 cache lets it do from any source.
#include <cstdlib>
#include <vector>

#include "platform/cuda/items.h"
#include "platform/cuda/listed.h"
#include "platform/layout_jobs.h"
#include "platform/register.h"

namespace eaves::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kInFlight = 2;

// Below this, most of a tile would be empty.
constexpr std::int64_t kShortestTileSide = 16;

template <class T>
constexpr int kTileSide = sizeof(T) <= 2 ? 64 : 32;

// One word more than a row keeps a column's elements in different banks.
template <class T>
constexpr int kTilePitch = kTileSide<T> + (sizeof(T) < 4 ? 4 / sizeof(T) : 1);

struct Axis {
  Divider size;
  std::int64_t to;
  std::int64_t from;
};

// A line is axes 0 and 1, which are evenly spaced in the target. With `tiled`, axis 1 is instead
// the source's fastest.
struct Box {
  Address to;
  Address from;
  Divider across;  // Vectors in a line, or tiles along axis 0.
  Divider down;    // Tiles along axis 1.
  std::int64_t tasks;
  std::uint32_t end_block;
  int rank;
  bool tiled;
  Axis axes[kMaxAxes];

  // Moves to one position of the axes from 2 on.
  EAVES_DEVICE void seek(std::int64_t position, Address& target, Address& source) const {
    target = to;
    source = from;
    EAVES_ROLLED
    for (int a = 2; a < rank; ++a) {
      const std::int64_t index = axes[a].size.take(position);
      target += index * axes[a].to;
      source += index * axes[a].from;
    }
  }
};

template <int Capacity>
struct Boxes {
  int count;
  Box entries[Capacity];
};

EAVES_DEVICE int within(std::int64_t count, int most) {
  return count < 0 ? 0 : (count < most ? static_cast<int>(count) : most);
}

// Elements of a line from `first` on.
template <class T>
EAVES_DEVICE Items load_from_line(const Box& box, Address line, std::int64_t first, int count) {
  const Axis& inner = box.axes[0];
  const std::int64_t column = inner.size.take(first);
  Address from = line + column * inner.from + first * box.axes[1].from;
  int left = within(inner.size.value() - column, kItems<T>);
  if (left >= count) return load_items<T>(from, inner.from, count);
  const std::int64_t carry = box.axes[1].from - (inner.size.value() - 1) * inner.from;
  const int width = within(inner.size.value(), kItems<T>);
  Items items = {};
  EAVES_UNROLL
  for (int i = 0; i < kItems<T>; ++i) {
    items.put(i, i < count ? memory_at<const T>(from) : T{0});
    from += --left == 0 ? carry : inner.from;
    if (left == 0) left = width;
  }
  return items;
}

template <class T>
EAVES_DEVICE void move_vectors(const Box& box, std::int64_t block) {
  const std::int64_t step = box.axes[0].to;
  const std::int64_t length = box.axes[0].size.value() * box.axes[1].size.value();
  Items items[kInFlight];
  Address targets[kInFlight];
  int counts[kInFlight];
  EAVES_UNROLL
  for (int u = 0; u < kInFlight; ++u) {
    std::int64_t task = (block * kInFlight + u) * kThreads + threadIdx.x;
    const bool exists = task < box.tasks;
    const std::int64_t vector = box.across.take(task);
    Address source = 0;
    box.seek(task, targets[u], source);
    const int skew =
        step == sizeof(T) ? static_cast<int>(targets[u] & 15) / static_cast<int>(sizeof(T)) : 0;
    const std::int64_t first = vector == 0 ? 0 : vector * kItems<T> - skew;
    counts[u] = exists ? within(length - first, vector == 0 ? kItems<T> - skew : kItems<T>) : 0;
    targets[u] += first * step;
    items[u] = load_from_line<T>(box, source, first, counts[u]);
  }
  EAVES_UNROLL
  for (int u = 0; u < kInFlight; ++u) store_items<T>(targets[u], step, counts[u], items[u]);
}

template <class T>
EAVES_DEVICE void turn_tile(const Box& box, std::int64_t block) {
  constexpr int kSide = kTileSide<T>;
  constexpr int kPerRow = kSide / kItems<T>;
  constexpr int kRounds = kSide * kPerRow / kThreads;
  const Axis& x = box.axes[0];
  const Axis& y = box.axes[1];
  const std::int64_t x0 = box.across.take(block) * kSide;
  const std::int64_t y0 = box.down.take(block) * kSide;
  const int columns = within(x.size.value() - x0, kSide);
  const int rows = within(y.size.value() - y0, kSide);
  Address target = 0;
  Address source = 0;
  box.seek(block, target, source);
  T* const tile = shared<T>();
  const int first = static_cast<int>(threadIdx.x) % kPerRow * kItems<T>;
  const auto line_of = [](int round) {
    return (round * kThreads + static_cast<int>(threadIdx.x)) / kPerRow;
  };

  Items items[kRounds];
  EAVES_UNROLL
  for (int round = 0; round < kRounds; ++round) {
    const int line = line_of(round);
    items[round] = load_items<T>(source + (x0 + line) * x.from + (y0 + first) * y.from, y.from,
                                 line < columns ? within(rows - first, kItems<T>) : 0);
  }
  EAVES_UNROLL
  for (int round = 0; round < kRounds; ++round) {
    EAVES_UNROLL
    for (int i = 0; i < kItems<T>; ++i)
      tile[line_of(round) * kTilePitch<T> + first + i] = items[round].template get<T>(i);
  }
  __syncthreads();
  EAVES_UNROLL
  for (int round = 0; round < kRounds; ++round) {
    const int line = line_of(round);
    Items turned = {};
    EAVES_UNROLL
    for (int i = 0; i < kItems<T>; ++i) turned.put(i, tile[(first + i) * kTilePitch<T> + line]);
    store_items<T>(target + (y0 + line) * y.to + (x0 + first) * x.to, x.to,
                   line < rows ? within(columns - first, kItems<T>) : 0, turned);
  }
}

template <class T, int Capacity>
EAVES_KERNEL(kThreads)
copy_kernel(const __grid_constant__ Boxes<Capacity> boxes) {
  const Listed mine =
      Capacity == 1 ? Listed{0, blockIdx.x} : find_block(boxes.entries, boxes.count);
  const Box& box = boxes.entries[mine.entry];
  box.tiled ? turn_tile<T>(box, mine.block) : move_vectors<T>(box, mine.block);
}

// A piece's axes, without those of size 1, and joined where both sides run on evenly.
std::vector<Axis> axes_of(const Plan& plan, const CopyKernel::Piece& piece) {
  std::vector<Axis> axes;
  for (int a = 0; a < plan.rank; ++a) {
    if (piece.size[a] == 1) continue;
    const Axis next = {Divider(piece.size[a]), plan.out[0].stride[a], piece.stride[a]};
    const std::int64_t last = axes.empty() ? 0 : axes.back().size.value();
    if (last > 0 && next.to == axes.back().to * last && next.from == axes.back().from * last) {
      axes.back().size = Divider(last * piece.size[a]);
    } else {
      axes.push_back(next);
    }
  }
  if (axes.empty()) axes.push_back({Divider(1), 0, 0});
  return axes;
}

template <class T>
Box box_of(const Plan& plan, const CopyKernel::Piece& piece) {
  Box box = {address_of(plan.out[0].data), address_of(piece.data)};
  for (int a = 0; a < plan.rank; ++a) box.to += piece.start[a] * plan.out[0].stride[a];
  std::vector<Axis> axes = axes_of(plan, piece);
  const Axis inner = axes[0];
  const auto pace = [](const Axis& axis) {
    return axis.from == 0 ? INT64_MAX : std::abs(axis.from);
  };
  const auto fastest = std::ranges::min_element(axes, {}, pace);
  box.tiled = fastest != axes.begin() && inner.from != 0 &&
              std::min(inner.size.value(), fastest->size.value()) >= kShortestTileSide;
  // A short axis takes the next into its line, to fill the vectors.
  const bool joins = axes.size() > 1 && axes[1].to == inner.to * inner.size.value() &&
                     inner.size.value() % kItems<T> != 0;
  if (box.tiled) {
    std::rotate(axes.begin() + 1, fastest, fastest + 1);
  } else if (!joins) {
    axes.insert(axes.begin() + 1, {Divider(1), 0, 0});
  }
  box.rank = static_cast<int>(axes.size());
  std::ranges::copy(axes, box.axes);
  std::int64_t lines = 1;
  std::int64_t skews = box.to;
  for (int a = 2; a < box.rank; ++a) lines *= axes[a].size.value(), skews |= axes[a].to;
  if (box.tiled) {
    box.across = Divider(ceil_div(inner.size.value(), kTileSide<T>));
    box.down = Divider(ceil_div(axes[1].size.value(), kTileSide<T>));
    box.tasks = lines * box.across.value() * box.down.value();
  } else {
    const std::int64_t spare = inner.to == sizeof(T) && skews % 16 != 0 ? kItems<T> - 1 : 0;
    box.across = Divider(ceil_div(inner.size.value() * axes[1].size.value() + spare, kItems<T>));
    box.tasks = lines * box.across.value();
  }
  return box;
}

// There is one plan for all pieces, or one for each.
template <class T, int Capacity>
void copy_pieces(std::span<const Plan> plans, std::span<const CopyKernel::Piece> pieces) {
  const auto boxes = std::make_unique<Boxes<Capacity>>();
  Grid grid = {0, kThreads};
  for (std::size_t k = 0; k < pieces.size(); ++k) {
    Box& box = boxes->entries[boxes->count++] = box_of<T>(plans[k % plans.size()], pieces[k]);
    grid.blocks += box.tiled ? box.tasks : ceil_div(box.tasks, kThreads * kInFlight);
    if (box.tiled) grid.shared_bytes = kTileSide<T> * kTilePitch<T> * sizeof(T);
    box.end_block = static_cast<std::uint32_t>(grid.blocks);
    if (boxes->count < Capacity && k + 1 < pieces.size()) continue;
    launch(plans[0], copy_kernel<T, Capacity>, grid, *boxes);
    boxes->count = 0;
    grid = {0, kThreads};
  }
}

void copy_list(const Plan& plan, const CopyListKernel& job) {
  math::visit_size(size_of(plan.out[0].dtype), [&]<class T>(T) {
    // Large arguments make a launch slower.
    constexpr int kMany = kMostArgumentBytes / sizeof(Box);
    if (job.pieces.size() == 1) return copy_pieces<T, 1>(job.plans, job.pieces);
    job.pieces.size() <= 6 ? copy_pieces<T, 6>(job.plans, job.pieces)
                           : copy_pieces<T, kMany>(job.plans, job.pieces);
  });
}

void copy(const Plan& plan, const CopyKernel& job) { copy_list(plan, {{&plan, 1}, job.pieces}); }

const Register<CopyKernel, copy> registered;
const Register<CopyListKernel, copy_list> registered_list;

}  // namespace
}  // namespace eaves::cuda
