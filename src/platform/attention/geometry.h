// What an attention job reads, and which keys each query sees. Arrays have the axes channel, token
// and head, and then the batch's. The query heads that share a key head are taken together, as
// rows: token by token, and within a token head by head.
#pragma once

#include "platform/tiles/tile.h"

namespace eaves::tiles::attention {

/// The arrays that have derivatives. The rotary parts are further channels of queries and keys.
enum Slot { kQ, kK, kV, kBias, kQRope, kKRope, kSinks, kSlots };

inline constexpr int64_t kUnbounded = int64_t{1} << 61;

/// With a table, the keys' fourth axis is the page and not the batch.
struct Pages {
  const int64_t* table = nullptr;
  int64_t width = 0;
  int64_t size = 0;
};

/// A query at position p sees the keys from `p - left` to `p + right`, and those of the prefix.
struct Sight {
  bool from_end = false;  ///< The last query stands at the last key, not the first at the first.
  int64_t left = kUnbounded;
  int64_t right = kUnbounded;
  const int64_t* prefix = nullptr;
  // Compressed keys: key i stands for `extent` tokens from `i * stride` on, of `reach` in all.
  int64_t stride = 1;
  int64_t extent = 1;
  const int64_t* reach = nullptr;
};

/// Each unit of queries lists its blocks of keys. The axes are the list, the unit and the key head.
struct Lists {
  Array indices;
  int64_t length = 0;
  int64_t block = 1;
};

/// One block of rows. The keys that it may see have `slots`, which are numbered from 0.
struct Place {
  int64_t sequence;
  int64_t head;
  Range rows;
  Range queries;
  Range keys;
  int64_t shift;   ///< A query's position, less its number.
  int64_t prefix;  ///< The slots that are their own positions.
  int64_t gap;     ///< What later slots lack of theirs.
  Range slots;
};

/// One key head's part of an array.
struct Plane {
  char* data;
  int64_t token_step;
  int64_t outer_step;  ///< From one query head, or page, to the next.
};

struct Geometry {
  Work work;
  Array in[kSlots];
  Array mask;
  Array scales[3];  ///< Of q, k and v. Each stands for an equal run of channels.
  int64_t scale_runs[3] = {};
  Batch batch;
  int64_t key_heads = 1;
  int64_t group = 1;
  int64_t channels = 0;
  int64_t rope = 0;
  int64_t values = 0;
  double scale = 1;
  Sequences queries;
  Sequences keys;
  Pages pages;
  Sight sight;
  Lists lists;

  int64_t block_rows = 0;
  int64_t unit = 0;  ///< If not zero, blocks start afresh after this many tokens.
  int64_t span = 0;  ///< The keys that are taken at once.
  int64_t splits = 1;

  EAVES_FN int64_t depth() const { return channels + rope; }

  /// The number of a sequence's first block, and with the count of sequences, of all.
  EAVES_FN int64_t first_block(int64_t sequence) const {
    const int64_t each = unit == 0 ? 1 : ceil_div(unit * group, block_rows);
    if (queries.offsets == nullptr) {
      return sequence * each *
             (unit == 0 ? ceil_div(queries.size * group, block_rows)
                        : ceil_div(queries.size, unit));
    }
    const int64_t start = sequence == batch.count() ? queries.size : queries.offsets[sequence];
    return ((unit == 0 ? start * group / block_rows : start / unit) + sequence) * each;
  }

  EAVES_FN int64_t blocks() const { return first_block(batch.count()); }

  /// The first key past those that `token` sees, the prefix aside.
  EAVES_FN int64_t end_for(const Place& place, int64_t token) const {
    const int64_t reached = token + place.shift + sight.right + 1 - sight.extent;
    return reached < 0 ? 0 : lesser(reached / sight.stride + 1, place.keys.count);
  }

  EAVES_FN int64_t begin_for(const Place& place, int64_t token) const {
    return greater(token + place.shift - sight.left, 0);
  }

  /// Block `local` of a sequence. It may have no rows.
  EAVES_FN Place place_in(int64_t sequence, int64_t head, int64_t local) const {
    Place p = {sequence, head, {}, queries.of(sequence), keys.of(sequence), 0, 0, 0, {}};
    p.rows = {0, p.queries.count * group};
    if (unit != 0) {
      const int64_t each = ceil_div(unit * group, block_rows);
      p.rows = p.rows.piece(local / each, unit * group);
      local %= each;
    }
    p.rows = p.rows.piece(local, block_rows);
    if (sight.reach != nullptr) {
      p.shift = sight.reach[sequence] - p.queries.count;
    } else if (sight.from_end) {
      p.shift = p.keys.count - p.queries.count;
    }
    if (sight.prefix != nullptr) p.prefix = lesser(sight.prefix[sequence], p.keys.count);
    const int64_t begin = greater(begin_for(p, p.rows.first / group), p.prefix);
    p.gap = begin - p.prefix;
    p.slots.count = lists.indices ? lists.length * lists.block
                                  : p.prefix + greater(end_for(p, last_token(p)) - begin, 0);
    return p;
  }

  /// A task of a job that has one for each block, key head and split. Late blocks come first, since
  /// under a causal mask they take longest.
  EAVES_FN Place place_of(int64_t task) const {
    const int64_t count = blocks();
    const int64_t number = count - 1 - task / splits % count;
    const int64_t sequence =
        last_from(batch.count(), number, [&](int64_t s) { return first_block(s); });
    Place p = place_in(sequence, task / splits / count, number - first_block(sequence));
    if (splits > 1)
      p.slots = p.slots.piece(task % splits, round_up(ceil_div(p.slots.count, splits), 16));
    return p;
  }

  EAVES_FN int64_t last_token(const Place& place) const { return (place.rows.end() - 1) / group; }

  /// The slots from `first` on that are taken at once. Without lists, their keys are neighbours.
  EAVES_FN Range span_from(const Place& place, int64_t first, int64_t most) const {
    const bool stops = first < place.prefix && place.gap > 0;
    return {first,
            lesser(most, lesser(stops ? place.prefix : kUnbounded, place.slots.end()) - first)};
  }

  /// The key in a slot, or -1 if no row sees it.
  EAVES_FN int64_t position(const Place& place, int64_t slot) const {
    if (!lists.indices) return slot < place.prefix ? slot : slot + place.gap;
    const Array& x = lists.indices;
    const char* list = x.line((place.queries.first + place.rows.first / group) / unit, place.head) +
                       x.offset(batch, 3, place.sequence);
    const auto block = value_at<int64_t>(list, x.format(), slot / lists.block);
    const int64_t found = block * lists.block + slot % lists.block;
    return block >= 0 && found < end_for(place, last_token(place)) ? found : -1;
  }

  EAVES_FN Plane query_plane(const Array& x, const Place& place) const {
    return {x.line(place.queries.first, place.head * group) + x.offset(batch, 3, place.sequence),
            x.stride[1], x.stride[2]};
  }

  EAVES_FN Plane key_plane(const Array& x, const Place& place) const {
    const int64_t offset = pages.table == nullptr ? x.offset(batch, 3, place.sequence) : 0;
    return {x.line(place.keys.first, place.head) + offset, x.stride[1], x.stride[3]};
  }

  EAVES_FN char* query_line(const Plane& x, int64_t row) const {
    if (group == 1) return x.data + row * x.token_step;
    return x.data + row / group * x.token_step + row % group * x.outer_step;
  }

  EAVES_FN char* key_line(const Plane& x, const Place& place, int64_t key) const {
    if (key < 0) return nullptr;
    if (pages.table == nullptr) return x.data + key * x.token_step;
    const int64_t page = pages.table[place.sequence * pages.width + key / pages.size];
    return x.data + page * x.outer_step + key % pages.size * x.token_step;
  }
};

template <class V>
EAVES_FN V weight_of(V score, V top) {
  return falling_exp(score - select(top == -math::kInfinity, V(0), top));
}

template <class V>
EAVES_FN V share_of(V total) {
  return select(total == 0, V(0), 1 / total);
}

}  // namespace eaves::tiles::attention
