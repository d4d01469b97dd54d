#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "feedrail/loader/checkpoint.h"
#include "feedrail/loader/pass.h"

namespace feedrail::internal {

struct LoaderOptions {
  std::optional<int64_t> batch_size;  ///< Not set for whole blocks.
  bool drop_last = false;
  std::optional<int> prefetch_batches;
  bool preserve_order = true;
  bool read_ahead = true;  ///< False where only the first few rows are wanted.
  int64_t epoch = 0;
  bool ranks_agree = true;  ///< False where equal shards need not come in equally many batches.
};

/// Starts a pass for each epoch, and keeps the account of where the loop stands. A method that
/// takes a cancellation may open the plan's files. Thread-safe.
class Loader {
 public:
  static Result<std::shared_ptr<Loader>> Make(Plan plan, const LoaderOptions& options);
  Loader(Plan plan, const LoaderOptions& options);

  struct Started {
    std::shared_ptr<Pass> pass;
    /// The state that it resumes may have been saved after the epoch's last batch. If the pass
    /// turns out to have no batch, the loop should get the next epoch in its place.
    bool may_be_spent = false;
  };

  /// Begins the next epoch, or goes on from a loaded state.
  Result<Started> Start(Rank rank, Hooks hooks, const std::shared_ptr<Cancellation>& cancellation);

  /// A loaded state stays in force if it is of that epoch.
  Status SetEpoch(int64_t epoch);

  /// Has the next pass begin at that batch of its epoch, in place of a loaded state.
  Status Seek(int64_t batches);

  /// The batches in an epoch; nothing if only running can tell, or there is no end.
  Result<std::optional<int64_t>> Length(Rank rank,
                                        const std::shared_ptr<Cancellation>& cancellation);

  /// The batches that the next pass will give, after a loaded state or a seek; else as Length.
  Result<std::optional<int64_t>> Remaining(Rank rank,
                                           const std::shared_ptr<Cancellation>& cancellation);

  /// The state after the batches that the loop has received, less the last `batches_ago`.
  Result<std::string> Save(Rank rank, int batches_ago,
                           const std::shared_ptr<Cancellation>& cancellation);

  /// Takes one state, or those of all ranks. `rank` is given if it is already certain.
  Status Load(const std::vector<std::string>& states, std::optional<Rank> rank,
              const Cancellation& cancellation, bool allows_weights = false);

 private:
  /// The latest pass, or what is left of it.
  struct Current {
    std::shared_ptr<Pass> pass;
    Checkpoint start;
    std::shared_ptr<const Executable> plan;
  };

  /// The settings by the share of the machine now, which shrinks when a trainer starts its ranks.
  /// Forgets what was compiled for other threads, since compiling settles a function's.
  Result<Settings> Resettle();
  /// `ordering` is by default that of a fresh epoch.
  Result<std::shared_ptr<const Executable>> Compiled(const Cancellation& cancellation,
                                                     const OrderingPolicy* ordering = nullptr);
  int64_t BatchRows(const Executable& plan, Rank rank) const;
  /// The batches that `start`'s epoch has from there on, if counts tell.
  Result<std::optional<int64_t>> CountBatches(
      const Checkpoint& start, const Executable& plan,
      const std::shared_ptr<Cancellation>& cancellation) const;
  /// Sets the cursor at which `start`'s rank has had so many batches of its epoch.
  Status Begin(Checkpoint& start, int64_t batches, const Executable& plan,
               const StreamContext& context) const;
  Result<Checkpoint> Locate(const Current& current, int batches_ago, int64_t next_epoch,
                            const Executable& plan, const StreamContext& context) const;

  const Plan plan_;
  const LoaderOptions options_;

  std::mutex mutex_;
  std::map<const OrderingPolicy*, std::shared_ptr<const Executable>> executables_;
  int64_t next_epoch_;
  bool epoch_was_set_ = false;  ///< Since the last pass started or a state was loaded.
  std::vector<Checkpoint> loaded_;
  int64_t sought_ = 0;
  Current current_;
};

}  // namespace feedrail::internal
