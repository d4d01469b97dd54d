#include "feedrail/exec/runtime/rounds.h"

#include <algorithm>
#include <utility>

#include "feedrail/core/bisect.h"
#include "feedrail/core/random.h"
#include "feedrail/exec/runtime/shard_assigner.h"

namespace feedrail::internal {

Rounds::Rounds(std::vector<int64_t> sizes, int64_t turn_rows)
    : sizes_(std::move(sizes)), turn_rows_(std::clamp<int64_t>(turn_rows, 1, kFarthest)) {
  for (const int64_t size : sizes_) rounds_ = std::max(rounds_, (size - 1) / turn_rows_ + 1);
}

int64_t Rounds::Edge(int64_t index, int64_t round) const {
  const __int128_t size = sizes_[index];
  if (round >= rounds_) {
    const __int128_t rows = size + __int128_t{round - rounds_} * turn_rows_;
    return static_cast<int64_t>(std::min<__int128_t>(rows, kFarthest));
  }
  // So that sequences with fewer rows than there are rounds do not all give theirs last.
  const uint64_t phase = Hash(sizes_[index], index) % static_cast<uint64_t>(rounds_);
  return static_cast<int64_t>((size * round + phase) / rounds_);
}

Rounds::Turn Rounds::Locate(const std::vector<int64_t>& counts, int64_t row) const {
  const int64_t sequences = std::ssize(sizes_);
  const auto given = [&](int64_t index, int64_t round) {
    return std::min(counts[index], Edge(index, round));
  };
  Turn turn;
  turn.round = FirstWhere(0, rounds_ + row / turn_rows_, [&](int64_t round) {
    int64_t rows = 0;
    for (int64_t i = 0; i < sequences && rows <= row; ++i) rows += given(i, round + 1);
    return rows > row;
  });
  turn.offset = row;
  for (int64_t i = 0; i < sequences; ++i) {
    turn.offset -= turn.given.emplace_back(given(i, turn.round));
  }
  for (;; ++turn.index) {
    turn.rows = given(turn.index, turn.round + 1) - turn.given[turn.index];
    if (turn.offset < turn.rows || turn.index + 1 == sequences) return turn;
    turn.offset -= turn.rows;
    turn.given[turn.index] += turn.rows;
  }
}

}  // namespace feedrail::internal
