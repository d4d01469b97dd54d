#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <utility>

#include "feedrail/exec/operators/mix_node.h"
#include "feedrail/exec/operators/stream_operator.h"
#include "feedrail/operators/function.h"

namespace feedrail::internal {
namespace {

bool MayEnlargeRows(const Bound& bound) {
  return bound.node->step->info().runs_user_code ||
         (bound.op && FunctionOptionsOf(*bound.op) != nullptr);
}

/// Whether a step makes rows of several, as `pack` does.
bool JoinsRows(const Bound& bound) {
  return bound.node->step->info().kind == OperatorKind::kStream && !bound.is_in_source &&
         bound.as<SplitOptions>() == nullptr && bound.as<MixOptions>() == nullptr &&
         bound.step().properties().count == CountEffect::kChanges;
}

/// The largest share that a dataset has. One that has none may get one at a resume.
double LargestShare(const MixSchedule& schedule, size_t dataset) {
  double largest = 0;
  for (const auto& [rows_so_far, weights] : schedule) {
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    largest = std::max(largest, weights[dataset] / total);
  }
  return largest > 0 ? largest : 1 / static_cast<double>(schedule[0].weights.size());
}

std::string DescribeMix(const MixOptions& options) {
  const bool are_numbers = std::ranges::all_of(options.names, [](const std::string& name) {
    return name.find_first_not_of("0123456789") == std::string::npos;
  });
  const auto show = [&](const std::vector<double>& weights) {
    if (are_numbers) return "[" + Join(weights, ShortestText) + "]";
    auto name = options.names.begin();
    return "{" + Join(weights, [&](double w) { return *name++ + ": " + ShortestText(w); }) + "}";
  };
  std::string text = "mix(" + show(options.weights);
  if (!options.later.empty()) {
    const WeightsFrom& last = options.later.back();
    text += (options.later.size() > 1 ? ", ..., " : ", ") + show(last.weights) + " from row " +
            std::to_string(last.rows_so_far);
  }
  return text + ", " + SeedText(options.seed) + ")";
}

/// Draws each row's input at random, among those that have not run out.
///
/// The weights with which an epoch began decide how its inputs are cut and shared out, so that
/// their cursors stay true under later ones.
class MixOperator final : public StreamOperator {
 public:
  MixOperator(const MixOptions& options, const std::vector<Plan>& datasets)
      : StreamOperator("mix", DescribeMix(options)),
        options_(options),
        history_(HistoryOf(options)),
        has_count_(!CutsDatasetShort(history_[0]) || NeverRunsOut(history_[0], datasets)) {}

  Properties properties() const override {
    return {.count = has_count_ ? CountEffect::kComputable : CountEffect::kChanges,
            .picks_by_position = CutsDatasetShort(history_[0]),
            .draws_order = true,
            .repeats_rows = false};
  }
  Result<SchemaPtr> OutputSchema(const SchemaPtr& input) const override { return input; }
  std::optional<Names> NeededColumns(const Names& wanted) const override { return wanted; }
  std::optional<std::string> PredicateInput(const std::string& /*output*/) const override {
    return {};
  }

  NodePtr Lower(const Lowering& lowering) const override {
    const Bound& bound = lowering.bound;
    const BlockRequirements& required = lowering.required;
    const OrderingPolicy& ordering = *required.ordering;
    const SizeEstimate size = EstimateSize(bound);
    const int64_t rows = std::min(ordering.mix_round_rows,
                                  required.BlockBytes() / std::max<int64_t>(8, size.row_bytes));
    MixSetup setup{{bound.schema, options_.names, history_, lowering.Key(options_.seed),
                    required.Shape(size.rows, false).Fit(rows)},
                   {},
                   bound.id};
    for (size_t i = 0; i < bound.inputs.size(); ++i) {
      BlockRequirements each = required.OnlyOrder();
      if (ordering.draws_pieces) {
        each = each.Divided(std::ssize(bound.inputs), LargestShare(history_[0], i));
      }
      setup.inputs.push_back({lowering.input(i, each), bound.inputs[i].Any([](const Bound& step) {
                                return step.as<MixOptions>() != nullptr;
                              })});
    }
    if (ordering.cuts_by_bytes && bound.Any(JoinsRows)) {
      // Packed rows are dear to make, and each stream makes a block before the first batch.
      setup.block_bytes = required.FunctionBlockBytes();
    } else if (ordering.cuts_by_bytes && bound.Any(MayEnlargeRows)) {
      setup.block_bytes = required.BlockBytes();
    }
    return MakeMixNode(std::move(setup));
  }

 private:
  MixOptions options_;
  MixHistory history_;
  bool has_count_;
};

Status CheckMixWeights(const std::vector<double>& weights, size_t datasets) {
  if (weights.size() != datasets) {
    return Status::Invalid("mix needs one weight for each dataset, but got ", datasets,
                           " datasets and ", weights.size(), " weights.");
  }
  double total = 0;
  for (const double weight : weights) {
    total += weight;
    if (!std::isfinite(total) || weight < 0) {
      return Status::Invalid("weights must be finite and not negative, not ", weight, ".");
    }
  }
  return total > 0 ? Status() : Status::Invalid("mix needs a dataset with a positive weight.");
}

Status CheckMixSchedule(const MixSchedule& schedule, size_t datasets) {
  for (int64_t before = -1; const auto& [rows_so_far, weights] : schedule) {
    if (rows_so_far <= before || !IsCount(rows_so_far)) {
      return Status::Invalid("the rows of a schedule must rise, up to 2**60, but ", rows_so_far,
                             " follows ", before, ".");
    }
    before = rows_so_far;
    const Status status = CheckMixWeights(weights, datasets);
    ARROW_RETURN_NOT_OK(schedule.size() > 1
                            ? WithContext(status, "from row " + std::to_string(rows_so_far))
                            : status);
  }
  return {};
}

Result<StepPtr> MakeMix(MixOptions& options, PlanDraft& draft) {
  for (const MixSchedule& schedule : HistoryOf(options)) {
    ARROW_RETURN_NOT_OK(CheckMixSchedule(schedule, draft.inputs.size()));
  }
  if (options.names.empty()) {
    const std::vector<Plan> given = std::exchange(draft.inputs, {});
    for (size_t i = 0; i < given.size(); ++i) {
      if (options.weights[i] == 0 && options.later.empty()) continue;
      draft.inputs.push_back(given[i]);
      options.names.push_back(std::to_string(i));
    }
    if (options.later.empty()) std::erase(options.weights, 0.0);
  }
  if (options.names.size() != draft.inputs.size() ||
      std::set(options.names.begin(), options.names.end()).size() != options.names.size()) {
    return Status::Invalid("mix needs a name of its own for each dataset.");
  }
  return std::make_shared<MixOperator>(options, draft.inputs);
}

}  // namespace

void Visit(Fields& field, WeightsFrom& x) {
  field("rows_so_far", x.rows_so_far);
  field("weights", x.weights);
}

void Visit(Fields& field, MixOptions& x) {
  field("weights", x.weights);
  field("seed", x.seed);
  field("later", x.later);
  field("names", x.names, kUnhashed);
}

FEEDRAIL_REGISTER(StepType, kMixStep, StepType::MadeBy<MixOptions, MakeMix>("mix"));

}  // namespace feedrail::internal
