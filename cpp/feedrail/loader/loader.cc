#include "feedrail/loader/loader.h"

#include <utility>

#include "feedrail/core/random.h"
#include "feedrail/loader/resume.h"
#include "feedrail/loader/seek.h"

namespace feedrail::internal {
namespace {

/// How long saving a state waits to learn whether another batch follows.
constexpr Nanos kPeekPatience = 2 * kSecond;

/// A context for counting and resharding, which start no work that outlives the call.
StreamContext ScratchContext(const Executable& plan, int64_t epoch, Rank rank,
                             std::shared_ptr<Cancellation> cancellation) {
  StreamContext context =
      plan.Context(std::make_shared<Run>(plan.settings, plan.operators, Now()), epoch, rank);
  context.cancellation = std::move(cancellation);
  return context;
}

/// Whether `start` may come of a state that was saved after its epoch's last batch.
bool MayBeSpent(const Checkpoint& start, const std::vector<Checkpoint>& loaded) {
  return start.rows > 0 && loaded.size() == 1 && loaded[0].rank.world == start.rank.world;
}

}  // namespace

Result<std::shared_ptr<Loader>> Loader::Make(Plan plan, const LoaderOptions& options) {
  if (options.batch_size.value_or(1) < 1) {
    return Status::Invalid("batch_size must be at least 1, or None for whole blocks, not ",
                           *options.batch_size);
  }
  if (options.prefetch_batches.value_or(0) < 0) {
    return Status::Invalid("prefetch_batches must not be negative: ", *options.prefetch_batches);
  }
  if (options.epoch < 0) return Status::Invalid("epoch must not be negative: ", options.epoch);
  if (!plan.scope().is_bucketed) return std::make_shared<Loader>(std::move(plan), options);
  const std::optional<int64_t> by_default = feedrail::LoaderOptions().batch_size;
  if (options.drop_last || (options.batch_size && options.batch_size != by_default)) {
    return Status::Invalid(
        "bucket() has made this dataset's batches, so the loader takes neither batch_size nor "
        "drop_last. Pass batch_size or max_tokens to bucket().");
  }
  LoaderOptions whole_blocks = options;
  whole_blocks.batch_size.reset();
  return std::make_shared<Loader>(std::move(plan), whole_blocks);
}

Loader::Loader(Plan plan, const LoaderOptions& options)
    : plan_(std::move(plan)), options_(options), next_epoch_(options.epoch) {}

Result<Settings> Loader::Resettle() {
  ARROW_ASSIGN_OR_RAISE(Settings now, Resolve(plan_.scope().options));
  const std::scoped_lock lock(mutex_);
  std::erase_if(executables_,
                [&](const auto& each) { return each.second->settings.threads != now.threads; });
  return now;
}

Result<std::shared_ptr<const Executable>> Loader::Compiled(const Cancellation& cancellation,
                                                           const OrderingPolicy* ordering) {
  std::unique_lock lock(mutex_);
  if (executables_.contains(ordering)) return executables_.at(ordering);
  lock.unlock();
  ARROW_ASSIGN_OR_RAISE(auto executable, Compile(plan_, cancellation, Purpose::kRows, ordering));
  lock.lock();
  return executables_[ordering] = executables_[executable->settings.ordering] = executable;
}

int64_t Loader::BatchRows(const Executable& plan, Rank rank) const {
  if (plan.batches) return 0;
  // Ranks' blocks end in different places, and equal shards promise equally many batches.
  const bool must_agree =
      options_.ranks_agree && (plan.streams || (plan.has_equal_shards && rank.world > 1));
  return options_.batch_size.value_or(must_agree ? plan.usual_block_rows : 0);
}

Status Loader::Begin(Checkpoint& start, int64_t batches, const Executable& plan,
                     const StreamContext& context) const {
  ARROW_ASSIGN_OR_RAISE(start.cursor, plan.Start(start.rank, context));
  if (context.equal_counts) start.history = History{{plan.Whole(start.rank.world)}};
  if (batches == 0) return {};
  return SeekBatch(start, batches, BatchRows(plan, start.rank), options_.drop_last, plan,
                   ScratchContext(plan, start.epoch, start.rank, context.cancellation));
}

Result<Loader::Started> Loader::Start(Rank rank, Hooks hooks,
                                      const std::shared_ptr<Cancellation>& cancellation) {
  const Nanos began = Now();
  ARROW_ASSIGN_OR_RAISE(const Settings now, Resettle());
  std::unique_lock lock(mutex_);
  const std::vector<Checkpoint> loaded = loaded_;
  Checkpoint start{next_epoch_, rank};
  const bool may_move_on = !epoch_was_set_;
  const int64_t sought = sought_;
  lock.unlock();
  ARROW_ASSIGN_OR_RAISE(const auto plan, PlanOf(loaded) ? PlanOf(loaded) : Compiled(*cancellation));

  if (!loaded.empty()) {
    ARROW_ASSIGN_OR_RAISE(
        start, Resume(loaded, rank, *plan, ScratchContext(*plan, start.epoch, rank, cancellation)));
  }
  Settings settings = plan->settings;
  settings.threads = now.threads;
  settings.memory_limit = now.memory_limit;
  const auto run = std::make_shared<Run>(settings, plan->operators, began);
  StreamContext context = plan->Context(run, start.epoch, rank);
  if (!start.begun) {
    StreamContext counting = context;
    counting.cancellation = cancellation;
    ARROW_RETURN_NOT_OK(Begin(start, sought, *plan, counting));
  }
  if (plan->has_split && plan->settings.ordering->version == 1 && !loaded.empty()) {
    run->stats->Warn(
        "this loader state is from Feedrail 0.1.0. Its epoch keeps the rows that train_test_split "
        "chose then, but later epochs have others: see the changelog to keep the test set.");
  }
  ARROW_RETURN_NOT_OK(cancellation->Check());
  context.ordered = options_.preserve_order;
  context.read_ahead = options_.read_ahead;
  const PassOptions options{
      .batch_size = BatchRows(*plan, rank),
      .drop_last = options_.drop_last && options_.batch_size.has_value(),
      .prefetch_batches = options_.prefetch_batches,
      .draw_key = Hash(plan->settings.seed, context.epoch_key, start.phase, rank.rank),
      .first_place = start.rows,
      .places_are_batches = plan->batches != nullptr};
  Started started{
      Pass::Start(plan->root, start.cursor, static_cast<int>(plan->operators.size()) - 1, context,
                  options, std::move(hooks)),
      may_move_on && MayBeSpent(start, loaded)};

  Current replaced{started.pass, std::move(start), plan};
  lock.lock();
  std::swap(current_, replaced);
  next_epoch_ = current_.start.epoch + 1;
  epoch_was_set_ = false;
  loaded_.clear();
  sought_ = 0;
  lock.unlock();
  return started;
}

Status Loader::SetEpoch(int64_t epoch) {
  if (epoch < 0) return Status::Invalid("epoch must not be negative: ", epoch);
  const std::scoped_lock lock(mutex_);
  if (epoch != std::exchange(next_epoch_, epoch)) {
    loaded_.clear();
    sought_ = 0;
  }
  epoch_was_set_ = true;
  return {};
}

Status Loader::Seek(int64_t batches) {
  if (batches < 0) return Status::Invalid("seek takes a number of batches, not ", batches, ".");
  if (!options_.preserve_order && batches > 0) {
    return Status::Invalid(
        "a loader with preserve_order=False cannot seek, since its order "
        "depends on timing. Use preserve_order=True.");
  }
  Current replaced;
  const std::scoped_lock lock(mutex_);
  std::swap(current_, replaced);
  loaded_.clear();
  sought_ = batches;
  return {};
}

Result<std::optional<int64_t>> Loader::CountBatches(
    const Checkpoint& start, const Executable& plan,
    const std::shared_ptr<Cancellation>& cancellation) const {
  const int64_t batch_rows = plan.batches ? 1 : BatchRows(plan, start.rank);
  if (batch_rows == 0) return std::nullopt;
  StreamContext context = ScratchContext(plan, start.epoch, start.rank, cancellation);
  // `list(loader)` asks too, and must not cost an extra pass over the files.
  context.may_scan = plan_.scope().sharding.has_value();
  ARROW_ASSIGN_OR_RAISE(const CursorPtr cursor,
                        start.begun ? start.cursor : plan.Start(start.rank, context));
  context.counts_shares = true;
  ARROW_ASSIGN_OR_RAISE(const int64_t rows,
                        (plan.batches ? plan.batches : plan.root)->Count(cursor, context));
  if (rows == kUnknownCount || rows == kEndless) return std::nullopt;
  const bool short_batch = rows % batch_rows != 0 && !(options_.drop_last && options_.batch_size);
  return rows / batch_rows + (short_batch ? 1 : 0);
}

Result<std::optional<int64_t>> Loader::Length(Rank rank,
                                              const std::shared_ptr<Cancellation>& cancellation) {
  ARROW_ASSIGN_OR_RAISE(const auto plan, Compiled(*cancellation));
  return CountBatches({0, rank}, *plan, cancellation);
}

Result<std::optional<int64_t>> Loader::Remaining(
    Rank rank, const std::shared_ptr<Cancellation>& cancellation) {
  std::unique_lock lock(mutex_);
  const std::vector<Checkpoint> loaded = loaded_;
  Checkpoint start{next_epoch_, rank};
  const bool may_move_on = !epoch_was_set_;
  const int64_t sought = sought_;
  lock.unlock();
  ARROW_ASSIGN_OR_RAISE(auto plan, PlanOf(loaded) ? PlanOf(loaded) : Compiled(*cancellation));

  if (!loaded.empty()) {
    ARROW_ASSIGN_OR_RAISE(
        start, Resume(loaded, rank, *plan, ScratchContext(*plan, start.epoch, rank, cancellation)));
  }
  ARROW_ASSIGN_OR_RAISE(const std::optional<int64_t> batches,
                        CountBatches(start, *plan, cancellation));
  if (!batches) return batches;
  if (*batches == 0 && may_move_on && MayBeSpent(start, loaded)) {
    ARROW_ASSIGN_OR_RAISE(plan, Compiled(*cancellation));
    return CountBatches({start.epoch + 1, rank}, *plan, cancellation);
  }
  if (sought > *batches) return SeekPastEnd(sought, *batches);
  return *batches - sought;
}

Result<Checkpoint> Loader::Locate(const Current& current, int batches_ago, int64_t next_epoch,
                                  const Executable& plan, const StreamContext& context) const {
  ARROW_ASSIGN_OR_RAISE(const Pass::Progress progress, current.pass->progress(batches_ago));
  std::optional<bool> at_end = batches_ago > 0 ? false : current.pass->IsAtEnd(0);
  if (progress.batches == 0 && !(at_end == true && current.pass->stopped())) return current.start;
  if (!at_end && options_.preserve_order) {
    ARROW_ASSIGN_OR_RAISE(const int64_t left, plan.root->Count(progress.cursor, context));
    const int64_t least = options_.drop_last ? options_.batch_size.value_or(1) : 1;
    if (left != kUnknownCount) at_end = left < least;
  }
  if (!at_end) at_end = current.pass->IsAtEnd(kPeekPatience);
  if (at_end == true) return Checkpoint{next_epoch, current.start.rank};
  if (!options_.preserve_order) {
    return Status::Invalid(
        "a loader with preserve_order=False has no position in mid-epoch, since its order depends "
        "on timing. Save its state between epochs, or use preserve_order=True.");
  }
  Checkpoint checkpoint = current.start;
  checkpoint.begun = true;
  checkpoint.cursor = progress.cursor;
  checkpoint.rows += plan.batches ? progress.batches : progress.rows;
  return checkpoint;
}

Result<std::string> Loader::Save(Rank rank, int batches_ago,
                                 const std::shared_ptr<Cancellation>& cancellation) {
  std::unique_lock lock(mutex_);
  const std::vector<Checkpoint> loaded = loaded_;
  const Current current = current_;
  Checkpoint checkpoint{next_epoch_, rank};
  const bool moved_on = epoch_was_set_;
  const int64_t sought = sought_;
  lock.unlock();
  ARROW_ASSIGN_OR_RAISE(auto plan, PlanOf(loaded) ? PlanOf(loaded) : Compiled(*cancellation));

  if (!loaded.empty()) {
    ARROW_ASSIGN_OR_RAISE(
        checkpoint,
        Resume(loaded, rank, *plan, ScratchContext(*plan, checkpoint.epoch, rank, cancellation)));
  } else if (sought > 0) {
    ARROW_RETURN_NOT_OK(Begin(checkpoint, sought, *plan,
                              ScratchContext(*plan, checkpoint.epoch, rank, cancellation)));
  } else if (current.pass && !(moved_on && current.pass->stopped())) {
    plan = current.plan;
    StreamContext context =
        ScratchContext(*plan, current.start.epoch, current.start.rank, cancellation);
    context.may_scan = context.equal_counts;
    ARROW_ASSIGN_OR_RAISE(checkpoint,
                          Locate(current, batches_ago, checkpoint.epoch, *plan, context));
  }
  return EncodeState(checkpoint, *plan, *cancellation);
}

Status Loader::Load(const std::vector<std::string>& states, std::optional<Rank> rank,
                    const Cancellation& cancellation, bool allows_weights) {
  ARROW_RETURN_NOT_OK(Resettle());
  const PlanUnder plan_under = [&](const OrderingPolicy* ordering) {
    return Compiled(cancellation, ordering);
  };
  ARROW_ASSIGN_OR_RAISE(std::vector<Checkpoint> loaded,
                        DecodeStates(states, plan_, plan_under, allows_weights, cancellation));
  ARROW_ASSIGN_OR_RAISE(const int64_t epoch, EpochOf(loaded));
  if (rank) ARROW_RETURN_NOT_OK(CheckResumable(loaded, *rank));
  Current replaced;
  const std::scoped_lock lock(mutex_);
  std::swap(current_, replaced);
  loaded_ = std::move(loaded);
  sought_ = 0;
  next_epoch_ = epoch;
  epoch_was_set_ = false;
  return {};
}

}  // namespace feedrail::internal
