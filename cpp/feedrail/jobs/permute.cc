// shuffle(window="all"): a source whose splits are stretches of a permutation of the input's rows.

#include <arrow/type.h>

#include <algorithm>
#include <bit>
#include <deque>
#include <map>
#include <mutex>
#include <numeric>

#include "feedrail/core/permutation.h"
#include "feedrail/jobs/deferred_node.h"
#include "feedrail/jobs/identity.h"
#include "feedrail/jobs/in_place.h"
#include "feedrail/jobs/staging.h"
#include "feedrail/plan/facts.h"
#include "feedrail/plan/streams.h"
#include "feedrail/storage/mapped_file.h"

namespace feedrail::internal {
namespace {

/// So that the arithmetic on splits stays quick for any number of rows.
constexpr int64_t kMostPermutedSplits = int64_t{1} << 16;

/// Blocks follow from it, and a function's draws from those, so it ignores the few bytes by which
/// two stagings of the same rows may differ.
int64_t RoundedRowBytes(int64_t bytes) {
  return static_cast<int64_t>(
      std::bit_ceil<uint64_t>(std::max(bytes, kBlockBytes / kMostRandomRows)));
}

/// Rows in an order that ReadContext::epoch_key decides. It always gives all of their columns.
class PermutedRows final : public RowStore {
 public:
  using TakeRows = std::function<Result<BatchPtr>(RowList, const ReadContext&)>;

  PermutedRows(int64_t count, int64_t row_bytes, uint64_t key, TakeRows take)
      : count_(count), row_bytes_(RoundedRowBytes(row_bytes)), key_(key), take_(std::move(take)) {}

  Result<BatchPtr> Take(RowList places, const std::vector<int>& /*columns*/,
                        const ReadContext& context) const override {
    std::vector<int64_t> rows(places.size());
    std::ranges::transform(places, rows.begin(),
                           Permutation(count_, Hash(key_, context.epoch_key)));
    return take_(rows, context);
  }

  int64_t Bytes(int64_t /*first*/, int64_t count) const override { return count * row_bytes_; }

 private:
  int64_t count_;
  int64_t row_bytes_;
  uint64_t key_;
  TakeRows take_;
};

int FirstSourceOf(const Bound& bound) {
  return bound.inputs.empty() ? bound.id : FirstSourceOf(bound.inputs[0]);
}

/// Adds the work of the run that staged the rows to the statistics of the one that reads them.
void AddStagingWork(const Report& staging, Report& report) {
  for (size_t op = 0; op < staging.operators.size(); ++op) {
    const OperatorReport& done = staging.operators[op];
    OperatorReport& all = report.operators[op];
    all.elapsed += done.elapsed;
    for (const auto summary : {&OperatorReport::wall, &OperatorReport::cpu, &OperatorReport::rows,
                               &OperatorReport::bytes}) {
      (all.*summary).Merge(done.*summary);
    }
    all.storage += done.storage;
    all.skipped += done.skipped;
    all.concurrency = std::max(all.concurrency, done.concurrency);
    all.peak_memory = std::max(all.peak_memory, done.peak_memory);
    for (const auto& [node, tasks] : done.tasks_per_node) all.tasks_per_node[node] += tasks;
  }
  report.io.Merge(staging.io);
}

class PermuteNode final : public DeferredNode {
 public:
  PermuteNode(const Lowering& lowering, const PermuteOptions& options, bool is_in_place)
      : DeferredNode(lowering, is_in_place ? FirstSourceOf(lowering.bound) : lowering.bound.id),
        rows_(lowering.input(0, {.ordering = lowering.settings.ordering})),
        key_(lowering.Key(options.seed)),
        observer_(options.observer),
        is_in_place_(is_in_place),
        varies_(VariesByEpoch(input())) {}

  Result<StreamPtr> Open(const CursorPtr& cursor, const StreamContext& context) const override {
    // Rows without columns have no order.
    const bool is_bare = input().schema && input().schema->num_fields() == 0;
    if (!cursor && is_bare && context.purpose == Purpose::kCount) {
      return rows_->Open(nullptr, context);
    }
    return DeferredNode::Open(cursor, context);
  }

  Result<int64_t> Count(const CursorPtr& cursor, const StreamContext& context) const override {
    if (cursor) return DeferredNode::Count(cursor, context);
    ARROW_ASSIGN_OR_RAISE(const int64_t count, CountUnread(context, context.count));
    if (count != kUnknownCount || !context.may_scan) return count;
    // A repeat takes this for the count of each repetition. Only equal shards check that it is.
    if (varies_ && context.count == CountKind::kExact && !context.equal_counts) return count;
    return DeferredNode::Count(cursor, context);
  }

 private:
  /// The source's node for one epoch, or for all if the rows are the same in each.
  struct Prepared {
    int64_t count = 0;
    NodePtr node;
    bool can_read = false;
    std::shared_ptr<const StagedRows> staged;
  };

  /// What counting needs of rows that were staged. A state may be saved when their file is gone.
  struct Seen {
    uint64_t epoch_key = 0;
    SchemaPtr schema;
    int64_t rows = 0;
    int64_t row_bytes = 0;
  };
  static constexpr size_t kMostSeenPasses = 1024;

  Result<NodePtr> NodeFor(const StreamContext& context, bool reads) const override {
    ARROW_ASSIGN_OR_RAISE(const auto lock, LockPatiently(mutex_, *context.cancellation));
    std::weak_ptr<const Prepared>& kept = prepared_[varies_ ? context.epoch_key : 0];
    std::shared_ptr<const Prepared> prepared = kept.lock();
    if (!prepared || (reads && !prepared->can_read)) {
      ARROW_ASSIGN_OR_RAISE(prepared, Prepare(context, reads));
      kept = prepared;
    }
    (prepared->can_read ? latest_ : latest_outline_) = prepared;
    std::erase_if(prepared_, [](const auto& entry) { return entry.second.expired(); });
    if (context.equal_counts && equal_count_.value_or(prepared->count) != prepared->count) {
      return UnequalShards("the steps before shuffle(window='all') gave " +
                           std::to_string(*equal_count_) + " rows in one pass and " +
                           std::to_string(prepared->count) + " in another");
    }
    if (context.equal_counts) equal_count_ = prepared->count;
    if (reads && !context.dry_run && prepared->staged) {
      if (const std::optional<Report> staging = prepared->staged->TakeReport()) {
        context.run->stats->Update([&](Report& report) { AddStagingWork(*staging, report); });
      }
    }
    return NodePtr(prepared, prepared->node.get());
  }

  /// The input's rows, if metadata tells them.
  Result<int64_t> CountUnread(const StreamContext& context,
                              CountKind kind = CountKind::kExact) const {
    StreamContext whole{.run = context.run, .cancellation = context.cancellation};
    whole.epoch_key = context.epoch_key;
    whole.count = kind;
    whole.may_scan = false;
    return rows_->Count(nullptr, whole);
  }

  Result<std::shared_ptr<const Prepared>> Prepare(const StreamContext& context, bool reads) const {
    RowLayout layout{.schema = input().schema};
    std::shared_ptr<const StagedRows> staged;
    PermutedRows::TakeRows take;
    int64_t row_bytes = 0;
    ARROW_ASSIGN_OR_RAISE(layout.rows, reads || varies_ ? kUnknownCount : CountUnread(context));
    const auto seen = std::ranges::find(seen_, context.epoch_key, &Seen::epoch_key);
    if (layout.rows != kUnknownCount && layout.schema) {
      // Sharing the rows out takes only their number.
    } else if (!reads && seen != seen_.end()) {
      layout = {.schema = seen->schema, .rows = seen->rows};
      row_bytes = seen->row_bytes;
    } else if (is_in_place_) {
      const int64_t mapped_before = MappedFile::BytesInProcess();
      ARROW_ASSIGN_OR_RAISE(
          const RowAccessPtr rows,
          OpenInPlace(input(), settings(), *context.cancellation, &layout.cache_bytes));
      layout.rows = rows->num_rows();
      layout.cache_bytes += std::max<int64_t>(0, MappedFile::BytesInProcess() - mapped_before);
      row_bytes = MeanRowBytes(layout.rows, std::bind_front(&RowAccess::BytesOfRow, rows));
      take = std::bind_front(&RowAccess::Take, rows);
    } else {
      latest_.reset();  // Its file may have the room that this one needs.
      ARROW_ASSIGN_OR_RAISE(staged, Stage(context));
      layout = staged->layout();
      row_bytes = staged->Bytes(0, layout.rows) / std::max<int64_t>(1, layout.rows);
      seen_.push_front({context.epoch_key, layout.schema, layout.rows, row_bytes});
      if (seen_.size() > kMostSeenPasses) seen_.pop_back();
      std::vector<int> columns(layout.schema->num_fields());
      std::iota(columns.begin(), columns.end(), 0);
      take = [staged, columns](RowList rows, const ReadContext& reading) {
        return staged->Take(rows, columns, reading);
      };
    }
    // Cursors name splits, so those must be the same whether or not the rows have been seen.
    const int64_t usual_bytes = varies_ ? row_bytes : EstimateSize(input()).row_bytes;
    layout.split_rows = std::max(settings().ordering->block_bytes / RoundedRowBytes(usual_bytes),
                                 layout.rows / kMostPermutedSplits + 1);
    Prepared prepared{.count = layout.rows, .can_read = take != nullptr, .staged = staged};
    // A random block may get several of the largest rows, so it aims lower where their sizes vary.
    if (!FixedRowBytes(layout.schema)) row_bytes *= 4;
    auto store = std::make_shared<PermutedRows>(layout.rows, row_bytes, key_, std::move(take));
    ARROW_ASSIGN_OR_RAISE(prepared.node,
                          NodeOver(MakeRowSource(std::move(store), std::move(layout))));
    return std::make_shared<const Prepared>(std::move(prepared));
  }

  /// Only rows that follow from their identity alone get a name, by which other runs find them.
  Result<std::shared_ptr<const StagedRows>> Stage(const StreamContext& context) const {
    if (input().Any([](const Bound& each) { return each.as<MaskOptions>() != nullptr; })) {
      return Status::Invalid(
          "shuffle(window='all') would stage the mask_column of shard() with the rows. Call "
          "shard() after shuffle().");
    }
    StagingInput rows{
        rows_, settings(), {}, context.epoch_key, context.purpose, context.plan_fingerprint};
    for (const OperatorReport& op : context.run->stats->Snapshot().operators) {
      rows.operators.push_back(op.info);
    }
    const MemoryBudget& budget = *context.run->budget;
    rows.settings.memory_limit = std::max(budget.limit() - budget.used(), budget.limit() / 4 + 1);
    StagingRequest request = StagingRequestFor(input());
    request.input = [rows = std::move(rows)](const Cancellation&) { return rows; };
    if (observer_) request.observer = *observer_;
    request.folder = UserCacheFolder(settings().cache);
    if (!request.folder.empty()) request.folder += "/feedrail-staged-1";
    if (!varies_ && !input().Any(IsWithoutFiles)) {
      ARROW_ASSIGN_OR_RAISE(const RowsIdentity identity,
                            IdentifyRows(input(), settings(), *context.cancellation));
      if (identity.is_exact) request.name = {identity.plan, identity.content};
    }
    return StagedRows::Get(std::move(request), *context.cancellation);
  }

  /// Rows in memory are not left on a disk unasked.
  static bool IsWithoutFiles(const Bound& bound) {
    return bound.read != nullptr && bound.as<FileReadOptions>() == nullptr;
  }

  NodePtr rows_;
  uint64_t key_;
  std::shared_ptr<const StagingObserver> observer_;
  bool is_in_place_;
  bool varies_;

  mutable std::mutex mutex_;
  /// By the epoch's key. Each lasts while it is read, and the latest until the next is made.
  mutable std::map<uint64_t, std::weak_ptr<const Prepared>> prepared_;
  mutable std::shared_ptr<const Prepared> latest_;
  mutable std::shared_ptr<const Prepared> latest_outline_;  ///< Of those that cannot read.
  mutable std::deque<Seen> seen_;
  mutable std::optional<int64_t> equal_count_;
};

class PermuteOperator final : public StreamOperator {
 public:
  explicit PermuteOperator(const PermuteOptions& options)
      : StreamOperator("shuffle", "shuffle(" + SeedText(options.seed) + ", window='all')"),
        options_(options) {}

  Properties properties() const override {
    return {.count = CountEffect::kKeeps,
            .picks_by_position = false,
            .draws_order = true,
            .repeats_rows = false};
  }
  Result<SchemaPtr> OutputSchema(const SchemaPtr& input) const override { return input; }
  std::optional<Names> NeededColumns(const Names& wanted) const override { return wanted; }

  /// Fewer rows would be permuted in another way, and staged again for each later filter.
  std::optional<std::string> PredicateInput(const std::string& /*output*/) const override {
    return {};
  }

  NodePtr Lower(const Lowering& lowering) const override {
    return std::make_shared<PermuteNode>(lowering, options_,
                                         IsReadInPlace(lowering.bound.inputs[0]));
  }

 private:
  PermuteOptions options_;
};

Result<StepPtr> MakePermute(PermuteOptions& options, PlanDraft& draft) {
  if (draft.inputs.size() != 1) return Status::Invalid("shuffle takes one dataset.");
  if (RepeatsWithoutLimit(draft.inputs[0])) {
    return Status::Invalid(
        "shuffle(window='all') needs all the rows, but the dataset repeats for ever. Shuffle "
        "before repeat(): each repetition then has an order of its own.");
  }
  if (HasLimitPerRank(draft.inputs[0])) {
    return Status::Invalid(
        "shuffle(window='all') cannot follow a limit for each rank, whose rows depend on the world "
        "size. Shuffle first, or limit before shard().");
  }
  draft.scope.shuffles = true;
  return std::make_shared<PermuteOperator>(options);
}

}  // namespace

void Visit(Fields& field, PermuteOptions& x) {
  field("seed", x.seed);
  field("observer", x.observer, kUnhashed);
}

FEEDRAIL_REGISTER(StepType, kPermuteStep, StepType::MadeBy<PermuteOptions, MakePermute>("permute"));

}  // namespace feedrail::internal
