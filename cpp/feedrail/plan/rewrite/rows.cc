#include <algorithm>

#include "feedrail/operators/function.h"
#include "feedrail/plan/rewrite/rewrite.h"
#include "feedrail/plan/streams.h"

namespace feedrail::internal {
namespace {

bool IsCountable(const Bound& read) {
  return read.opened.source->info().counting != SourceInfo::Counting::kImpossible;
}

/// The source whose first rows are the first rows of `bound`, if there is one and it can be
/// counted. Steps up to `allowed` are taken to keep the count.
Bound* SourceInStepWith(Bound& bound, CountEffect allowed) {
  if (bound.read != nullptr) {
    return IsCountable(bound) && !bound.read->facts().errors.skip ? &bound : nullptr;
  }
  const bool in_step = bound.is_in_source || (bound.op && bound.op->count_effect() <= allowed);
  return in_step ? SourceInStepWith(bound.inputs[0], allowed) : nullptr;
}

void PushLimits(Bound& bound, CountEffect allowed) {
  for (Bound& input : bound.inputs) PushLimits(input, allowed);
  const auto* limit = bound.as<LimitOptions>();
  if (limit == nullptr || limit->per_rank || bound.is_in_source) return;
  Bound* read = SourceInStepWith(bound.inputs[0], allowed);
  if (read == nullptr) return;
  read->scan_plan.row_choices.emplace_back(ScanPlan::FirstRows{limit->rows});
  for (Bound* between = &bound; between != read; between = between->inputs.data()) {
    between->count_is_promised = true;
  }
  bound.is_in_source = true;
}

/// A shuffle can draw from all over the rows of a limit only if their source knows of it.
void PushShuffledLimits(Bound& bound) {
  if (bound.as<ShuffleStepOptions>() != nullptr) return PushLimits(bound, CountEffect::kKeeps);
  for (Bound& input : bound.inputs) PushShuffledLimits(input);
}

/// `sources` are the fingerprints met so far. A source that is read twice is split alike.
void SampleSources(const Bound& split, Bound& below, std::vector<uint64_t>& sources) {
  for (Bound& input : below.inputs) SampleSources(split, input, sources);
  if (below.read == nullptr) return;
  sources.push_back(below.opened.source->info().fingerprint);
  const auto number = std::ranges::find(sources, sources.back()) - sources.begin();
  below.scan_plan.row_choices.emplace_back(
      ScanPlan::SampledRows{SideOf(split), static_cast<uint64_t>(number), split.id});
}

Status PushSplits(Bound& bound) {
  for (Bound& input : bound.inputs) ARROW_RETURN_NOT_OK(PushSplits(input));
  if (bound.as<SplitOptions>() == nullptr) return {};
  Bound& input = bound.inputs[0];
  PushLimits(input, CountEffect::kKeeps);
  if (input.Any([](const Bound& below) {
        return below.as<LimitOptions>() != nullptr && below.as<LimitOptions>()->per_rank;
      })) {
    return Status::Invalid(
        "train_test_split cannot follow a limit for each rank, whose rows depend on the world "
        "size. Split first, or limit before shard().");
  }
  const auto has = [&](Declared<bool> Properties::* property) {
    return input.Any([&](const Bound& below) {
      return !below.is_in_source && below.step().properties().*property;
    });
  };
  if (!has(&Properties::picks_by_position)) {
    std::vector<uint64_t> sources;
    SampleSources(bound, input, sources);
    bound.is_in_source = true;
  } else if (has(&Properties::draws_order)) {
    return Status::Invalid(
        "train_test_split cannot follow both a shuffle and a limit or pack, whose rows then change "
        "from epoch to epoch. Split first, or materialize() those rows.");
  } else if (has(&Properties::repeats_rows)) {
    return Status::Invalid(
        "train_test_split cannot follow both a repeat and a limit or pack: a row's repetitions "
        "would fall on both sides. Split first.");
  }
  return {};
}

/// Adds the operators from the source up to `bound`, and returns the columns that it reads.
std::optional<std::vector<std::string>> CollectSteps(const Bound& bound,
                                                     std::vector<SegmentStep>& steps) {
  if (bound.read != nullptr) return bound.scan_plan.columns;
  auto columns = CollectSteps(bound.inputs[0], steps);
  if (bound.op) steps.push_back({.op = bound.op, .id = bound.id, .keep = bound.keep});
  return columns;
}

/// Whether the scan stage can run it: it is native, and gives the same rows in every epoch, once
/// each.
bool IsPlainStep(const Operator& op) {
  const Properties properties = op.properties();
  return FunctionOptionsOf(op) == nullptr && !properties.draws_order && !properties.repeats_rows;
}

/// Takes the outermost filter that has only plain steps between it and a source. Unless its
/// rows are `counted`, only for the sake of a limit that follows.
Status PushFilters(Bound& bound, bool counted) {
  const auto* limit = bound.as<LimitOptions>();
  counted = counted || (limit != nullptr && !limit->per_rank);
  Bound* read = &bound;
  while (read->op ? IsPlainStep(*read->op) : read->is_in_source) {
    read = read->inputs.data();
  }
  const bool filters = bound.op && bound.op->count_effect() == CountEffect::kChanges;
  if (!counted || !filters || read->read == nullptr || !read->schema || !IsCountable(*read)) {
    for (Bound& input : bound.inputs) ARROW_RETURN_NOT_OK(PushFilters(input, counted));
    return {};
  }
  Bound counting = bound;
  ARROW_RETURN_NOT_OK(PushColumnsDown(counting, Names()));
  ScanPlan::FilteredRows filtered{.schema = bound.schema};
  CollectSteps(bound, filtered.steps);
  filtered.counting_columns = CollectSteps(counting, filtered.counting_steps);
  read->scan_plan.row_choices.emplace_back(std::move(filtered));
  for (Bound* between = &bound; between != read; between = between->inputs.data()) {
    between->is_in_source = true;
  }
  return {};
}

}  // namespace

Status PushRowsDown(Bound& root, const std::optional<Sharding>& sharding) {
  // Which side a row is on must not depend on whether a plan is sharded, so splits come first.
  ARROW_RETURN_NOT_OK(PushSplits(root));
  const bool draws_pieces = root.Any([](const Bound& bound) {
    return bound.read != nullptr && bound.opened.ordering->draws_pieces;
  });
  if (!sharding) {
    if (draws_pieces) PushShuffledLimits(root);
    return {};
  }
  const bool keeps_all = sharding->remainder == Remainder::kKeep && !sharding->rows_per_rank;
  ARROW_RETURN_NOT_OK(PushFilters(root, !(draws_pieces && keeps_all)));
  const bool checked = sharding->remainder != Remainder::kKeep && !sharding->rows_per_rank;
  PushLimits(root, checked ? CountEffect::kUsuallyKeeps : CountEffect::kKeeps);
  return {};
}

}  // namespace feedrail::internal
