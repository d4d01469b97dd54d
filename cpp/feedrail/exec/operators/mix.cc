#include <arrow/record_batch.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <span>
#include <utility>

#include "feedrail/core/bisect.h"
#include "feedrail/core/gather.h"
#include "feedrail/core/random.h"
#include "feedrail/core/wide_rows.h"
#include "feedrail/exec/operators/mix_state.h"
#include "feedrail/exec/operators/stream_operator.h"
#include "feedrail/exec/operators/token_counts.h"
#include "feedrail/exec/runtime/chunked_node.h"
#include "feedrail/operators/function.h"
#include "feedrail/stats/mix_ledger.h"
#include "feedrail/stats/task_clock.h"

namespace feedrail::internal {
namespace {

struct MixSource {
  NodePtr node;
  bool has_mix = false;
};

/// A mix in its place in an executable plan.
struct MixSetup : MixRules {
  std::vector<MixSource> inputs;
  int op = kNoOperator;

  StreamContext InputContext(const StreamContext& context, size_t i) const {
    StreamContext branch = Branch(context, static_cast<int64_t>(i));
    branch.kept = nullptr;
    if (!inputs[i].has_mix) branch.weighting = 0;
    return branch;
  }
};

/// The rows that a block has taken from its inputs.
struct MixParts {
  struct Taken {
    int64_t wanted = 0;
    std::vector<RowRef> rows;
    int64_t bytes = 0;
  };

  std::vector<Block> parts;
  std::vector<Taken> inputs;
};

class MixStream final : public Stream {
 public:
  MixStream(std::shared_ptr<const MixSetup> setup, const CursorPtr& state, StreamContext context)
      : setup_(std::move(setup)),
        context_(std::move(context)),
        state_(MixState::Decode(state, *setup_, context_)),
        inputs_(setup_->inputs.size()),
        keeper_(setup_->schema) {}

  /// Has those inputs open that the weights draw from, and no others.
  Status OpenInputs() {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const MixInput& at = state_.inputs[i];
      if (at.has_ended() || !state_.is_drawn_from(i)) {
        inputs_[i].reset();
      } else if (!inputs_[i]) {
        StreamContext branch = setup_->InputContext(context_, i);
        branch.sharers *= std::ssize(inputs_);
        ARROW_ASSIGN_OR_RAISE(StreamPtr stream, setup_->inputs[i].node->Open(at.cursor, branch));
        inputs_[i] = std::make_unique<Input>(std::move(stream), at.cursor, setup_->op);
      }
    }
    return {};
  }

  Result<std::optional<Block>> Next() override {
    Block block;
    while (block.num_rows() == 0) {
      block.position.key = state_.BlockKey();
      if (draws_.empty()) {
        draws_ = state_.Draws();
        ARROW_RETURN_NOT_OK(OpenInputs());
      }
      if (draws_.empty()) return std::nullopt;
      ARROW_RETURN_NOT_OK(Play(block));
    }
    return block;
  }

 private:
  /// An input's rows are measured again when it has given this many times as many.
  static constexpr int64_t kMeasuredGrowth = 8;

  /// Takes from input `i` what is wanted of it and not yet there.
  Status TakeWanted(uint32_t i, MixParts& block, Timeline& waits) {
    auto& [wanted, rows, bytes] = block.inputs[i];
    if (std::ssize(rows) == wanted || state_.inputs[i].has_ended()) return {};
    const bool is_first_take = inputs_[i]->blocks() == 0;
    while (std::ssize(rows) < wanted) {
      ARROW_ASSIGN_OR_RAISE(std::optional<Block> part,
                            inputs_[i]->Take(wanted - std::ssize(rows), waits));
      if (!part) break;
      for (uint32_t row = 0; row < part->num_rows(); ++row) {
        rows.push_back({static_cast<uint32_t>(block.parts.size()), row});
      }
      if (setup_->block_bytes) bytes += part->bytes();
      block.parts.push_back(*std::move(part));
    }
    if (std::ssize(rows) < wanted) state_.inputs[i] = {MixInput::kEndsWithRound};
    if (!is_first_take || !context_.ordering().draws_pieces) return {};
    return CheckInputsFit(context_, std::min(++begun_, std::ssize(inputs_)), std::ssize(inputs_),
                          "datasets of a mix");
  }

  /// How many of the round's draws make the next block. That follows from the rows alone, and not
  /// from the blocks in which they came.
  Result<int64_t> ChooseDraws(MixParts& block, Timeline& waits) {
    int64_t count = 0;
    std::vector<int64_t> row_bytes(inputs_.size());
    for (int64_t bytes = 0;
         count < std::ssize(draws_) && bytes < setup_->block_bytes.value_or(kEndless); ++count) {
      const uint32_t i = draws_[count];
      MixParts::Taken& taken = block.inputs[i];
      ++taken.wanted;
      if (setup_->block_bytes && taken.wanted >= kMeasuredGrowth * std::ssize(taken.rows)) {
        ARROW_RETURN_NOT_OK(TakeWanted(i, block, waits));
        bytes -= row_bytes[i] * (taken.wanted - 1);
        row_bytes[i] = taken.bytes / taken.wanted;
        bytes += row_bytes[i] * (taken.wanted - 1);
      }
      bytes += row_bytes[i];
    }
    return count;
  }

  Status Play(Block& out) {
    const CursorPtr from = state_.Encode();
    const int64_t turn = state_.course().given;
    MixParts block{.inputs = std::vector<MixParts::Taken>(inputs_.size())};
    ARROW_ASSIGN_OR_RAISE(const int64_t count, ChooseDraws(block, out.timeline));
    for (uint32_t i = 0; i < inputs_.size(); ++i) {
      if (block.inputs[i].wanted == 0) continue;
      ARROW_RETURN_NOT_OK(TakeWanted(i, block, out.timeline));
      if (!state_.inputs[i].has_ended()) state_.inputs[i].cursor = inputs_[i]->cursor();
    }
    std::vector<RowRef> picks;
    std::vector<MixDrawn::Row> sources;
    std::vector<size_t> used(inputs_.size());
    for (const uint32_t i : std::span(draws_).first(count)) {
      if (used[i] == block.inputs[i].rows.size()) continue;
      picks.push_back(block.inputs[i].rows[used[i]++]);
      sources.push_back({i});
    }
    draws_.erase(draws_.begin(), draws_.begin() + count);
    state_.PassDraws(count, std::ssize(picks));
    out.resume_point = ChunkedNode::ResumePointIn(from, state_.Encode(), std::ssize(picks), 0);
    out.rows = BareRows(std::ssize(picks));
    if (context_.dry_run || picks.empty()) return {};
    ARROW_RETURN_NOT_OK(WithContext(Interleave(block.parts, picks, out), "mix"));
    RecordShares(sources, turn, *out.rows);
    return {};
  }

  Status Interleave(const std::vector<Block>& parts, const std::vector<RowRef>& picks, Block& out) {
    const int op = setup_->op;
    TaskClock clock(*context_.run->stats, op, 0);
    {
      const TaskClock::Scope timed(op);
      ARROW_ASSIGN_OR_RAISE(out.rows, GatherBlocks(parts, picks, keeper_));
    }
    out.memory = context_.run->Reserve(op, FootprintOf(*out.rows));
    clock.CountOutput(op, out.num_rows(), BytesOf(*out.rows));
    std::ranges::copy(clock.TakeTimeline(), std::back_inserter(out.timeline));
    clock.Commit();
    return {};
  }

  /// Leaves out the rows that a resume only makes again.
  void RecordShares(std::span<MixDrawn::Row> sources, int64_t turn,
                    const arrow::RecordBatch& rows) const {
    const std::vector<uint32_t> tokens = CountTokens(rows);
    for (size_t i = 0; i < tokens.size(); ++i) sources[i].tokens = tokens[i];
    RunStats& stats = *context_.run->stats;
    // Mixes on other threads may share the counts.
    stats.Update([&](const Report& /*report*/) {
      for (RowsToKeep* kept = context_.kept.get(); kept != nullptr; kept = kept->later.get()) {
        const int64_t skipped = std::min(kept->skip, std::ssize(sources));
        sources = sources.subspan(skipped, std::min(kept->most, std::ssize(sources) - skipped));
        turn += skipped;
        kept->skip -= skipped;
        kept->most -= std::ssize(sources);
      }
    });
    stats.RecordMix({.op = setup_->op,
                     .names = setup_->names,
                     .rows = sources,
                     .has_tokens = !tokens.empty(),
                     .reaches_loop = context_.last_mix == setup_->op,
                     .stream = context_.place.rank,
                     .turn = turn});
  }

  const std::shared_ptr<const MixSetup> setup_;
  const StreamContext context_;
  MixState state_;
  std::vector<std::unique_ptr<Input>> inputs_;
  SchemaKeeper keeper_;
  std::vector<uint32_t> draws_;  ///< What is left of the round.
  int64_t begun_ = 0;            ///< The inputs that have been taken from.
};

/// A chunk is a round, or a block of one.
class MixNode final : public ChunkedNode {
 public:
  explicit MixNode(MixSetup setup)
      : setup_(std::make_shared<const MixSetup>(std::move(setup))), inputs_(setup_->inputs) {}

  Result<StreamPtr> OpenState(const CursorPtr& state, const StreamContext& context,
                              Extent extent) const override {
    StreamContext own = context;
    own.read_ahead = context.read_ahead && extent == Extent::kAll;
    auto stream = std::make_unique<MixStream>(setup_, state, std::move(own));
    ARROW_RETURN_NOT_OK(stream->OpenInputs());
    return stream;
  }

  CursorPtr CutShort(const CursorPtr& state, int64_t rows) const override {
    // The rows that were consumed are made again, and a mix among the inputs would give others.
    if (std::ranges::any_of(inputs_, &MixSource::has_mix)) return nullptr;
    return MixState::CutShort(state, rows);
  }

 protected:
  Result<Cursors> ReshardStates(const Cursors& states, ShardAssigner& assigner,
                                const StreamContext& context) const override {
    const ShardAssigner before = assigner;
    std::vector<Cursors> left(inputs_.size());
    std::vector<MixCourse> courses;
    for (const CursorPtr& state : states) {
      const MixState at = At(state, context);
      courses.push_back(at.course());
      for (size_t i = 0; i < inputs_.size(); ++i) {
        if (!at.inputs[i].has_ended()) left[i].push_back(at.inputs[i].cursor);
      }
    }
    std::vector<std::vector<MixInput>> own(assigner.wanted);
    for (size_t i = 0; i < inputs_.size(); ++i) {
      Cursors shares(own.size());
      if (!left[i].empty()) {
        // Equal shards go by the assigner's turn, which only rows that are delivered may move.
        ShardAssigner aside = assigner;
        ShardAssigner& used = ScheduleOf(context).back().weights[i] > 0 ? assigner : aside;
        ARROW_ASSIGN_OR_RAISE(
            shares, inputs_[i].node->Reshard(left[i], used, setup_->InputContext(context, i)));
      }
      for (size_t rank = 0; rank < own.size(); ++rank) {
        own[rank].push_back({left[i].empty() ? MixInput::kEnded : MixInput::kLive, shares[rank]});
      }
    }
    const MixState first = At(states.empty() ? nullptr : states[0], context);
    const int64_t origin = RowsSoFar(courses);
    const int64_t world = assigner.world;
    Cursors encoded;
    for (int64_t rank = assigner.rank; std::vector<MixInput>& inputs : own) {
      const MixCourse course{origin, (rank - before.turn + world) % world, world};
      encoded.push_back(
          MixState(*setup_, context, first.KeyFor(rank++, world), std::move(inputs), course)
              .Encode());
    }
    return encoded;
  }

  Result<Spot> FindFrom(const CursorPtr& state, int64_t row,
                        const StreamContext& context) const override {
    MixState at = At(state, context);
    for (int64_t passed = 0;;) {
      ARROW_RETURN_NOT_OK(context.cancellation->Check());
      const int64_t most = std::min((row - passed) / setup_->round_rows, at.WholeRoundsAhead());
      ARROW_ASSIGN_OR_RAISE(const int64_t full, CountFullRounds(at, most, context));
      ARROW_ASSIGN_OR_RAISE(const int64_t skipped, Pass(at, at.Quotas(full), context));
      at.PassRounds(full, skipped);
      passed += skipped;

      const CursorPtr from = at.Encode();
      const std::vector<uint32_t> draws = at.Draws();
      if (draws.empty()) return Spot::PastEnd(passed);
      std::vector<int64_t> quotas(inputs_.size());
      for (const uint32_t i : draws) ++quotas[i];
      ARROW_ASSIGN_OR_RAISE(const int64_t rows, Pass(at, quotas, context));
      at.PassDraws(std::ssize(draws), rows);
      if (row < passed + rows) {
        return Spot{ResumePointIn(from, at.Encode(), rows, 0), rows, row - passed};
      }
      passed += rows;
    }
  }

  bool AcceptsState(const Cursor& state) const override {
    const auto at = MixState::InputsIn(state, *setup_);
    return at && std::ranges::equal(*at, inputs_, [](const MixInput& input, const MixSource& of) {
             return of.node->Accepts(input.cursor);
           });
  }

  Result<int64_t> CountState(const CursorPtr& state, const StreamContext& context) const override {
    const MixState at = At(state, context);
    const MixSchedule& schedule = ScheduleOf(context);
    const bool is_open = context.count != CountKind::kEstimated && CutsDatasetShort(schedule);
    int64_t count = is_open ? kUnknownCount : 0;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (at.inputs[i].has_ended() || schedule.back().weights[i] == 0) continue;
      ARROW_ASSIGN_OR_RAISE(
          const int64_t left,
          inputs_[i].node->Count(at.inputs[i].cursor, setup_->InputContext(context, i)));
      count = AddCounts(count, left);
    }
    return count;
  }

 private:
  MixState At(const CursorPtr& state, const StreamContext& context) const {
    return MixState::Decode(state, *setup_, context);
  }

  const MixSchedule& ScheduleOf(const StreamContext& context) const {
    return setup_->history[setup_->WeightingOf(context)];
  }

  /// Of all ranks. One that has finished left no course, and counts as the furthest does.
  static int64_t RowsSoFar(const std::vector<MixCourse>& courses) {
    if (courses.empty()) return 0;
    const MixCourse furthest = std::ranges::max(courses, {}, &MixCourse::given);
    const __int128_t finished = std::max<int64_t>(0, furthest.world - std::ssize(courses));
    __int128_t rows = furthest.origin + finished * furthest.given;
    for (const MixCourse& course : courses) rows += course.given;
    return static_cast<int64_t>(std::min<__int128_t>(rows, kFarthest));
  }

  /// How many of the next `most` rounds pass before the first in which an input runs out.
  Result<int64_t> CountFullRounds(const MixState& at, int64_t most,
                                  const StreamContext& context) const {
    std::vector<int64_t> rows = at.Quotas(most);
    bool runs_out = false;
    for (size_t i = 0; i < rows.size(); ++i) {
      ARROW_ASSIGN_OR_RAISE(const int64_t there,
                            inputs_[i].node->CountUpTo(at.inputs[i].cursor, rows[i],
                                                       setup_->InputContext(context, i)));
      runs_out = std::exchange(rows[i], there) > there || runs_out;
    }
    return FirstWhere(runs_out ? 0 : most, most, [&](int64_t rounds) {
      return !std::ranges::equal(at.Quotas(rounds + 1), rows, std::less_equal());
    });
  }

  /// Moves each input on by its quota. Returns the rows that they had.
  Result<int64_t> Pass(MixState& at, const std::vector<int64_t>& quotas,
                       const StreamContext& context) const {
    int64_t rows = 0;
    for (size_t i = 0; i < quotas.size(); ++i) {
      if (quotas[i] == 0 || at.inputs[i].has_ended()) continue;
      ARROW_ASSIGN_OR_RAISE(const Advanced moved,
                            inputs_[i].node->Advance(at.inputs[i].cursor, quotas[i],
                                                     setup_->InputContext(context, i)));
      at.inputs[i] = moved.rows < quotas[i] ? MixInput{MixInput::kEndsWithRound}
                                            : MixInput{.cursor = moved.cursor};
      rows += moved.rows;
    }
    return rows;
  }

  std::shared_ptr<const MixSetup> setup_;
  const std::vector<MixSource>& inputs_;
};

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
    return std::make_shared<MixNode>(std::move(setup));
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
