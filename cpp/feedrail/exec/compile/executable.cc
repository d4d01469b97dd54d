#include "feedrail/exec/compile/executable.h"

#include <arrow/type.h>

#include <algorithm>
#include <utility>

#include "feedrail/core/printable.h"
#include "feedrail/core/random.h"
#include "feedrail/exec/compile/lower.h"
#include "feedrail/exec/operators/stream_operator.h"
#include "feedrail/exec/operators/transform.h"
#include "feedrail/exec/remote/cluster.h"
#include "feedrail/operators/projection.h"
#include "feedrail/plan/rewrite/rows.h"

namespace feedrail::internal {
namespace {

/// A block's rows where their size is unknown, as after a function that turns paths into images.
constexpr int64_t kFewRows = 1024;

/// What is known of the number of rows that a plan gives.
struct Countability {
  CountEffect effect = CountEffect::kKeeps;
  std::string obstacle;  ///< Names the step that is worst in this respect.
  bool splits_are_chosen = true;

  void Note(CountEffect found, const std::string& cause) {
    if (found <= effect) return;
    effect = found;
    obstacle = cause;
  }

  void Survey(const Bound& bound) {
    const std::string name = bound.node->Name();
    if (const auto* read = bound.as<step::Read>()) {
      splits_are_chosen = splits_are_chosen && bound.source->info().splits_are_chosen;
      if (bound.source->info().counting == SourceInfo::Counting::kImpossible) {
        Note(CountEffect::kChanges, "the rows of " + name + " cannot be counted beforehand");
      } else if (read->source->errors().skip) {
        Note(CountEffect::kUsuallyKeeps, name + " may skip rows");
      }
    } else if (bound.op && !bound.is_in_source) {
      Note(bound.op->count_effect(), name + " changes the number of rows");
    } else if (bound.as<step::Split>() != nullptr && !bound.is_in_source) {
      Note(CountEffect::kChanges, name + " follows a limit");
    }
    for (const Bound& input : bound.inputs) Survey(input);
  }
};

std::string Columns(const SchemaPtr& schema) {
  constexpr size_t kMost = 12;
  std::vector<std::string> names = schema->field_names();
  if (names.size() > kMost) {
    names[kMost] = "and " + std::to_string(names.size() - kMost) + " more";
    names.resize(kMost + 1);
  }
  return "[" + Join(names) + "]";
}

/// One line for each step, or for each run of fused steps, from the sources on.
std::string Explain(const Bound& bound, const std::string& indent) {
  if (const auto* read = bound.as<step::Read>()) {
    std::string line = indent + read->source->name();
    if (!read->source->location().empty()) line += "(" + read->source->location() + ")";
    const int64_t splits = bound.source->info().num_splits;
    line += ": ";
    if (bound.pruned_splits > 0) line += std::to_string(splits - bound.pruned_splits) + " of ";
    line += std::to_string(splits) + " splits";
    return Printable(line + (bound.schema ? ", columns " + Columns(bound.schema) : "")) + "\n";
  }
  std::string text;
  if (!bound.op || bound.is_in_source) {
    for (const Bound& input : bound.inputs) {
      text += Explain(input, bound.inputs.size() > 1 ? indent + "  " : indent);
    }
    const bool in_reader = bound.is_in_source && bound.as<step::Limit>() == nullptr;
    return text + indent + bound.node->Show() + (in_reader ? "  (in the reader)\n" : "\n");
  }
  const Chain chain = ChainEndingAt(bound, 0);
  text = Explain(*chain.input, indent);
  size_t next = 0;
  for (const std::vector<SegmentStep>& segment : Fuse(chain.steps)) {
    text += indent;
    for (size_t i = 0; i < segment.size(); ++i) {
      text += (i > 0 ? " -> " : "") + chain.bounds[next++]->node->Show();
    }
    text += segment.size() > 1 ? "  (fused)\n" : "\n";
  }
  return text;
}

}  // namespace

StreamContext Executable::Context(std::shared_ptr<Run> run, int64_t epoch, Rank rank) const {
  StreamContext context{.cancellation = run->cancellation,
                        .epoch_key = Hash(HashText("epoch"), epoch),
                        .equal_counts = is_foreseeable && rank.world > 1};
  context.run = std::move(run);
  return context;
}

Result<CursorPtr> Executable::Start(Rank rank, const StreamContext& context) const {
  if (rank.world == 1 && !has_rows_per_rank) return nullptr;
  ShardAssigner assigner{rank.rank, rank.world};
  return root->Reshard({nullptr}, assigner, context);
}

Result<Plan> PlanFor(const Plan& plan, Purpose purpose) {
  if (purpose == Purpose::kWrite) return plan.KeepingRemainder();
  if (purpose != Purpose::kCount) return plan;
  ARROW_ASSIGN_OR_RAISE(OperatorPtr no_columns, SelectColumns({}));
  return plan.Apply(std::move(no_columns));
}

Result<BoundPlan> Rewrite(const Plan& plan, const Settings& settings,
                          const Cancellation& cancellation) {
  ARROW_ASSIGN_OR_RAISE(BoundPlan bound, Bind(plan, settings, cancellation));
  ARROW_RETURN_NOT_OK(PushPredicatesDown(bound.root, settings, cancellation));
  ARROW_RETURN_NOT_OK(PushColumnsDown(bound.root, std::nullopt));
  ARROW_RETURN_NOT_OK(PushRowsDown(bound.root, plan.sharding(), settings, cancellation));
  StackBeforeShuffles(bound.root);
  return bound;
}

Result<std::shared_ptr<const Executable>> Compile(const Plan& plan,
                                                  const Cancellation& cancellation,
                                                  Purpose purpose) {
  auto out = std::make_shared<Executable>();
  ARROW_ASSIGN_OR_RAISE(out->settings, Resolve(plan.options()));
  ARROW_ASSIGN_OR_RAISE(const Plan whole, PlanFor(plan, purpose));
  ARROW_ASSIGN_OR_RAISE(BoundPlan bound, Rewrite(whole, out->settings, cancellation));
  const std::optional<Sharding>& sharding = whole.sharding();
  if (plan.backend()) {
    out->remote = std::make_shared<Remote>(Remote{plan.backend(), purpose, bound.plan_fingerprint});
  }

  Countability count;
  count.Survey(bound.root);
  out->root = Lower(bound.root, out->settings, sharding.has_value(),
                    {out->remote, purpose == Purpose::kWrite});
  out->operators = std::move(bound.operators);
  out->schema = bound.root.schema;
  out->plan_fingerprint = bound.plan_fingerprint;
  out->files_fingerprint = bound.files_fingerprint;
  out->contents = std::move(bound.contents);
  out->explanation = Explain(bound.root, "");
  out->splits_are_chosen = count.splits_are_chosen;
  const int64_t row_bytes = Estimate(bound.root).row_bytes;
  out->usual_block_rows = row_bytes > 0 ? std::max<int64_t>(1, kBlockBytes / row_bytes) : kFewRows;
  if (std::ranges::any_of(out->operators, &OperatorInfo::runs_user_code)) {
    out->usual_block_rows = std::min(out->usual_block_rows, kFewRows);
  }
  if (!sharding) return out;

  const bool equal = sharding->remainder != Remainder::kKeep;
  out->root = MakeEqualShardsNode(
      std::move(out->root),
      {equal, sharding->remainder == Remainder::kPad, sharding->rows_per_rank, count.obstacle});
  out->explanation += sharding->Describe() + "  (at the sources)\n";
  out->has_rows_per_rank = sharding->rows_per_rank.has_value();
  out->has_equal_shards = equal || out->has_rows_per_rank;
  // `rows_per_rank` is how the user allows counts to change.
  out->is_foreseeable = out->has_rows_per_rank ? count.effect == CountEffect::kKeeps
                                               : equal && count.effect != CountEffect::kChanges;
  return out;
}

}  // namespace feedrail::internal
