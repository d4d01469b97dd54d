#include "feedrail/plan/rewrite/rows.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "feedrail/core/random.h"
#include "feedrail/exec/compile/lower.h"
#include "feedrail/exec/scan/read_ahead.h"
#include "feedrail/exec/scan/scan.h"
#include "feedrail/formats/source_decorator.h"
#include "feedrail/operators/function.h"
#include "feedrail/storage/session.h"

namespace feedrail::internal {
namespace {

template <typename Test>
bool AnyStep(const Bound& bound, const Test& test) {
  return test(bound) || std::ranges::any_of(
                            bound.inputs, [&](const Bound& input) { return AnyStep(input, test); });
}

/// The source whose first rows are the first rows of `bound`, if there is one and it can be
/// counted. Steps up to `allowed` are taken to keep the count.
Bound* SourceInStepWith(Bound& bound, CountEffect allowed) {
  if (const auto* read = bound.as<step::Read>()) {
    const bool countable = bound.source->info().counting != SourceInfo::Counting::kImpossible;
    return countable && !read->source->errors().skip ? &bound : nullptr;
  }
  const bool in_step = bound.is_in_source || (bound.op && bound.op->count_effect() <= allowed);
  return in_step ? SourceInStepWith(bound.inputs[0], allowed) : nullptr;
}

class RowPushdown {
 public:
  RowPushdown(const std::optional<Sharding>& sharding, const Settings& settings,
              const Cancellation& cancellation)
      : sharding_(sharding),
        io_(settings.cache, cancellation),
        counting_(CountingContext(cancellation, {}, io_.get())) {}

  /// Which side a row is on must not depend on whether a plan is sharded, so this comes first.
  Status PushSplits(Bound& bound) {
    for (Bound& input : bound.inputs) ARROW_RETURN_NOT_OK(PushSplits(input));
    if (bound.as<step::Split>() == nullptr) return {};
    ARROW_RETURN_NOT_OK(PushLimits(bound.inputs[0], CountEffect::kKeeps));
    if (AnyStep(bound.inputs[0], [](const Bound& below) {
          return below.as<step::Limit>() != nullptr && below.as<step::Limit>()->per_rank;
        })) {
      return Status::Invalid(
          "train_test_split cannot follow a limit for each rank, whose rows depend on the world "
          "size. Split first, or limit before shard().");
    }
    const bool blocked = AnyStep(bound.inputs[0], [](const Bound& below) {
      return below.as<step::Limit>() != nullptr && !below.is_in_source;
    });
    if (!blocked) {
      std::vector<uint64_t> sources;
      Sample(bound, bound.inputs[0], sources);
      bound.is_in_source = true;
    } else if (AnyStep(bound.inputs[0], [](const Bound& below) {
                 return below.as<step::Shuffle>() != nullptr || below.as<step::Mix>() != nullptr;
               })) {
      return Status::Invalid(
          "train_test_split cannot follow both a shuffle and a limit, whose rows change from epoch "
          "to epoch. Split first, or materialize() the limited rows.");
    } else if (AnyStep(bound.inputs[0],
                       [](const Bound& below) { return below.as<step::Repeat>() != nullptr; })) {
      return Status::Invalid(
          "train_test_split cannot follow both a repeat and a limit: a row's repetitions would "
          "fall on both sides. Split first.");
    }
    return {};
  }

  Status PushForSharding(Bound& root) {
    ARROW_RETURN_NOT_OK(PushFilters(root));
    const bool checked = sharding_->remainder != Remainder::kKeep && !sharding_->rows_per_rank;
    return PushLimits(root, checked ? CountEffect::kUsuallyKeeps : CountEffect::kKeeps);
  }

 private:
  /// `sources` are the fingerprints met so far. A source that is read twice is split alike.
  static void Sample(const Bound& split, Bound& below, std::vector<uint64_t>& sources) {
    for (Bound& input : below.inputs) Sample(split, input, sources);
    if (!below.source) return;
    sources.push_back(below.source->info().fingerprint);
    const auto number = std::ranges::find(sources, sources.back()) - sources.begin();
    below.source = SampleOf(below.source, SampleFor(split), static_cast<int>(number), split.id);
  }

  Status PushLimits(Bound& bound, CountEffect allowed) {
    for (Bound& input : bound.inputs) ARROW_RETURN_NOT_OK(PushLimits(input, allowed));
    const auto* limit = bound.as<step::Limit>();
    if (limit == nullptr || limit->per_rank || bound.is_in_source) return {};
    Bound* read = SourceInStepWith(bound.inputs[0], allowed);
    if (read == nullptr) return {};
    ARROW_ASSIGN_OR_RAISE(read->source, HeadOf(read->source, limit->rows, counting_));
    for (Bound* between = &bound; between != read; between = between->inputs.data()) {
      between->count_is_promised = true;
    }
    bound.is_in_source = true;
    return {};
  }

  /// Takes the outermost filter that has only native steps between it and a source.
  Status PushFilters(Bound& bound) {
    Bound* read = &bound;
    while (read->op ? FunctionOptionsOf(*read->op) == nullptr : read->is_in_source) {
      read = read->inputs.data();
    }
    const bool filters = bound.op && bound.op->count_effect() == CountEffect::kChanges;
    if (!filters || !read->source || !read->schema ||
        read->source->info().counting == SourceInfo::Counting::kImpossible) {
      for (Bound& input : bound.inputs) ARROW_RETURN_NOT_OK(PushFilters(input));
      return {};
    }
    Bound counting = bound;
    ARROW_RETURN_NOT_OK(PushColumnsDown(counting, Names()));
    auto [source, steps] = Flatten(bound);
    auto [counting_source, counting_steps] = Flatten(counting);
    read->source = Through(std::move(source), std::move(steps), bound.schema,
                           std::move(counting_source), std::move(counting_steps));
    for (Bound* between = &bound; between != read; between = between->inputs.data()) {
      between->is_in_source = true;
    }
    return {};
  }

  static std::pair<SourcePtr, std::vector<SegmentStep>> Flatten(const Bound& bound) {
    if (bound.source) return {bound.source, {}};
    auto flat = Flatten(bound.inputs[0]);
    if (bound.op) flat.second.push_back({.op = bound.op, .id = bound.id, .keep = bound.keep});
    return flat;
  }

  const std::optional<Sharding>& sharding_;
  ScopedSession io_;
  ReadContext counting_;
};

}  // namespace

Status PushRowsDown(Bound& root, const std::optional<Sharding>& sharding, const Settings& settings,
                    const Cancellation& cancellation) {
  RowPushdown pushdown(sharding, settings, cancellation);
  ARROW_RETURN_NOT_OK(pushdown.PushSplits(root));
  return sharding ? pushdown.PushForSharding(root) : Status();
}

}  // namespace feedrail::internal
