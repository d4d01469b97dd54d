#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "feedrail/exec/scan/sequence_range.h"
#include "feedrail/exec/scan/split_feed.h"

namespace feedrail::internal {

/// Which of `count` pieces stands at each position of an epoch. Every piece has the same chance at
/// every position, and any stretch of positions is spread evenly over all of them. Stored loader
/// states depend on it.
class PieceOrder {
 public:
  /// Without a key they keep their order.
  PieceOrder(int64_t count, std::optional<uint64_t> key);

  int64_t operator[](int64_t position) const;

 private:
  int64_t count_;
  int64_t first_ = 0;
  int64_t stride_ = 1;
  std::vector<int64_t> table_;  ///< For a few pieces, which have too few strides to choose from.
};

/// A source's pieces, which are the splits that are not pruned, with their sizes. Thread-safe.
class Pieces {
 public:
  Pieces(SourceStep step, std::optional<uint64_t> key);

  int64_t size() const { return size_; }
  int64_t SplitOf(int64_t piece) const { return live_.empty() ? piece : live_[piece]; }
  PieceOrder OrderOf(const StreamContext& context) const;

  /// Whether counting them reads nothing.
  bool is_free_to_count() const;

  /// Its rows if `exact`, or if that is free. Else an estimate of 1 or more.
  Result<int64_t> Weigh(int64_t piece, bool exact, const StreamContext& context) const;

  /// Counts these pieces on the run's threads, so that Weigh need not.
  Status Count(std::span<const int64_t> pieces, const StreamContext& context) const;

  /// The weight of the pieces before each position of the epoch, and of all.
  using Ruler = std::shared_ptr<const std::vector<int64_t>>;
  Result<Ruler> RulerOf(bool exact, const StreamContext& context) const;

 private:
  struct KeptRuler {
    uint64_t epoch_key = 0;
    bool exact = false;
    Ruler ruler;
  };

  Result<int64_t> RowsOf(int64_t piece, const ReadContext& context) const;
  std::vector<std::atomic<int64_t>>& counts() const;
  Status CountAll(const StreamContext& context) const;

  SourceStep step_;
  std::optional<uint64_t> key_;
  int64_t size_;
  std::vector<int64_t> live_;  ///< Empty if all splits are.

  mutable std::once_flag sized_;
  mutable std::vector<std::atomic<int64_t>> counts_;  ///< One more than the rows; 0 if unknown.
  mutable std::mutex ruling_;
  mutable std::list<KeptRuler> rulers_;  ///< The latest first: a resume asks once for each rank.
  mutable std::mutex ordering_;
  mutable std::optional<std::pair<uint64_t, PieceOrder>> order_;
};

}  // namespace feedrail::internal
