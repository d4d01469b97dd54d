#include <arrow/record_batch.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <utility>

#include "feedrail/core/random.h"
#include "feedrail/core/wide_rows.h"
#include "feedrail/exec/scan/reading_handle.h"
#include "feedrail/exec/scan/split_feed.h"
#include "feedrail/operators/segment.h"
#include "feedrail/stats/task_clock.h"
#include "feedrail/storage/session.h"

namespace feedrail::internal {
namespace {

constexpr int kMostReads = 64;
constexpr int64_t kBytesUnderWayPerThread = int64_t{64} << 20;

/// How far one read may run ahead of a consumer that is busy, and of one that waits.
constexpr int64_t kUsualLead = 3;
constexpr int64_t kStarvedLead = 32;

/// What reading holds beside its blocks: the source's caches, and with thousands of columns the
/// schemas, builders and converters.
int64_t FixedBytesOf(const SourceInfo& info) {
  constexpr int64_t kManyColumns = 1000;
  constexpr int64_t kColumnBytes = int64_t{6} << 10;
  const int64_t columns = info.schema ? info.schema->num_fields() : 0;
  return info.cache_bytes + (columns >= kManyColumns ? kColumnBytes * columns : 0);
}

struct LocalPart {
  int64_t number = 0;
  SplitRange range;
  std::shared_ptr<const Origin> origin;
  /// User code keeps to one thread, as a database connection requires.
  std::unique_ptr<ThreadPool> own_thread;

  // Only the running task touches these.
  ReadContext context;
  std::unique_ptr<SplitReader> reader;
  std::shared_ptr<Reservation> held;
  int64_t claimed = 0;
  int64_t known_end = kEndless;

  // Under the mutex.
  std::deque<Block> ready;
  int64_t blocks = 0;
  bool running = false;
  std::optional<Status> result;
  int64_t last_taken = 0;  ///< The consumer's turn at which it last took from this part.
};

class LocalReading : public std::enable_shared_from_this<LocalReading> {
 public:
  LocalReading(SourceStep step, NextRange next_part, int interleave, const StreamContext& context,
               std::shared_ptr<RunState> shared)
      : step_(std::move(step)),
        context_(context),
        run_(*context.run),
        interleave_(interleave),
        shared_(shared ? std::move(shared) : step_.scan->NewRunState()),
        caches_(run_.Reserve(kNoOperator, std::min(FixedBytesOf(step_.scan->info()),
                                                   run_.budget->limit() / 4 / context.sharers))),
        next_part_(std::move(next_part)),
        headroom_(run_.budget),
        most_reads_(run_.settings.threads + 1) {
    context_.cancellation = std::make_shared<Cancellation>();
    run_.stats->Update(
        [&](Report& r) { r.operators[step_.id].concurrency = run_.settings.threads; });
  }

  /// `number` is a part's, or kAny.
  Result<std::optional<SplitFeed::Taken>> Take(int64_t number) {
    std::shared_ptr<LocalPart> finished;
    std::unique_lock lock(mutex_);
    while (true) {
      ARROW_RETURN_NOT_OK(context_.cancellation->Check());
      while ((number == kAny ? parts_.empty() : next_number_ <= number) && AddPart() != nullptr) {
      }
      if (parts_.empty()) return std::nullopt;
      const auto found = number != kAny ? parts_.find(number)
                                        : std::ranges::find_if(parts_, [](const auto& entry) {
                                            return HasNews(*entry.second);
                                          });
      if (found != parts_.end() && HasNews(*found->second)) {
        LocalPart& part = *found->second;
        SplitFeed::Taken taken{.part = part.number};
        if (part.ready.empty()) {
          ARROW_RETURN_NOT_OK(*part.result);
          finished = std::move(parts_.extract(found).mapped());
        } else {
          taken.block = std::move(part.ready.front());
          part.ready.pop_front();
          part.last_taken = ++turn_;
          --ready_blocks_;
          ready_bytes_ -= taken.block->memory->bytes();
        }
        awaited_ = nullptr;
        Pump();
        Prefetch();
        return taken;
      }
      awaited_ = (found != parts_.end() ? found : parts_.begin())->second.get();
      Pump();
      Prefetch();
      const bool may_widen =
          context_.read_ahead && reads_ >= most_reads_ && most_reads_ < WidestReading();
      is_polling_ = may_widen;
      if (!may_widen) {
        news_.wait(lock);
      } else if (news_.wait_for(lock, std::chrono::milliseconds(2)) == std::cv_status::timeout &&
                 reads_ >= most_reads_ && ReadsAreWaiting()) {
        most_reads_ = std::min(WidestReading(), 2 * most_reads_);
      }
    }
  }

  void Stop() {
    context_.cancellation->Cancel();
    std::map<int64_t, std::shared_ptr<LocalPart>> dropped;
    std::vector<std::deque<Block>> blocks;
    const std::scoped_lock lock(mutex_);
    dropped.swap(parts_);
    for (const auto& part : std::exchange(prefetched_, {})) run_.stats->Drain(*part->context.io);
    for (const auto& [number, part] : dropped) {
      blocks.push_back(std::exchange(part->ready, {}));
      if (!part->own_thread) continue;
      part->own_thread->Submit(0, [part] {
        part->reader.reset();
        part->own_thread->Stop();
      });
    }
    awaited_ = nullptr;
    headroom_.Set(0);
    news_.notify_all();
  }

  static constexpr int64_t kAny = -1;
  static constexpr bool kCutsBlocks = false;

 private:
  static bool HasNews(const LocalPart& part) { return !part.ready.empty() || part.result; }

  /// While reads keep the threads busy, a consumer that looks by itself gets several small blocks
  /// at a time. Waking it for each would take a twentieth of a shuffle's CPU time.
  bool IsWorthWaking() const {
    if (awaited_ == nullptr || (context_.ordered && !HasNews(*awaited_))) return false;
    return !is_polling_ || reads_ < most_reads_ || ready_bytes_ >= kBlockBytes / 2;
  }

  /// Whether the reads under way leave the processor idle, so that more would hide their latency.
  bool ReadsAreWaiting() const {
    if (!step_.scan->info().runs_user_code)
      return run_.cpu.HasFreePlace() && run_.io->HasFreeConnection();
    return work_.wall > 0 && work_.cpu * most_reads_ < work_.wall / 2;
  }

  /// Large blocks are many requests each, and the memory for more of them would all be fresh.
  int WidestReading() const {
    const int64_t block_bytes = std::max<int64_t>(1, step_.scan->info().block_bytes);
    const int64_t fitting =
        kBytesUnderWayPerThread * std::max(2, run_.settings.threads) / block_bytes;
    return static_cast<int>(std::min<int64_t>(kMostReads, std::max<int64_t>(fitting, 4)));
  }

  std::shared_ptr<LocalPart> NewPart() {
    const std::optional<SplitRange> range = next_part_();
    if (!range) return nullptr;
    auto part = std::make_shared<LocalPart>();
    part->range = *range;
    part->origin = std::make_shared<Origin>(Origin{step_.scan->PathOf(range->split)});
    part->context = {context_.cancellation.get(), NewMeter(run_.io),
                     [this](const Status& error) { return Tolerate(error); },
                     Hash(step_.seed, context_.DrawKey(), step_.position_key, range->split),
                     shared_};
    part->context.epoch_key = context_.epoch_key;
    part->context.may_hold = [this, &part = *part](int64_t bytes) { return MayHold(part, bytes); };
    if (step_.scan->info().runs_user_code) {
      part->own_thread = std::make_unique<ThreadPool>(run_.threads, "feedrail-user", 1);
    }
    return part;
  }

  LocalPart* AddPart() {
    const std::shared_ptr<LocalPart> part = prefetched_.empty() ? NewPart() : prefetched_.front();
    if (part == nullptr) return nullptr;
    if (!prefetched_.empty()) prefetched_.pop_front();
    part->number = next_number_++;
    return parts_.emplace(part->number, part).first->second.get();
  }

  /// Lookups hold no memory, so each of their round trips gets as wide a lead as reading has,
  /// while connections are left for them.
  void Prefetch() {
    const int lead = std::min(step_.scan->info().lookups * most_reads_, kMaxRequests - most_reads_);
    while (context_.read_ahead && std::ssize(prefetched_) < lead) {
      std::shared_ptr<LocalPart> part = NewPart();
      if (part == nullptr) return;
      step_.scan->Prefetch(part->range.split, part->range.row, part->context);
      prefetched_.push_back(std::move(part));
    }
  }

  /// Readers together may keep half the limit, first come, first served, while the run has room.
  bool MayHold(LocalPart& part, int64_t bytes) {
    if (!run_.budget->HasRoom(bytes - (part.held ? part.held->bytes() : 0))) return false;
    if (bytes <= part.claimed) return true;
    if (claimed_ + bytes - part.claimed > run_.budget->limit() / 2 / context_.sharers) return false;
    Claim(part, bytes);
    return true;
  }

  void Claim(LocalPart& part, int64_t bytes) {
    claimed_ += bytes - std::exchange(part.claimed, bytes);
  }

  bool AllAreRead() {
    const auto is_read = [](const auto& entry) {
      return entry.second->result && entry.second->result->ok();
    };
    return std::ranges::all_of(parts_, is_read) && AddPart() == nullptr;
  }

  Status Tolerate(const Status& error) const {
    if (step_.errors.skip && context_.equal_counts && !context_.ordering().makes_up_skips) {
      return WithContext(UnequalShards("skipping this would change a rank's count"),
                         error.message());
    }
    return run_.stats->Tolerate(step_.id, step_.errors, error, error.message());
  }

  /// The idle part whose next block is needed soonest, and how many turns from now that is.
  std::pair<LocalPart*, int64_t> MostUrgent() const {
    std::vector<LocalPart*> order;
    order.reserve(parts_.size());
    for (const auto& [number, part] : parts_) order.push_back(part.get());
    const int64_t interleave = std::min<int64_t>(interleave_, std::ssize(order));
    std::stable_sort(
        order.begin(), order.begin() + interleave,
        [](const LocalPart* a, const LocalPart* b) { return a->last_taken < b->last_taken; });
    std::pair<LocalPart*, int64_t> best{nullptr, kEndless};
    int64_t later = 0;
    for (int64_t i = 0; i < std::ssize(order); ++i) {
      LocalPart& part = *order[i];
      const int64_t turns =
          i < interleave ? i + std::ssize(part.ready) * interleave : interleave + later;
      later += std::ssize(part.ready) + 1;
      if (!part.running && !part.result && turns < best.second) best = {&part, turns};
    }
    return best;
  }

  /// Starts the reads that may start.
  void Pump() {
    if (context_.cancellation->cancelled()) return;
    if (awaited_ != nullptr && !awaited_->running && !HasNews(*awaited_)) Start(*awaited_, 0);
    while (context_.read_ahead && reads_ < most_reads_) {
      auto [part, turns] = MostUrgent();
      // To read long splits in parallel, the later ones have to be held until their turn.
      const bool starved = awaited_ != nullptr && !HasNews(*awaited_);
      const int64_t lead =
          most_reads_ *
          (starved ? std::clamp(longest_part_, kUsualLead, kStarvedLead) : kUsualLead);
      const bool large_blocks = step_.scan->info().block_bytes > 2 * kBlockBytes;
      const bool far_ahead =
          (large_blocks && ready_blocks_ + reads_ >= int64_t{2} * most_reads_) ||
          ready_bytes_ >=
              lead * std::max(step_.variant.block_bytes.value_or(kBlockBytes), headroom_.bytes()) ||
          ready_blocks_ >= 2 * lead || std::ssize(parts_) > interleave_ + 2 * lead;
      // The blocks that are due next are never too far ahead.
      if (far_ahead && turns >= most_reads_) return;
      // Half the limit is left to later stages, which could otherwise not work in parallel.
      const int64_t bytes = ExpectedBytes();
      const int64_t readers = context_.sharers > 1 ? 2 * context_.sharers : 1;
      if (!run_.budget->HasRoom(bytes) ||
          2 * (ready_bytes_ + (reads_ + 1) * bytes) > run_.budget->limit() / readers) {
        if (awaited_ != nullptr && reads_ < run_.settings.threads) ++memory_stalls_;
        return;
      }
      if (part == nullptr || std::ssize(parts_) < interleave_) {
        if (LocalPart* added = AddPart()) part = added;
      }
      if (part == nullptr) return;
      Start(*part, std::min(turns, kFarthest) + 1);
    }
  }

  bool IsGuessing() const { return step_.scan->info().runs_user_code && headroom_.bytes() == 0; }

  int64_t ExpectedBytes() const {
    const SourceInfo& info = step_.scan->info();
    // A user's code makes a batch of any size at once, which its reader then holds.
    constexpr int64_t kUnknownBatchBytes = int64_t{64} << 20;
    if (IsGuessing()) return kUnknownBatchBytes;
    if (headroom_.bytes() > 0) return headroom_.bytes() + (info.runs_user_code ? most_held_ : 0);
    if (info.block_bytes > 0) return info.block_bytes;
    const int64_t usual = step_.variant.block_bytes.value_or(kBlockBytes);
    if (info.estimated_row_bytes == 0) return std::min(usual, run_.budget->limit() / 8);
    const int64_t split_bytes = info.estimated_rows / info.num_splits * info.estimated_row_bytes;
    return std::max(info.estimated_row_bytes, std::min(usual, split_bytes));
  }

  void Start(LocalPart& part, int64_t turns) {
    part.running = true;
    ++reads_;
    // A guess keeps room free, but does not count as used, for which the run might be refused.
    std::shared_ptr<MemoryBudget::Headroom> guess;
    if (IsGuessing()) {
      guess = std::make_shared<MemoryBudget::Headroom>(run_.budget);
      guess->Set(ExpectedBytes());
    }
    (part.own_thread ? *part.own_thread : run_.cpu)
        .Submit(turn_ + turns,
                [self = shared_from_this(), owned = parts_.at(part.number),
                 memory = run_.Reserve(step_.id, guess ? 0 : ExpectedBytes()), guess,
                 queued = Now()] { self->RunRead(*owned, memory, guess.get(), queued); });
  }

  /// Returns the part's next rows, if it has any, and drops the reader when it has no more.
  Result<BatchPtr> Read(LocalPart& part, int64_t& first_row) const {
    const Scan& source = *step_.scan;
    if (!part.reader) {
      ARROW_ASSIGN_OR_RAISE(part.reader,
                            source.Open(part.range.split, part.range.row, part.context));
      if (source.info().counting == SourceInfo::Counting::kFromMetadata) {
        ARROW_ASSIGN_OR_RAISE(const auto blocks,
                              source.CountBlocks(part.range.split, part.context));
        part.known_end = RowsInBlocks(blocks);
      }
    }
    ARROW_ASSIGN_OR_RAISE(std::optional<SourceBlock> block, part.reader->Next());
    const int64_t end = std::min(part.range.end, part.known_end);
    if (!block || block->first_row + block->rows->num_rows() >= end) part.reader.reset();
    if (!block || block->first_row >= end) return nullptr;
    first_row = block->first_row;
    const bool whole = first_row + block->rows->num_rows() <= end;
    return whole ? block->rows : block->rows->Slice(0, end - first_row);
  }

  void RunRead(LocalPart& part, const std::shared_ptr<Reservation>& memory,
               MemoryBudget::Headroom* guess, Nanos queued) {
    if (context_.cancellation->cancelled()) return;
    TaskClock clock(*run_.stats, step_.id, queued);
    Block block{.position = {Hash(step_.position_key, part.range.split)},
                .origin = part.origin,
                .memory = memory};
    Status status;
    {
      const bool transfer = step_.scan->info().holds_finished_blocks;
      const TaskClock::Scope timed(step_.id, transfer ? Activity::kTransfer : Activity::kWork);
      status = Guarded([&] { return Read(part, block.position.row); }).Value(&block.rows);
      if (!status.ok()) part.reader.reset();
    }
    const int64_t bytes = block.rows ? BytesOf(*block.rows) : 0;
    memory->Resize(block.rows ? bytes + OverheadOf(*block.rows) : 0);
    if (guess != nullptr) guess->Set(0);
    part.held.reset();
    if (part.reader) part.held = run_.Reserve(step_.id, part.reader->HeldBytes());
    Claim(part, part.reader ? part.reader->HeldBytes() : 0);
    if (block.rows && !step_.scan->drops_rows()) {
      clock.CountOutput(step_.id, block.num_rows(), bytes);
    }
    clock.SetStorage(step_.id, run_.stats->Drain(*part.context.io));
    block.timeline = clock.TakeTimeline();
    block.ends_split = !part.reader;
    const BlockWork work = clock.Commit();

    std::unique_lock lock(mutex_);
    if (context_.cancellation->cancelled()) return;
    if (part.held) most_held_ = std::max(most_held_, part.held->bytes());
    work_.wall += work.wall;
    work_.cpu += work.cpu;
    part.running = false;
    --reads_;
    if (!part.reader) part.result = std::move(status);
    if (!part.reader && part.own_thread) part.own_thread->Stop();
    if (block.rows) {
      headroom_.Set(std::max(headroom_.bytes(), memory->bytes()));
      longest_part_ = std::max(longest_part_, ++part.blocks);
      ++ready_blocks_;
      ready_bytes_ += memory->bytes();
      part.ready.push_back(std::move(block));
    }
    if (shared_ && !has_warned_ && AllAreRead()) {
      for (std::string& warning : shared_->Warnings()) run_.stats->Warn(std::move(warning));
    }
    Pump();
    const bool wake = IsWorthWaking();
    const int64_t stalls = std::exchange(memory_stalls_, 0);
    lock.unlock();
    if (wake) news_.notify_all();
    if (stalls > 0) run_.stats->Update([&](Report& r) { ++r.operators[step_.id].memory_stalls; });
  }

  const SourceStep step_;
  StreamContext context_;
  Run& run_;
  const int64_t interleave_;
  std::atomic<int64_t> claimed_ = 0;
  const std::shared_ptr<RunState> shared_;
  const bool has_warned_ = shared_ && !shared_->Warnings().empty();  ///< As its node opened.
  /// At most a quarter of the limit, so that caches of a fixed size never stop the reading ahead.
  const std::shared_ptr<Reservation> caches_;

  std::mutex mutex_;
  std::condition_variable news_;
  NextRange next_part_;
  std::map<int64_t, std::shared_ptr<LocalPart>> parts_;
  std::deque<std::shared_ptr<LocalPart>> prefetched_;  ///< Those that come after `parts_`.
  MemoryBudget::Headroom headroom_;  ///< Also the size of the largest block so far.
  LocalPart* awaited_ = nullptr;
  bool is_polling_ = false;  ///< Its consumer waits for a short time only.
  int64_t next_number_ = 0;
  int64_t turn_ = 0;
  int64_t ready_blocks_ = 0;
  int64_t ready_bytes_ = 0;
  int64_t longest_part_ = 0;  ///< In blocks.
  int64_t most_held_ = 0;     ///< By one reader.
  int64_t memory_stalls_ = 0;
  int reads_ = 0;
  int most_reads_;
  BlockWork work_;
};

}  // namespace

std::unique_ptr<SplitFeed> ReadAhead(ReadWork work, const StreamContext& context,
                                     std::shared_ptr<RunState> shared) {
  return std::make_unique<ReadingHandle<LocalReading>>(
      std::make_shared<LocalReading>(std::move(work.step), std::move(work.next_range),
                                     work.interleave, context, std::move(shared)),
      context.cancellation);
}

}  // namespace feedrail::internal
