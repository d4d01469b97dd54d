#pragma once

#include <algorithm>
#include <cstdint>
#include <tuple>
#include <vector>

namespace feedrail::internal {

/// No count in a true cursor comes near it, and sums of a few such do not overflow.
constexpr int64_t kFarthest = int64_t{1} << 60;

constexpr bool IsCount(int64_t value) { return 0 <= value && value <= kFarthest; }

/// Shares rows out among ranks, so that over any number of calls the ranks' totals differ by one at
/// most. Each call gives a rank one contiguous range.
struct ShardAssigner {
  struct Share {
    int64_t begin = 0;
    int64_t end = 0;

    int64_t size() const { return end - begin; }
  };

  int64_t rank = 0;
  int64_t world = 1;
  int64_t turn = 0;    ///< The rank that gets the next odd row.
  int64_t wanted = 1;  ///< How many ranks' shares are asked for, from `rank` on.

  auto fields() { return std::tie(rank, world, turn); }

  static ShardAssigner ForAll(int64_t world) { return {.world = world, .wanted = world}; }

  bool is_valid() const {
    return 0 <= std::min(rank, turn) && std::max(rank, turn) < world && world <= kFarthest;
  }

  /// For the `index`th of the wanted ranks alone.
  ShardAssigner For(int64_t index) const { return {rank + index, world, turn}; }

  /// The part of [0, rows) that the next call would give to `rank`.
  Share Peek(int64_t rows) const {
    const int64_t odd = rows % world;
    const auto start = [&](int64_t of) {
      return of * (rows / world) + std::clamp<int64_t>(of - turn, 0, odd) +
             std::clamp<int64_t>(turn + odd - world, 0, of);
    };
    return {start(rank), start(rank + 1)};
  }

  /// Each wanted rank's part of [0, rows).
  std::vector<Share> Assign(int64_t rows) {
    std::vector<Share> shares(wanted);
    for (int64_t i = 0; i < wanted; ++i) shares[i] = For(i).Peek(rows);
    turn = (turn + rows % world) % world;
    return shares;
  }
};

}  // namespace feedrail::internal
