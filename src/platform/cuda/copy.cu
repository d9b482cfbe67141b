// The copy kernel. Each piece is a box, and one launch moves many. A box whose source runs along
// another axis than its target is turned in tiles, in shared memory. In any other, each thread puts
// together aligned vectors of the target, which the L1 cache lets it do from any source.
#include <bit>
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
constexpr std::uint64_t kMostInSlab = 1024;  // Blocks: 8 MiB.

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

// How the source of a vector lies.
enum class Source : std::uint8_t {
  aligned,
  even,     // Its elements are evenly spaced.
  carried,  // They run on from the end of axis 0 to the next position of axis 1.
  turned,   // Axis 1 is its fastest.
};

// Unless the source is turned, a line is axes 0 and 1, which are evenly spaced in the target.
struct Box {
  Address to;
  Address from;
  Divider across;  // Vectors in a line, or tiles along axis 0.
  Divider down;    // Tiles along axis 1.
  std::int64_t tasks;
  std::uint32_t blocks;
  std::uint32_t end_block;  // In a slab.
  int rank;
  Source source;
  Axis axes[kMaxAxes];

  // Moves to one position of the axes from 2 on.
  template <class Index>
  EAVES_DEVICE void seek(Index position, Address& target, Address& start) const {
    target = to;
    start = from;
    EAVES_ROLLED
    for (int a = 2; a < rank; ++a) {
      const Index index = axes[a].size.take(position);
      target = moved(target, index, axes[a].to);
      start = moved(start, index, axes[a].from);
    }
  }
};

// Boxes that share sectors of the target, as a padded image and its borders do, have to write them
// while they are in the L2 cache. So the blocks go in slabs, each with a like share of every box.
template <int Capacity>
struct Boxes {
  int count;
  int slab_bits;
  Divider slab;  // Its blocks.
  Box entries[Capacity];
};

template <class Index>
EAVES_DEVICE int within(Index count, int most) {
  return count < 0 ? 0 : (count < most ? static_cast<int>(count) : most);
}

// One vector of the target, or the part of one that a line has.
struct Vector {
  Address to;
  Address from;
  int count;
  int left;  // Of its elements, before axis 0 ends.
};

template <class T, class Index>
EAVES_DEVICE Vector find_vector(const Box& box, Index task) {
  const Axis& inner = box.axes[0];
  const auto width = static_cast<Index>(inner.size.value());
  const Index length = width * static_cast<Index>(box.axes[1].size.value());
  const bool exists = task < static_cast<Index>(box.tasks);
  const Index number = box.across.take(task);
  Vector vector = {};
  box.seek(task, vector.to, vector.from);
  const int skew =
      inner.to == sizeof(T) ? static_cast<int>(vector.to & 15) / static_cast<int>(sizeof(T)) : 0;
  Index first = number == 0 ? 0 : number * kItems<T> - skew;
  vector.count = exists ? within(length - first, number == 0 ? kItems<T> - skew : kItems<T>) : 0;
  vector.to = moved(vector.to, first, inner.to);
  const Index column = inner.size.take(first);
  vector.from = moved(moved(vector.from, column, inner.from), first, box.axes[1].from);
  vector.left = within(width - column, kItems<T>);
  return vector;
}

// Nothing is packed until all loads are in flight.
template <class T, class Index, bool Carries>
EAVES_DEVICE void load_elements(const Box& box, const Vector (&vectors)[kInFlight],
                                Items (&items)[kInFlight]) {
  const auto width = static_cast<Index>(box.axes[0].size.value());
  const auto step = static_cast<Index>(box.axes[0].from);
  const auto carry = static_cast<Index>(box.axes[1].from - (width - 1) * box.axes[0].from);
  T elements[kInFlight][kItems<T>];
  EAVES_UNROLL
  for (int u = 0; u < kInFlight; ++u) {
    Index offset = 0;
    int left = vectors[u].left;
    EAVES_UNROLL
    for (int i = 0; i < kItems<T>; ++i) {
      const Address from = Carries ? vectors[u].from + offset : moved(vectors[u].from, step, i);
      elements[u][i] = i < vectors[u].count ? memory_at<const T>(from) : T{0};
      offset += --left == 0 ? carry : step;
      if (left == 0) left = within(width, kItems<T>);
    }
  }
  EAVES_UNROLL
  for (int u = 0; u < kInFlight; ++u) {
    items[u] = {};
    EAVES_UNROLL
    for (int i = 0; i < kItems<T>; ++i) items[u].put(i, elements[u][i]);
  }
}

template <class T, class Index>
EAVES_DEVICE void move_vectors(const Box& box, Index block) {
  Vector vectors[kInFlight];
  Items items[kInFlight];
  EAVES_UNROLL
  for (int u = 0; u < kInFlight; ++u)
    vectors[u] = find_vector<T, Index>(box, (block * kInFlight + u) * kThreads + threadIdx.x);
  if (box.source == Source::aligned) {
    EAVES_UNROLL
    for (int u = 0; u < kInFlight; ++u)
      items[u] = load_items<T>(vectors[u].from, sizeof(T), vectors[u].count);
  } else if (box.source == Source::even) {
    load_elements<T, Index, false>(box, vectors, items);
  } else {
    load_elements<T, Index, true>(box, vectors, items);
  }
  EAVES_UNROLL
  for (int u = 0; u < kInFlight; ++u)
    store_items<T>(vectors[u].to, box.axes[0].to, vectors[u].count, items[u]);
}

template <class T, class Index>
EAVES_DEVICE void turn_tile(const Box& box, Index block) {
  constexpr int kSide = kTileSide<T>;
  constexpr int kPerRow = kSide / kItems<T>;
  constexpr int kRounds = kSide * kPerRow / kThreads;
  const Axis& x = box.axes[0];
  const Axis& y = box.axes[1];
  const Index x0 = box.across.take(block) * kSide;
  const Index y0 = box.down.take(block) * kSide;
  const int columns = within(static_cast<Index>(x.size.value()) - x0, kSide);
  const int rows = within(static_cast<Index>(y.size.value()) - y0, kSide);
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
    items[round] = load_items<T>(moved(moved(source, x0 + line, x.from), y0 + first, y.from),
                                 y.from, line < columns ? within(rows - first, kItems<T>) : 0);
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
    store_items<T>(moved(moved(target, y0 + line, y.to), x0 + first, x.to), x.to,
                   line < rows ? within(columns - first, kItems<T>) : 0, turned);
  }
}

template <class T, class Index, int Capacity>
EAVES_KERNEL(kThreads)
copy_kernel(const __grid_constant__ Boxes<Capacity> boxes) {
  Listed mine = {0, blockIdx.x};
  if constexpr (Capacity > 1) {
    auto slab = static_cast<int>(blockIdx.x);
    mine = find_block(boxes.entries, boxes.count, boxes.slab.take(slab));
    const std::int64_t blocks = boxes.entries[mine.entry].blocks;
    mine.block += slab * blocks >> boxes.slab_bits;
    if (mine.block >= (slab + 1) * blocks >> boxes.slab_bits) return;
  }
  const Box& box = boxes.entries[mine.entry];
  const auto block = static_cast<Index>(mine.block);
  box.source == Source::turned ? turn_tile<T>(box, block) : move_vectors<T>(box, block);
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
  const bool tiled = fastest != axes.begin() && inner.from != 0 &&
                     std::min(inner.size.value(), fastest->size.value()) >= kShortestTileSide;
  // A short axis takes the next into its line, to fill the vectors.
  const bool joins = axes.size() > 1 && axes[1].to == inner.to * inner.size.value() &&
                     inner.size.value() % kItems<T> != 0;
  if (tiled) {
    std::rotate(axes.begin() + 1, fastest, fastest + 1);
  } else if (!joins) {
    axes.insert(axes.begin() + 1, {Divider(1), 0, 0});
  }
  box.rank = static_cast<int>(axes.size());
  std::ranges::copy(axes, box.axes);
  std::int64_t lines = 1;
  std::int64_t skews = box.to;
  std::int64_t shifts = box.to - box.from;
  for (int a = 2; a < box.rank; ++a) {
    lines *= axes[a].size.value();
    skews |= axes[a].to;
    shifts |= axes[a].to - axes[a].from;
  }
  const bool aligned = inner.to == sizeof(T) && inner.from == sizeof(T) && shifts % 16 == 0;
  box.source = aligned ? Source::aligned : Source::even;
  if (tiled || joins) box.source = tiled ? Source::turned : Source::carried;
  if (tiled) {
    box.across = Divider(ceil_div(inner.size.value(), kTileSide<T>));
    box.down = Divider(ceil_div(axes[1].size.value(), kTileSide<T>));
    box.tasks = lines * box.across.value() * box.down.value();
  } else {
    const std::int64_t spare = inner.to == sizeof(T) && skews % 16 != 0 ? kItems<T> - 1 : 0;
    box.across = Divider(ceil_div(inner.size.value() * axes[1].size.value() + spare, kItems<T>));
    box.tasks = lines * box.across.value();
  }
  box.blocks = checked_blocks(tiled ? box.tasks : ceil_div(box.tasks, kThreads * kInFlight));
  return box;
}

// Whether 32 bits hold its counts and strides, and the offsets within a vector.
bool is_short(const Box& box) {
  const Axis* axes = box.axes;
  const auto fits = [](const Axis& a) { return fits_int(a.to) && fits_int(a.from); };
  const std::int64_t line = axes[0].size.value() * axes[1].size.value();
  const std::int64_t carry = std::abs(axes[1].from) + std::abs(axes[0].size.value() * axes[0].from);
  return fits_int(2 * box.tasks) && fits_int(2 * line) &&
         std::all_of(axes, axes + box.rank, fits) &&
         (box.source != Source::carried || fits_int(16 * carry));
}

template <class T, int Capacity>
void launch_boxes(const Plan& plan, Boxes<Capacity>& boxes) {
  const std::span entries(boxes.entries, boxes.count);
  std::uint64_t blocks = 0;
  for (const Box& box : entries) blocks += box.blocks;
  boxes.slab_bits = boxes.count > 1 ? static_cast<int>(std::bit_width(blocks / kMostInSlab)) : 0;
  Grid grid = {0, kThreads};
  for (Box& box : entries) {
    grid.blocks += ceil_div(box.blocks, std::int64_t{1} << boxes.slab_bits);
    box.end_block = checked_blocks(grid.blocks);
    if (box.source == Source::turned) grid.shared_bytes = kTileSide<T> * kTilePitch<T> * sizeof(T);
  }
  boxes.slab = Divider(grid.blocks);
  grid.blocks <<= boxes.slab_bits;
  launch(plan,
         std::ranges::all_of(entries, is_short) ? copy_kernel<T, int, Capacity>
                                                : copy_kernel<T, std::int64_t, Capacity>,
         grid, boxes);
}

// There is one plan for all pieces, or one for each.
template <class T, int Capacity>
void copy_pieces(std::span<const Plan> plans, std::span<const CopyKernel::Piece> pieces) {
  const auto boxes = std::make_unique<Boxes<Capacity>>();
  for (std::size_t k = 0; k < pieces.size(); ++k) {
    boxes->entries[boxes->count++] = box_of<T>(plans[k % plans.size()], pieces[k]);
    if (boxes->count < Capacity && k + 1 < pieces.size()) continue;
    launch_boxes<T>(plans[0], *boxes);
    boxes->count = 0;
  }
}

void copy_list(const Plan& plan, const CopyListKernel& job) {
  math::visit_size(size_of(plan.out[0].dtype), [&]<class T>(T) {
    // Large arguments make a launch slower.
    constexpr int kFew = 9;  // An image and its borders.
    constexpr int kMany = kMostArgumentBytes / sizeof(Box);
    if (job.pieces.size() == 1) return copy_pieces<T, 1>(job.plans, job.pieces);
    job.pieces.size() <= kFew ? copy_pieces<T, kFew>(job.plans, job.pieces)
                              : copy_pieces<T, kMany>(job.plans, job.pieces);
  });
}

void copy(const Plan& plan, const CopyKernel& job) { copy_list(plan, {{&plan, 1}, job.pieces}); }

const Register<CopyKernel, copy> registered;
const Register<CopyListKernel, copy_list> registered_list;

}  // namespace
}  // namespace eaves::cuda
