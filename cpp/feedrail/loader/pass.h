#pragma once

#include <array>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "feedrail/exec/runtime/concurrency_tuner.h"
#include "feedrail/loader/batcher.h"

namespace feedrail::internal {

/// A batch in the form that the loop gets. It may be destroyed on any thread.
using Item = std::shared_ptr<void>;

/// Turn rows into an item. Only `format` is required.
struct Hooks {
  /// Its random draws are to follow from `draw_key`, which differs for each batch and each hook.
  using Step = std::function<Result<Item>(const Item&, uint64_t draw_key)>;

  std::function<Result<Item>(const BatchRows&)> format;  ///< These two are called concurrently.
  Step collate;
  Step finalize;  ///< On one thread, in delivery order.
  /// Whether formatting such rows takes less than handing them to another thread would.
  std::function<bool(const arrow::Schema&)> is_trivial;
  /// The bytes that `format` would copy of these rows. Trivial rows may still be too large.
  std::function<int64_t(const BatchRows&)> copied_bytes;
  /// Whether `format` copies such a column anyway, and can do so from the parts of a batch.
  ColumnTest reads_parts;
};

struct PassOptions {
  int64_t batch_size = 0;  ///< 0 for whole blocks.
  bool drop_last = false;
  std::optional<int> prefetch_batches;
  /// The hooks draw by this key and by a batch's place: the rows before it, or the batches.
  uint64_t draw_key = 0;
  int64_t first_place = 0;
  bool places_are_batches = false;
};

/// One iteration over a stream: fetches and batches its blocks on a thread of its own, prepares
/// batches ahead, and charges the loop's waits. One thread at a time may ask for batches; the
/// rest is thread-safe. Its threads hold it alive, so it must be closed.
class Pass : public std::enable_shared_from_this<Pass> {
 public:
  struct Delivered {
    Item item;
    int64_t prefetched_bytes = 0;
  };

  /// What the loop has received.
  struct Progress {
    int64_t batches = 0;
    int64_t rows = 0;
    CursorPtr cursor;  ///< Meaningless before the first batch, and in an unordered pass.
  };

  /// The loop has been waiting since the run started, for whatever opened the plan.
  static std::shared_ptr<Pass> Start(NodePtr root, CursorPtr cursor, int last_op,
                                     const StreamContext& context, PassOptions options,
                                     Hooks hooks);

  Pass(std::shared_ptr<Run> run, PassOptions options, Hooks hooks);

  /// The loop asks for a batch. Returns whether Take can answer at once, waiting up to `patience`
  /// for that. Call it until it does.
  bool Await(Nanos patience);

  /// The next batch; nothing at the end. May run the hooks. Does not close the pass.
  Result<std::optional<Delivered>> Take();

  /// As it was `batches_ago` batches ago, which may be up to kRemembered.
  Result<Progress> progress(int batches_ago) const;
  static constexpr int kRemembered = 8;

  /// Whether the loop has had its last batch, if that becomes known within `patience`.
  std::optional<bool> IsAtEnd(Nanos patience);

  /// Once the loop has seen the end: the columns of the last block without rows, or null.
  SchemaPtr empty_schema() const;

  /// Ends the run and frees what was fetched ahead. Close also waits for its threads.
  void Stop();
  void Close();

  bool stopped() const { return run_->cancellation->cancelled(); }
  const std::shared_ptr<RunStats>& stats() const { return run_->stats; }

 private:
  /// A batch on its way to the loop.
  struct Ticket {
    std::shared_ptr<const Slab> slab;
    BatchRows rows;
    int64_t place = 0;
    int64_t bytes = 0;
    Timeline spans;
    BlockWork work;
    Result<Item> item = Item();
    bool prepared = false;
    bool finished = false;
  };
  using TicketPtr = std::shared_ptr<Ticket>;

  /// A slab that has been fetched. It is passed on once it and all before it are whole.
  struct Arrival {
    Slab slab;
    int64_t bytes = 0;  ///< As counted in `bytes_held_`.
    bool whole = false;
  };

  struct Receipt {
    ResumePoint resume_point;
    int64_t consumed = 0;
    int64_t rows = 0;
  };

  Status Fetch(const NodePtr& root, const CursorPtr& cursor, int last_op,
               const StreamContext& context);
  void Accept(Slab slab);
  void Prepare(const TicketPtr& ticket);
  void Finalize(const TicketPtr& ticket);
  void RunHooks(Ticket& ticket, Activity first, Activity last) const;

  // Under the mutex.
  bool WantsBlock() const;
  bool HasWholeBatches() const {
    return !slabs_.empty() || !preparing_.empty() || !outbox_.empty();
  }
  bool HasBatches() const { return !arrivals_.empty() || HasWholeBatches(); }
  bool CanAnswer() const;
  int64_t BatchesAhead() const;
  void PassOnArrivals();
  bool IsTrivial(const Slab& slab) const;
  Ticket Cut();
  void Dispatch();

  const std::shared_ptr<Run> run_;
  const PassOptions options_;
  const Hooks hooks_;
  ConcurrencyTuner tuner_;
  ThreadPool joiners_;
  ThreadPool workers_;
  ThreadPool finalizer_;
  bool ordered_ = true;

  // Only the loop's thread touches these.
  Nanos waiting_since_ = 0;
  Timeline opening_;
  Timeline spans_;

  mutable std::mutex mutex_;
  std::condition_variable loop_wake_;
  std::condition_variable fetcher_wake_;
  std::deque<std::shared_ptr<Arrival>> arrivals_;
  std::deque<std::shared_ptr<const Slab>> slabs_;
  int64_t cut_rows_ = 0;  ///< Of the first slab.
  int64_t next_place_;
  std::deque<TicketPtr> preparing_;     ///< In stream order.
  std::deque<TicketPtr> outbox_;        ///< In delivery order.
  std::optional<bool> on_loop_thread_;  ///< Whether the hooks run there; decided by the first rows.
  int width_;
  int64_t batches_held_ = 0;  ///< Fetched and not delivered.
  int64_t bytes_held_ = 0;
  int64_t largest_slab_ = 0;
  bool loop_waits_ = false;
  bool starved_ = false;  ///< The loop has waited since the last batch was prepared.
  bool peeking_ = false;
  std::optional<Status> end_;
  int64_t rows_dropped_ = 0;
  SchemaPtr empty_schema_;
  Timeline last_waits_;  ///< What the fetcher waited for before it found the end.
  int64_t batches_ = 0;
  std::array<Receipt, kRemembered + 1> receipts_;
};

}  // namespace feedrail::internal
