#pragma once

#include <arrow/record_batch.h>
#include <arrow/result.h>

#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "feedrail/api/stats.h"

namespace feedrail {

struct ResumeOptions {
  /// The weights of a Mix may differ from the state's. Each dataset goes on where it was.
  bool allow_weights = false;
};

/// A dataset's batches, epoch after epoch. Each pass over them that starts is the next epoch:
///
///     for (const auto& next : loader) {
///       ARROW_ASSIGN_OR_RAISE(const auto batch, next);
///     }
///
/// A batch may outlive its loader. One thread at a time may call a loader. A pass's threads do not
/// survive a fork, so a child must neither use nor destroy a loader that is in mid-pass.
class Loader {
 public:
  class Iterator;

  Loader(Loader&& other) noexcept;
  Loader& operator=(Loader&& other) noexcept;
  ~Loader();  ///< Calls Close.

  /// Waits for the next batch, starting a pass if none is in progress. Returns null once, at the
  /// end of each pass. A failure is repeated until a method below ends the pass.
  arrow::Result<std::shared_ptr<arrow::RecordBatch>> Next();

  /// Ends the pass in progress and starts another. A failure is the range's last item.
  Iterator begin();
  std::default_sentinel_t end() const { return {}; }

  /// Ends the pass in progress, and makes the next one that epoch. A loaded state stays in force
  /// if it is of that epoch.
  arrow::Status SetEpoch(int64_t epoch);

  /// Ends the pass in progress, and starts the next one at that batch of its epoch.
  arrow::Status Seek(int64_t batches);

  /// Where the loop stands, however far prefetching has run: the JSON of Python's `state_dict()`.
  arrow::Result<std::string> SaveState();

  /// Ends the pass in progress, and has the next one go on from a state. Fails for a state of
  /// another plan or other files, a damaged one, or one from a newer version.
  arrow::Status LoadState(const std::string& state, const ResumeOptions& options = {});

  /// The same from the states of all ranks, which unequal shards need at another world size.
  arrow::Status LoadStates(const std::vector<std::string>& states,
                           const ResumeOptions& options = {});

  /// Ends the pass in progress, waits for the calls of functions that are under way, and frees
  /// what was fetched ahead. Another pass may still be started.
  void Close();

  /// The batches in an epoch. Nothing if there is no end, or only running could tell.
  arrow::Result<std::optional<int64_t>> Length();

  /// Of the pass that was started last. Fails before the first.
  arrow::Result<Stats> stats() const;

 private:
  friend class Dataset;
  class Impl;
  explicit Loader(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

class Loader::Iterator {
 public:
  using value_type = arrow::Result<std::shared_ptr<arrow::RecordBatch>>;
  using difference_type = std::ptrdiff_t;

  const value_type& operator*() const { return item_; }
  Iterator& operator++();
  void operator++(int) { ++*this; }
  bool operator==(std::default_sentinel_t /*end*/) const { return item_.ok() && !*item_; }

 private:
  friend class Loader;
  explicit Iterator(Loader& loader) : loader_(&loader), item_(loader.Next()) {}

  Loader* loader_;
  value_type item_;
};

}  // namespace feedrail
