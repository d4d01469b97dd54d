#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "feedrail/stats/report.h"

namespace feedrail::internal {

/// Consecutive rows of a mix.
struct MixDrawn {
  struct Row {
    uint32_t dataset = 0;
    uint32_t tokens = 0;
  };

  int op = 0;
  std::span<const std::string> names;
  std::span<const Row> rows;
  bool has_tokens = false;
  /// Each row becomes one row of the loop, and counts once the loop has it. True of one mix at
  /// most.
  bool reaches_loop = false;
  int64_t stream = 0;  ///< Streams take turns in the order of these numbers.
  int64_t turn = 0;    ///< The rows that the stream has given before.
};

/// Adds up the rows of a run's mixes by their datasets. Not thread-safe.
class MixLedger {
 public:
  void Add(const MixDrawn& drawn);

  /// The loop has had so many rows in all.
  void CatchUp(int64_t delivered);

  /// In plan order.
  std::vector<MixReport> reports() const;

 private:
  /// The rows of one stream that are on their way to the loop.
  struct Underway {
    int64_t turn = 0;  ///< Of the first.
    std::deque<MixDrawn::Row> rows;

    int64_t Before(int64_t end) const;
  };

  void Deliver(Underway& stream, int64_t rows);

  std::map<int, MixReport> mixes_;
  MixReport* followed_ = nullptr;  ///< The one that reaches the loop.
  std::map<int64_t, Underway> streams_;
  int64_t underway_ = 0;
  int64_t delivered_ = 0;
};

}  // namespace feedrail::internal
