#include "feedrail/loader/pass.h"

#include <arrow/record_batch.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "feedrail/core/random.h"
#include "feedrail/stats/attribution.h"
#include "feedrail/stats/core_wait.h"
#include "feedrail/stats/library_threads.h"

namespace feedrail::internal {
namespace {

/// Finalized batches may be on a device, so few of them wait for the loop.
constexpr int64_t kMostFinalized = 2;

/// Where the engine chooses: the slabs that it fetches ahead, which is about two blocks.
constexpr size_t kUsualSlabs = 4;

/// Copying the batches that span blocks would be all that the fetching thread does once this many
/// threads produce them. So the run has a thread for it for each such number.
constexpr int kThreadsPerJoiner = 4;
constexpr int64_t kLeastBytesForJoiner = int64_t{256} << 10;

/// The loop's thread copies this much into its own cache in the time that it would lose to a
/// worker's taking the GIL, and to fetching the batch from that worker's core.
constexpr int64_t kMostBytesForLoop = int64_t{4} << 20;

}  // namespace

std::shared_ptr<Pass> Pass::Start(NodePtr root, CursorPtr cursor, int last_op,
                                  const StreamContext& context, PassOptions options, Hooks hooks) {
  auto pass = std::make_shared<Pass>(context.run, options, std::move(hooks));
  pass->ordered_ = context.ordered;
  context.run->threads->Spawn(
      "feedrail-fetch", [=, root = std::move(root), cursor = std::move(cursor)] {
        Status end = Guarded([&] { return pass->Fetch(root, cursor, last_op, context); });
        const std::scoped_lock lock(pass->mutex_);
        pass->end_ = std::move(end);
        pass->loop_wake_.notify_all();
      });
  return pass;
}

Pass::Pass(std::shared_ptr<Run> run, PassOptions options, Hooks hooks)
    : run_(std::move(run)),
      options_(options),
      hooks_(std::move(hooks)),
      tuner_(run_->settings.threads),
      joiners_(run_->threads, "feedrail-join", run_->settings.threads / kThreadsPerJoiner),
      workers_(run_->threads, "feedrail-batch", 1),
      finalizer_(run_->threads, "feedrail-final", 1),
      waiting_since_(run_->stats->started()),
      opening_{{waiting_since_, Now(), Activity::kWork, 0}},
      next_place_(options.first_place),
      width_(std::min(options.prefetch_batches.value_or(tuner_.width()),
                      ConcurrencyTuner::kMostThreads)) {
  workers_.SetWidth(std::max(width_, 1));
  run_->stats->BeginWait(waiting_since_);
}

Status Pass::Fetch(const NodePtr& root, const CursorPtr& cursor, int last_op,
                   const StreamContext& context) {
  ARROW_ASSIGN_OR_RAISE(StreamPtr stream, root->Open(cursor, context));
  Batcher batcher(std::move(stream), last_op, options_.batch_size, options_.drop_last);
  while (true) {
    if (!batcher.has_rows()) {
      std::unique_lock lock(mutex_);
      fetcher_wake_.wait(lock, [&] { return stopped() || WantsBlock(); });
    }
    ARROW_RETURN_NOT_OK(run_->cancellation->Check());
    ARROW_ASSIGN_OR_RAISE(std::optional<Slab> slab, batcher.Next());
    run_->stats->Update([&](Report& r) { r.iterator.blocks_local = batcher.input().blocks(); });
    if (!slab) break;
    Accept(*std::move(slab));
  }
  const std::scoped_lock lock(mutex_);
  rows_dropped_ = batcher.rows_dropped();
  empty_schema_ = batcher.input().empty_schema();
  last_waits_ = batcher.last_waits();
  return {};
}

/// Upstream, a request for a block counts as one that the loop waits for and may exceed the
/// memory limit, so it is made early only while there is room.
bool Pass::WantsBlock() const {
  if (!HasBatches() && (loop_waits_ || peeking_)) return true;
  const bool too_few = batches_held_ < BatchesAhead() ||
                       (!options_.prefetch_batches && slabs_.size() < kUsualSlabs &&
                        std::ssize(arrivals_) < run_->settings.threads);
  // A slab may be a copy of blocks that are not there yet.
  return too_few && run_->budget->HasRoom(2 * largest_slab_);
}

int64_t Pass::BatchesAhead() const { return options_.prefetch_batches.value_or(width_ + 2); }

void Pass::Accept(Slab slab) {
  const bool hands_over = slab.parts.size() > 1 && slab.bytes >= kLeastBytesForJoiner &&
                          run_->settings.threads >= 2 * kThreadsPerJoiner;
  if (!slab.parts.empty() && !hands_over) JoinParts(slab, *run_, hooks_.reads_parts);
  const int64_t bytes = slab.bytes;
  if (hands_over) slab.block.memory = run_->Reserve(kNoOperator, bytes);  // For the copy.
  const int64_t batches = (slab.block.num_rows() + slab.batch_rows - 1) / slab.batch_rows;
  const auto arrival = std::make_shared<Arrival>(Arrival{std::move(slab), bytes, !hands_over});
  std::unique_lock lock(mutex_);
  if (stopped()) return;
  arrivals_.push_back(arrival);
  batches_held_ += batches;
  bytes_held_ += bytes;
  largest_slab_ = std::max(largest_slab_, bytes);
  PassOnArrivals();
  lock.unlock();
  if (!hands_over) return;
  joiners_.Submit(0, [self = shared_from_this(), arrival] {
    JoinParts(arrival->slab, *self->run_, self->hooks_.reads_parts);
    const std::scoped_lock joined(self->mutex_);
    arrival->whole = true;
    self->PassOnArrivals();
  });
}

void Pass::PassOnArrivals() {
  for (; !arrivals_.empty() && arrivals_.front()->whole; arrivals_.pop_front()) {
    Arrival& arrival = *arrivals_.front();
    bytes_held_ += arrival.slab.bytes - arrival.bytes;
    slabs_.push_back(std::make_shared<const Slab>(std::move(arrival.slab)));
  }
  if (!on_loop_thread_ && !slabs_.empty()) {
    on_loop_thread_ = options_.prefetch_batches == 0 || IsTrivial(*slabs_.front());
    run_->stats->Update([&](Report& report) {
      report.iterator.prefetch_batches = static_cast<int>(BatchesAhead());
      report.iterator.workers = *on_loop_thread_ ? 0 : width_;
      report.iterator.prefetch_is_fixed = options_.prefetch_batches.has_value();
    });
  }
  Dispatch();
  if (loop_waits_ || peeking_) loop_wake_.notify_all();
}

bool Pass::IsTrivial(const Slab& slab) const {
  if (hooks_.collate || hooks_.finalize || !hooks_.is_trivial) return false;
  const BatchRows first{slab.block.rows, 0, std::min(slab.batch_rows, slab.block.num_rows()),
                        slab.parts};
  return hooks_.is_trivial(*first.schema()) &&
         (!hooks_.copied_bytes || hooks_.copied_bytes(first) <= kMostBytesForLoop);
}

Pass::Ticket Pass::Cut() {
  Ticket ticket{.slab = slabs_.front()};
  const Slab& slab = *ticket.slab;
  const int64_t total = slab.block.num_rows();
  ticket.rows = {slab.block.rows, cut_rows_, std::min(slab.batch_rows, total - cut_rows_),
                 slab.parts};
  ticket.place = next_place_;
  next_place_ += options_.places_are_batches ? 1 : ticket.rows.rows;
  const int64_t each = slab.bytes / total;
  cut_rows_ += ticket.rows.rows;
  ticket.bytes = each * ticket.rows.rows + (cut_rows_ == total ? slab.bytes - each * total : 0);
  if (cut_rows_ == total) {
    cut_rows_ = 0;
    slabs_.pop_front();
  }
  return ticket;
}

/// Moves batches on as far as they may go.
void Pass::Dispatch() {
  if (on_loop_thread_.value_or(true) || stopped()) return;
  while (!slabs_.empty() && std::ssize(preparing_) + std::ssize(outbox_) < BatchesAhead()) {
    preparing_.push_back(std::make_shared<Ticket>(Cut()));
    workers_.Submit(
        0, [self = shared_from_this(), ticket = preparing_.back()] { self->Prepare(ticket); });
  }
  while (!preparing_.empty() && (!hooks_.finalize || std::ssize(outbox_) < kMostFinalized)) {
    const auto next =
        ordered_ ? preparing_.begin() : std::ranges::find_if(preparing_, &Ticket::prepared);
    if (next == preparing_.end() || !(*next)->prepared) return;
    const TicketPtr& ticket = outbox_.emplace_back(std::move(*next));
    preparing_.erase(next);
    ticket->finished = !hooks_.finalize || !ticket->item.ok();
    if (!ticket->finished) {
      finalizer_.Submit(0, [self = shared_from_this(), ticket] { self->Finalize(ticket); });
    }
  }
}

void Pass::RunHooks(Ticket& ticket, Activity first, Activity last) const {
  // Reading the processor's clock would be a good part of a plain batch's cost.
  const bool measured = hooks_.collate || hooks_.finalize || last == Activity::kCollate;
  const auto run = [&](Activity activity, const auto& hook, const auto&... input) {
    const Nanos begin = Now();
    const Nanos cpu_before = measured ? ThreadCpuTime() : 0;
    std::optional<WatchedCall> watched;
    if (activity != Activity::kFormat) watched.emplace(*run_->stats, -static_cast<int>(activity));
    ticket.item = Guarded([&] { return hook(input...); });
    Nanos cpu = measured ? ThreadCpuTime() - cpu_before : 0;
    ticket.spans.push_back({begin, Now(), activity});
    if (!measured) return;
    const Nanos wall = ticket.spans.back().end - begin;
    Nanos core_wait = TakeCoreWait(wall - cpu);
    if (watched) watched->AddLibraryThreads(wall, cpu, core_wait);
    ticket.work.cpu += cpu;
    ticket.work.core_wait += core_wait;
    run_->stats->Update([&](Report& report) {
      report.iterator.cpu(StageOf(activity)) += cpu;
      report.iterator.core_wait(StageOf(activity)) += core_wait;
    });
  };
  const auto key = [&](uint64_t hook) { return Hash(options_.draw_key, hook, ticket.place); };
  if (first == Activity::kFormat) {
    const auto format = [&](const BatchRows& rows) -> Result<Item> {
      ARROW_RETURN_NOT_OK(ticket.slab->failure);
      return hooks_.format(rows);
    };
    run(Activity::kFormat, format, ticket.rows);
    if (ticket.item.ok() && hooks_.collate) {
      run(Activity::kCollate, hooks_.collate, *ticket.item, key(HashText("collate")));
    }
  }
  if (last == Activity::kFinalize && ticket.item.ok() && hooks_.finalize) {
    run(Activity::kFinalize, hooks_.finalize, *ticket.item, key(HashText("finalize")));
  }
}

void Pass::Prepare(const TicketPtr& ticket) {
  RunHooks(*ticket, Activity::kFormat, Activity::kCollate);
  BlockWork work = ticket->work;
  work.wall = ticket->spans.back().end - ticket->spans.front().begin;
  work.rows = ticket->rows.rows;
  for (const Span& span : ticket->spans) run_->stats->RecordStage(span);

  const std::scoped_lock lock(mutex_);
  const auto busy = std::ranges::count(preparing_, false, &Ticket::prepared);
  const bool saturated = std::exchange(starved_, loop_waits_) && busy >= width_;
  ticket->prepared = true;
  if (!options_.prefetch_batches) {
    if (const int width = tuner_.Observe(work, saturated); width != std::exchange(width_, width)) {
      workers_.SetWidth(width_);
      fetcher_wake_.notify_one();
      run_->stats->Update([&](Report& report) {
        report.iterator.prefetch_batches = static_cast<int>(BatchesAhead());
        report.iterator.workers = width_;
      });
    }
  }
  Dispatch();
  if (loop_waits_ && CanAnswer()) loop_wake_.notify_all();
}

void Pass::Finalize(const TicketPtr& ticket) {
  RunHooks(*ticket, Activity::kFinalize, Activity::kFinalize);
  run_->stats->RecordStage(ticket->spans.back());
  const std::scoped_lock lock(mutex_);
  ticket->finished = true;
  loop_wake_.notify_all();
}

bool Pass::CanAnswer() const {
  if (stopped()) return true;
  if (!HasWholeBatches()) return arrivals_.empty() && end_.has_value();
  return *on_loop_thread_ || (!outbox_.empty() && outbox_.front()->finished);
}

bool Pass::Await(Nanos patience) {
  if (waiting_since_ == 0) {
    waiting_since_ = Now();
    run_->stats->BeginWait(waiting_since_);
  }
  std::unique_lock lock(mutex_);
  if (CanAnswer()) return true;
  loop_waits_ = starved_ = true;
  fetcher_wake_.notify_one();
  return patience > 0 &&
         loop_wake_.wait_for(lock, std::chrono::nanoseconds(patience), [&] { return CanAnswer(); });
}

Result<std::optional<Pass::Delivered>> Pass::Take() {
  const Nanos since = std::exchange(waiting_since_, 0);
  Ticket ticket;
  std::unique_lock lock(mutex_);
  loop_waits_ = false;
  ARROW_RETURN_NOT_OK(run_->cancellation->Check());
  if (!HasBatches()) {
    const Status end = *end_;
    const int64_t dropped = std::exchange(rows_dropped_, 0);
    lock.unlock();
    run_->stats->Update([&](Report& report) { report.iterator.rows_dropped += dropped; });
    // The loop waited to learn that nothing follows.
    spans_ = std::exchange(opening_, {});
    spans_.insert(spans_.end(), last_waits_.begin(), last_waits_.end());
    run_->stats->EndWait(Now(), spans_, spans_.size(), {});
    ARROW_RETURN_NOT_OK(end);
    return std::nullopt;
  }
  const bool own_work = *on_loop_thread_;
  if (own_work) {
    ticket = Cut();
  } else {
    ticket = std::move(*outbox_.front());
    outbox_.pop_front();
    Dispatch();
  }
  bytes_held_ -= ticket.bytes;
  const int64_t prefetched = bytes_held_;
  lock.unlock();

  const Slab& slab = *ticket.slab;
  spans_.assign(opening_.begin(), opening_.end());
  opening_.clear();
  if (slab.ready > since)
    spans_.insert(spans_.end(), slab.block.timeline.begin(), slab.block.timeline.end());
  size_t first_own = spans_.size();
  if (own_work) {
    RunHooks(ticket, Activity::kFormat, Activity::kFinalize);
  } else {
    first_own += ticket.spans.size();
  }
  spans_.insert(spans_.end(), ticket.spans.begin(), ticket.spans.end());
  const bool ok = ticket.item.ok();
  run_->stats->EndWait(Now(), spans_, first_own,
                       {ok ? ticket.rows.rows : 0, ticket.bytes, prefetched});
  ARROW_RETURN_NOT_OK(ticket.item);

  Receipt receipt{slab.block.resume_point, ticket.rows.offset + ticket.rows.rows, ticket.rows.rows};
  ticket.slab.reset();
  lock.lock();
  --batches_held_;
  receipt.rows += receipts_[batches_ % receipts_.size()].rows;
  std::swap(receipts_[++batches_ % receipts_.size()], receipt);
  if (!end_ && WantsBlock()) fetcher_wake_.notify_one();
  lock.unlock();
  return Delivered{*std::move(ticket.item), prefetched};
}

Result<Pass::Progress> Pass::progress(int batches_ago) const {
  const std::scoped_lock lock(mutex_);
  if (batches_ago < 0 || batches_ago > std::min<int64_t>(kRemembered, batches_)) {
    return Status::Invalid("the loader does not know where it was ", batches_ago, " batches ago.");
  }
  const int64_t batches = batches_ - batches_ago;
  const Receipt& receipt = receipts_[batches % receipts_.size()];
  return Progress{batches, receipt.rows, receipt.resume_point.After(receipt.consumed)};
}

std::optional<bool> Pass::IsAtEnd(Nanos patience) {
  std::unique_lock lock(mutex_);
  if (!stopped() && patience > 0) {
    peeking_ = true;
    fetcher_wake_.notify_one();
    loop_wake_.wait_for(lock, std::chrono::nanoseconds(patience),
                        [&] { return stopped() || end_ || HasBatches(); });
    peeking_ = false;
  }
  if (batches_held_ > 0) return false;
  return end_ && end_->ok() ? std::optional(true) : std::nullopt;
}

SchemaPtr Pass::empty_schema() const {
  const std::scoped_lock lock(mutex_);
  return empty_schema_;
}

void Pass::Stop() {
  run_->Stop();
  joiners_.Stop();
  workers_.Stop();
  finalizer_.Stop();
  std::deque<std::shared_ptr<Arrival>> arrivals;
  std::deque<std::shared_ptr<const Slab>> slabs;
  std::deque<TicketPtr> preparing;
  std::deque<TicketPtr> outbox;
  // A user's exception may refer to the loader that holds this pass, and would keep it for ever.
  Status failure = run_->cancellation->Check();
  const std::scoped_lock lock(mutex_);
  if (end_ && !end_->ok()) std::swap(*end_, failure);
  arrivals.swap(arrivals_);
  slabs.swap(slabs_);
  preparing.swap(preparing_);
  outbox.swap(outbox_);
  loop_wake_.notify_all();
  fetcher_wake_.notify_all();
}

void Pass::Close() {
  Stop();
  run_->Close();
}

}  // namespace feedrail::internal
