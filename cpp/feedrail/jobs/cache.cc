#include "feedrail/jobs/cache.h"

#include <mutex>
#include <utility>

#include "feedrail/core/random.h"
#include "feedrail/exec/compile/executable.h"
#include "feedrail/exec/compile/prepare.h"
#include "feedrail/jobs/identity.h"
#include "feedrail/jobs/staging.h"
#include "feedrail/plan/facts.h"
#include "feedrail/plan/streams.h"

namespace feedrail::internal {

class CachedPlan {
 public:
  explicit CachedPlan(CacheRequest request) : request_(std::move(request)) {}

  Result<SourcePtr> Open(const OpenContext& context) {
    ARROW_ASSIGN_OR_RAISE(const auto opening, LockPatiently(opening_, *context.cancellation));
    if (!opened().source) {
      ARROW_ASSIGN_OR_RAISE(const Plan plan, PlanToCache(request_, false));
      ARROW_ASSIGN_OR_RAISE(Described found, Describe(plan, *context.cancellation));
      const uint64_t identity = found.staging.identity();
      ARROW_ASSIGN_OR_RAISE(auto rows,
                            StagedRows::Get(std::move(found.staging), *context.cancellation));
      RowLayout layout = rows->layout();
      layout.fingerprint = found.fingerprint;
      layout.content = std::move(found.content);
      const std::scoped_lock lock(mutex_);
      opened_ = {MakeRowSource(std::move(rows), std::move(layout)), identity};
    }
    return opened().source(context);
  }

  uint64_t identity() const { return opened().identity; }

  /// Nothing if the entry is there. Else its columns, which are null if only running can tell.
  Result<std::optional<SchemaPtr>> SchemaIfUnmade(const Cancellation& cancellation) const {
    if (opened().source) return std::nullopt;
    ARROW_ASSIGN_OR_RAISE(const Plan plan, PlanToCache(request_, false));
    ARROW_ASSIGN_OR_RAISE(const Plan seen, WithoutUnmadeCaches(plan, cancellation));
    ARROW_ASSIGN_OR_RAISE(const Described found, Describe(seen, cancellation));
    if (&seen.root() == &plan.root() && StagedRows::Exists(found.staging)) return std::nullopt;
    return found.staging.schema;
  }

 private:
  struct Opened {
    OpenSource source;
    uint64_t identity = 0;
  };

  struct Described {
    StagingRequest staging;
    /// For loader states, which unlike entries outlast a move of the files.
    uint64_t fingerprint = 0;
    std::shared_ptr<const ContentStamper> content;
  };

  Opened opened() const {
    const std::scoped_lock lock(mutex_);
    return opened_;
  }

  static Result<Plan> PlanToCache(const CacheRequest& request, bool runs) {
    ARROW_ASSIGN_OR_RAISE(const Plan plan, request.plan(runs));
    ARROW_ASSIGN_OR_RAISE(const Settings own, Resolve({.seed = request.seed}));
    ARROW_ASSIGN_OR_RAISE(const Plan seeded,
                          plan.Then(kOptionsStep, PlanOptions{.seed = own.seed}));
    return seeded.On(plan.executor());
  }

  Result<Described> Describe(const Plan& plan, const Cancellation& cancellation) const {
    ARROW_ASSIGN_OR_RAISE(const Settings settings, Resolve(plan.scope().options));
    ARROW_ASSIGN_OR_RAISE(const BoundPlan bound, PrepareScans(plan, settings, cancellation));
    ARROW_ASSIGN_OR_RAISE(const RowsIdentity identity,
                          IdentifyRows(bound.root, settings, cancellation));
    Described found{StagingRequestFor(bound.root),
                    Hash(HashText(request_.key), bound.plan_fingerprint, bound.files_fingerprint),
                    bound.contents.empty() ? nullptr : bound.contents[0]};
    StagingRequest& staging = found.staging;
    staging.input = [request = request_](const Cancellation& stop) -> Result<StagingInput> {
      ARROW_ASSIGN_OR_RAISE(const Plan runnable, PlanToCache(request, true));
      ARROW_ASSIGN_OR_RAISE(const auto compiled, Compile(runnable, stop));
      const auto run = std::make_shared<Run>(compiled->settings, compiled->operators, Now());
      const uint64_t epoch_key = compiled->Context(run, 0, {}).epoch_key;
      // The nodes may refer to the plan's steps.
      const auto both = std::make_shared<std::pair<Plan, NodePtr>>(runnable, compiled->root);
      return StagingInput{NodePtr(both, both->second.get()),
                          compiled->settings,
                          compiled->operators,
                          epoch_key,
                          compiled->purpose,
                          compiled->plan_fingerprint};
    };
    staging.observer = request_.observer;
    staging.folder = request_.folder;
    ARROW_ASSIGN_OR_RAISE(const std::string arguments, request_.arguments());
    const std::string key = request_.key + arguments;
    staging.name = {HashText(key, identity.plan), HashText(key, identity.content)};
    staging.is_users_folder = true;
    return found;
  }

  const CacheRequest request_;
  std::mutex opening_;
  mutable std::mutex mutex_;
  Opened opened_;
};

Result<SourcePtr> CacheOpener::operator()(const OpenContext& context) const {
  return cache->Open(context);
}

namespace {

const CachedPlan* CacheOf(const SourceOptions* source) {
  const CacheOpener* opener = CacheOpener::Of(source);
  return opener != nullptr ? opener->cache.get() : nullptr;
}

class UnmadeCacheSource final : public Source {
 public:
  explicit UnmadeCacheSource(SchemaPtr schema) : info_{.schema = std::move(schema)} {}

  const SourceInfo& info() const override { return info_; }

  Result<std::unique_ptr<SplitReader>> Open(int64_t /*split*/, int64_t /*first_row*/,
                                            const ReadContext& /*context*/) const override {
    return Status::Invalid("a cache that has not been made has no splits.");
  }

  Result<std::vector<int64_t>> CountBlocks(int64_t /*split*/,
                                           const ReadContext& /*context*/) const override {
    return std::vector<int64_t>();
  }

 private:
  SourceInfo info_;
};

using PlanReplacer =
    std::function<Result<std::optional<Plan>>(const PlanNode&, std::vector<Plan>&)>;

/// Builds the plan again where `replace`, which gets a step and its new inputs, gives another.
Result<Plan> WithStepsReplaced(const Plan& plan, const PlanReplacer& replace) {
  const PlanNode& node = plan.root();
  std::vector<Plan> inputs;
  bool is_same = true;
  for (const Plan& input : node.inputs) {
    ARROW_ASSIGN_OR_RAISE(Plan replaced, WithStepsReplaced(input, replace));
    is_same = is_same && &replaced.root() == &input.root();
    inputs.push_back(std::move(replaced));
  }
  ARROW_ASSIGN_OR_RAISE(std::optional<Plan> other, replace(node, inputs));
  if (other) return *std::move(other);
  return is_same ? plan : Plan::Make(*node.type, node.options, std::move(inputs));
}

}  // namespace

OpenSource MakeCacheSource(Plan plan, CacheRequest request) {
  return CacheOpener{std::move(plan), std::make_shared<CachedPlan>(std::move(request))};
}

std::optional<uint64_t> EntryOfCache(const SourceOptions& source) {
  const CachedPlan* cache = CacheOf(&source);
  return cache != nullptr ? std::optional(cache->identity()) : std::nullopt;
}

Result<Plan> WholePlanToCache(const Plan& plan) {
  if (plan.scope().is_bucketed) {
    return Status::Invalid("cache keeps rows, not batches. Call it before bucket().");
  }
  if (RepeatsWithoutLimit(plan)) {
    return Status::Invalid(
        "cache needs all the rows, but the dataset repeats for ever. Cache "
        "before repeat().");
  }
  if (!plan.scope().sharding) return plan;
  const Status refusal = Status::Invalid(
      "cache keeps the rows of all ranks, so it cannot follow rows_per_rank, mask_column or a "
      "limit for each rank. Call shard() after cache().");
  if (plan.scope().sharding->rows_per_rank || HasLimitPerRank(plan)) return refusal;
  return WithStepsReplaced(
      plan, [&](const PlanNode& node, std::vector<Plan>& inputs) -> Result<std::optional<Plan>> {
        if (node.as<MaskOptions>() != nullptr) return refusal;
        return node.type == &kShardStep ? std::optional(inputs[0]) : std::nullopt;
      });
}

Result<Plan> WithoutUnmadeCaches(const Plan& plan, const Cancellation& cancellation) {
  return WithStepsReplaced(
      plan, [&](const PlanNode& node, std::vector<Plan>&) -> Result<std::optional<Plan>> {
        const CachedPlan* cache = CacheOf(node.as<SourceOptions>());
        if (cache == nullptr) return std::nullopt;
        ARROW_ASSIGN_OR_RAISE(const std::optional<SchemaPtr> schema,
                              cache->SchemaIfUnmade(cancellation));
        if (!schema) return std::nullopt;
        const OpenSource open = [schema](const OpenContext&) -> SourcePtr {
          return std::make_shared<UnmadeCacheSource>(*schema);
        };
        return Plan::Make(kSourceStep, SourceOptions{.name = "cache, not yet made",
                                                     .open = std::make_shared<OpenSource>(open)});
      });
}

}  // namespace feedrail::internal
