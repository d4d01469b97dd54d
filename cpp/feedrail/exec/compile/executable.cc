#include "feedrail/exec/compile/executable.h"

#include <arrow/type.h>

#include <algorithm>
#include <utility>

#include "feedrail/core/batch_rows.h"
#include "feedrail/core/random.h"
#include "feedrail/exec/compile/explain.h"
#include "feedrail/exec/compile/local_executor.h"
#include "feedrail/exec/compile/lower.h"
#include "feedrail/exec/compile/prepare.h"
#include "feedrail/exec/operators/block_requirements.h"
#include "feedrail/exec/operators/deal.h"
#include "feedrail/exec/operators/equal_shards.h"
#include "feedrail/exec/operators/unbatch.h"
#include "feedrail/exec/operators/virtual_ranks.h"
#include "feedrail/operators/function.h"
#include "feedrail/operators/sample.h"
#include "feedrail/plan/facts.h"

namespace feedrail::internal {
namespace {

/// What is known of the number of rows that a plan gives.
struct Countability {
  CountEffect effect = CountEffect::kComputable;
  std::string obstacle;  ///< Names the step that is worst in this respect.
  bool splits_are_chosen = true;
  bool has_sample = false;  ///< At a fixed rate, which `effect` leaves out.
  bool may_skip = false;

  void Note(CountEffect found, const std::string& cause) {
    if (found <= effect) return;
    effect = found;
    obstacle = cause;
  }

  void Add(const Bound& bound) {
    const std::string name = bound.node->step->info().name;
    if (bound.read != nullptr) {
      splits_are_chosen = splits_are_chosen && bound.scan->info().splits_are_chosen;
      if (bound.scan->info().counting == SourceInfo::Counting::kImpossible) {
        Note(CountEffect::kChanges, "the rows of " + name + " cannot be counted beforehand");
      } else if (bound.read->facts().errors.skip) {
        may_skip = true;
        Note(CountEffect::kUsuallyKeeps, name + " may skip rows");
      }
    } else if (FixedRateOf(bound.step())) {
      has_sample = true;
    } else if (!bound.is_in_source) {
      const FunctionOptions* function = FunctionOptionsOf(bound.step());
      may_skip = may_skip || (function != nullptr && function->errors.skip);
      const bool is_split = bound.as<SplitOptions>() != nullptr;
      Note(bound.step().properties().count,
           name + (is_split ? " follows a limit" : " changes the number of rows"));
    }
    for (const Bound& input : bound.inputs) Add(input);
  }
};

/// After a function, such as one that turns paths into images, the rows may be of any size.
int64_t UsualBlockRows(const Bound& root, const OrderingPolicy& ordering) {
  const int64_t row_bytes = EstimateSize(root).row_bytes;
  const int64_t few = ordering.functions.usual_rows;
  const int64_t rows = row_bytes > 0 ? std::max<int64_t>(1, ordering.block_bytes / row_bytes) : few;
  return RunsUserCode(root) ? std::min(rows, few) : rows;
}

void AddSharding(Executable& plan, const Sharding& sharding, const Bound& root,
                 const Countability& count) {
  const bool equal = sharding.remainder != Remainder::kKeep;
  const bool masks = root.Any([](const Bound& each) { return each.as<MaskOptions>() != nullptr; });
  plan.rows_per_rank = sharding.rows_per_rank;
  plan.streams = sharding.streams;
  plan.has_equal_shards = equal || plan.rows_per_rank;
  // `rows_per_rank` is how the user allows counts to change.
  const bool is_counted = plan.rows_per_rank ? count.effect == CountEffect::kComputable
                                             : equal && count.effect != CountEffect::kChanges;
  // A mask tells only the repeats of a rank that wraps around, so skips are made up by those.
  const bool is_by_chance = count.has_sample || (masks && count.may_skip);
  plan.is_foreseeable = is_counted && !is_by_chance;
  plan.has_expected_count = is_counted && is_by_chance && !plan.rows_per_rank;
  plan.explanation += sharding.Describe() + "  (at the sources)\n";

  const EqualShardsOptions options{equal,
                                   sharding.remainder == Remainder::kPad,
                                   plan.rows_per_rank,
                                   count.obstacle,
                                   plan.has_expected_count,
                                   PassTraits::Of(root)};
  plan.root = MakeEqualShardsNode(std::move(plan.root), options);
  if (!plan.streams) return;
  plan.root = MakeStreamsNode(std::move(plan.root), root.id, *plan.streams, options);
}

void AddLimitsPerRank(const Bound& bound, std::vector<int64_t>& limits) {
  for (const Bound& input : bound.inputs) AddLimitsPerRank(input, limits);
  const auto* limit = bound.as<LimitOptions>();
  if (limit != nullptr && limit->per_rank) limits.push_back(limit->rows);
}

void AddDealing(Executable& plan, const Plan& whole, const Bound& root) {
  const Sharding& sharding = whole.scope().sharding.value();
  plan.streams = sharding.streams;
  plan.has_equal_shards = plan.is_dealt_at_end = true;
  plan.last_mix = kNoOperator;
  plan.explanation += sharding.Describe() + "  (at the end: every rank runs all the above)\n";
  DealOptions options{.streams = sharding.streams,
                      .pad = sharding.remainder == Remainder::kPad,
                      .splits_batches = whole.scope().is_bucketed};
  AddLimitsPerRank(root, options.limits_per_rank);
  plan.root = MakeDealNode(std::move(plan.root), root.id, std::move(options));
}

}  // namespace

StreamContext Executable::Context(std::shared_ptr<Run> run, int64_t epoch, Rank rank) const {
  StreamContext context{.cancellation = run->cancellation,
                        .epoch_key = Hash(HashText("epoch"), epoch),
                        .equal_counts = is_foreseeable && IsShared(rank),
                        .is_foreseeable = is_foreseeable,
                        .checks_counts = has_expected_count && IsShared(rank),
                        .place = {rank.rank, rank.world},
                        .weighting = weighting(),
                        .last_mix = last_mix,
                        .purpose = purpose,
                        .plan_fingerprint = plan_fingerprint};
  context.run = std::move(run);
  return context;
}

Result<CursorPtr> Executable::Start(Rank rank, const StreamContext& context) const {
  if (rank.world == 1 && !rows_per_rank && !streams) return nullptr;
  ShardAssigner assigner{rank.rank, rank.world};
  return root->ShareOf({nullptr}, assigner, context);
}

CursorPtr Executable::Whole(int64_t world) const {
  if (!rows_per_rank) return nullptr;
  return streams ? WholeStreams(*rows_per_rank, world) : WholeEqualShards(*rows_per_rank, world);
}

Result<std::shared_ptr<const Executable>> Compile(const Plan& plan,
                                                  const Cancellation& cancellation, Purpose purpose,
                                                  const OrderingPolicy* ordering) {
  auto out = std::make_shared<Executable>();
  ARROW_ASSIGN_OR_RAISE(out->settings, Resolve(plan.scope().options));
  if (ordering != nullptr) out->settings.ordering = ordering;
  ARROW_ASSIGN_OR_RAISE(const Plan whole, PlanFor(plan, purpose));
  ARROW_ASSIGN_OR_RAISE(BoundPlan bound, PrepareScans(whole, out->settings, cancellation));
  const std::optional<Sharding> sharding = ShardingOfSources(whole);
  out->executor = plan.executor() ? plan.executor() : LocalExecutor();
  out->purpose = purpose;

  Countability count;
  count.Add(bound.root);
  const bool is_bucketed = whole.scope().is_bucketed;
  out->root = Lower(bound.root, out->settings, sharding, out->executor,
                    purpose != Purpose::kWrite || is_bucketed);
  out->operators = std::move(bound.operators);
  out->schema = bound.root.schema;
  out->plan_fingerprint = out->state_fingerprint = bound.plan_fingerprint;
  out->released_fingerprint = bound.released_fingerprint;
  out->files_fingerprint = bound.files_fingerprint;
  out->contents = std::move(bound.contents);
  out->explanation = Explain(bound.root);
  out->splits_are_chosen = count.splits_are_chosen;
  out->usual_block_rows = UsualBlockRows(bound.root, *out->settings.ordering);
  out->has_split =
      bound.root.Any([](const Bound& each) { return each.as<SplitOptions>() != nullptr; });
  for (const PlanNode* mix : MixesOf(plan)) out->mixes.push_back(HistoryOf(*mix->as<MixOptions>()));
  out->last_mix = LastMixOf(bound.root);
  if (sharding) AddSharding(*out, *sharding, bound.root, count);
  if (IsDealtAtEnd(whole)) AddDealing(*out, whole, bound.root);
  if (out->streams) {
    out->state_fingerprint = Hash(out->state_fingerprint, *out->streams);
    out->released_fingerprint = out->state_fingerprint;
  }
  if (is_bucketed) {
    out->batches = std::exchange(out->root, MakeUnbatchNode(out->root, bound.root.id));
    if (out->schema) out->schema = SchemaInsideBatches(*out->schema);
  }
  return out;
}

}  // namespace feedrail::internal
