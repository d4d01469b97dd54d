#include <arrow/record_batch.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <utility>

#include "feedrail/core/bisect.h"
#include "feedrail/core/gather.h"
#include "feedrail/core/random.h"
#include "feedrail/core/wide_rows.h"
#include "feedrail/exec/operators/quotas.h"
#include "feedrail/exec/operators/stream_operator.h"
#include "feedrail/exec/runtime/chunked_node.h"
#include "feedrail/exec/runtime/rounds.h"
#include "feedrail/operators/function.h"
#include "feedrail/plan/streams.h"
#include "feedrail/stats/task_clock.h"

namespace feedrail::internal {
namespace {

struct MixDraws {
  SchemaPtr schema;  ///< Null if unknown.
  std::vector<double> weights;
  uint64_t key = 0;
  int64_t round_rows = 1;
  /// Set if the rows may be of any size. A round is then cut into blocks of so many bytes.
  std::optional<int64_t> block_bytes;

  /// What MixState::step advances by in a round.
  int64_t steps() const { return block_bytes ? round_rows : 1; }
};

struct MixInput {
  /// One that runs out keeps its draws, which give nothing, until the round ends.
  static constexpr int64_t kLive = 0, kEnded = 1, kEndsWithRound = 2;

  int64_t life = kLive;
  CursorPtr cursor;

  auto fields() { return std::tie(life, cursor); }
  bool has_ended() const { return life != kLive; }
};

/// A round is a fixed number of draws, less those whose input ran out in it. A chunk is a round,
/// or a block of one.
struct MixState {
  int64_t key = 0;
  int64_t step = 0;  ///< Counts draws if rounds are cut, and else rounds.
  std::vector<MixInput> inputs;

  auto fields() { return std::tie(key, step, inputs); }

  uint64_t RoundKey(const MixDraws& draws, uint64_t epoch_key) const {
    return Hash(draws.key, epoch_key, key, step / draws.steps());
  }

  /// How often each input is drawn in this round and those after it, if none runs out.
  std::vector<int64_t> Quotas(int64_t rounds, const MixDraws& draws, uint64_t epoch_key) const {
    std::vector<double> weights = draws.weights;
    for (size_t i = 0; i < weights.size(); ++i) {
      if (inputs[i].life == MixInput::kEnded) weights[i] = 0;
    }
    std::vector<int64_t> quotas(weights.size());
    if (std::ranges::max(weights) == 0) return quotas;
    const auto before = [&](int64_t number) {
      const int64_t rows = std::min(number, kFarthest / draws.round_rows) * draws.round_rows;
      return QuotasOf(weights, rows, Hash(draws.key, epoch_key, key));
    };
    const int64_t round = step / draws.steps();
    std::ranges::transform(before(round + rounds), before(round), quotas.begin(), std::minus());
    return quotas;
  }

  /// Only their order is drawn, so that the rows taken from each input follow by arithmetic.
  std::vector<uint32_t> DrawRestOfRound(const MixDraws& draws, uint64_t epoch_key) const {
    std::vector<uint32_t> drawn;
    for (uint32_t i = 0; const int64_t quota : Quotas(1, draws, epoch_key)) {
      drawn.insert(drawn.end(), quota, i++);
    }
    Random(RoundKey(draws, epoch_key)).Shuffle(drawn);
    drawn.erase(drawn.begin(), drawn.begin() + std::min(step % draws.steps(), std::ssize(drawn)));
    return drawn;
  }

  void FinishRounds(int64_t rounds, const MixDraws& draws) {
    if (rounds == 0) return;
    step = (step / draws.steps() + rounds) * draws.steps();
    for (MixInput& input : inputs) input.life = std::min(input.life, MixInput::kEnded);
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
  MixStream(std::vector<Input> inputs, int op, MixDraws options, MixState state,
            StreamContext context)
      : inputs_(std::move(inputs)),
        op_(op),
        options_(std::move(options)),
        state_(std::move(state)),
        context_(std::move(context)),
        keeper_(options_.schema) {}

  Result<std::optional<Block>> Next() override {
    Block block;
    while (block.num_rows() == 0) {
      const uint64_t key = state_.RoundKey(options_, context_.epoch_key);
      const int64_t drawn = state_.step % options_.steps();
      block.position.key = drawn > 0 ? Hash(key, drawn) : key;
      if (draws_.empty()) {
        draws_ = context_.ordering().draws_pieces
                     ? state_.DrawRestOfRound(options_, context_.epoch_key)
                     : DrawOneByOne(key);
      }
      if (draws_.empty()) return std::nullopt;
      ARROW_RETURN_NOT_OK(Play(block));
    }
    return block;
  }

 private:
  /// An input's rows are measured again when it has given this many times as many.
  static constexpr int64_t kMeasuredGrowth = 8;

  /// As ordering 1 does.
  std::vector<uint32_t> DrawOneByOne(uint64_t key) const {
    std::vector<uint32_t> live;
    std::vector<double> bounds;
    for (uint32_t i = 0; i < inputs_.size(); ++i) {
      if (state_.inputs[i].has_ended()) continue;
      live.push_back(i);
      bounds.push_back((bounds.empty() ? 0 : bounds.back()) + options_.weights[i]);
    }
    std::vector<uint32_t> draws(live.empty() ? 0 : options_.round_rows);
    Random random(key);
    for (uint32_t& draw : draws) {
      const double point = ToUnit(random.Next()) * bounds.back();
      draw = live[std::upper_bound(bounds.begin(), bounds.end() - 1, point) - bounds.begin()];
    }
    return draws;
  }

  /// Takes from input `i` what is wanted of it and not yet there.
  Status TakeWanted(uint32_t i, MixParts& block, Timeline& waits) {
    auto& [wanted, rows, bytes] = block.inputs[i];
    if (std::ssize(rows) == wanted || state_.inputs[i].has_ended()) return {};
    const bool is_first_take = inputs_[i].blocks() == 0;
    while (std::ssize(rows) < wanted) {
      ARROW_ASSIGN_OR_RAISE(std::optional<Block> part,
                            inputs_[i].Take(wanted - std::ssize(rows), waits));
      if (!part) break;
      for (uint32_t row = 0; row < part->num_rows(); ++row) {
        rows.push_back({static_cast<uint32_t>(block.parts.size()), row});
      }
      if (options_.block_bytes) bytes += part->bytes();
      block.parts.push_back(*std::move(part));
    }
    if (std::ssize(rows) < wanted) state_.inputs[i] = {MixInput::kEndsWithRound};
    if (!is_first_take || !context_.ordering().draws_pieces) return {};
    return CheckInputsFit(context_, ++begun_, std::ssize(inputs_), "datasets of a mix");
  }

  /// How many of the round's draws make the next block. That follows from the rows alone, and not
  /// from the blocks in which they came.
  Result<int64_t> ChooseDraws(MixParts& block, Timeline& waits) {
    int64_t count = 0;
    std::vector<int64_t> row_bytes(inputs_.size());
    for (int64_t bytes = 0;
         count < std::ssize(draws_) && bytes < options_.block_bytes.value_or(kEndless); ++count) {
      const uint32_t i = draws_[count];
      MixParts::Taken& taken = block.inputs[i];
      ++taken.wanted;
      if (options_.block_bytes && taken.wanted >= kMeasuredGrowth * std::ssize(taken.rows)) {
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
    const CursorPtr from = EncodeCursor(state_);
    MixParts block{.inputs = std::vector<MixParts::Taken>(inputs_.size())};
    ARROW_ASSIGN_OR_RAISE(const int64_t count, ChooseDraws(block, out.timeline));
    for (uint32_t i = 0; i < inputs_.size(); ++i) {
      if (block.inputs[i].wanted == 0) continue;
      ARROW_RETURN_NOT_OK(TakeWanted(i, block, out.timeline));
      if (!state_.inputs[i].has_ended()) state_.inputs[i].cursor = inputs_[i].cursor();
    }
    std::vector<RowRef> picks;
    std::vector<size_t> used(inputs_.size());
    for (const uint32_t i : std::span(draws_).first(count)) {
      if (used[i] < block.inputs[i].rows.size()) picks.push_back(block.inputs[i].rows[used[i]++]);
    }
    draws_.erase(draws_.begin(), draws_.begin() + count);
    if (draws_.empty()) {
      state_.FinishRounds(1, options_);
    } else {
      state_.step += count;
    }
    out.resume_point = ChunkedNode::ResumePointIn(from, EncodeCursor(state_), std::ssize(picks), 0);
    if (!context_.dry_run && !picks.empty())
      return WithContext(Interleave(block.parts, picks, out), "mix");
    out.rows = BareRows(std::ssize(picks));
    return {};
  }

  Status Interleave(const std::vector<Block>& parts, const std::vector<RowRef>& picks, Block& out) {
    TaskClock clock(*context_.run->stats, op_, 0);
    {
      const TaskClock::Scope timed(op_);
      ARROW_ASSIGN_OR_RAISE(out.rows, GatherBlocks(parts, picks, keeper_));
    }
    out.memory = context_.run->Reserve(op_, FootprintOf(*out.rows));
    clock.CountOutput(op_, out.num_rows(), BytesOf(*out.rows));
    std::ranges::copy(clock.TakeTimeline(), std::back_inserter(out.timeline));
    clock.Commit();
    return {};
  }

  std::vector<Input> inputs_;
  int op_;
  MixDraws options_;
  MixState state_;
  StreamContext context_;
  SchemaKeeper keeper_;
  std::vector<uint32_t> draws_;  ///< What is left of the round.
  int64_t begun_ = 0;            ///< The inputs that have been taken from.
};

class MixNode final : public ChunkedNode {
 public:
  MixNode(std::vector<NodePtr> inputs, int op, MixDraws options)
      : inputs_(std::move(inputs)), op_(op), options_(std::move(options)) {}

  Result<StreamPtr> OpenState(const CursorPtr& state, const StreamContext& context,
                              Extent extent) const override {
    MixState start = At(state);
    std::vector<Input> inputs;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      StreamContext branch = Branch(context, i);
      branch.read_ahead = context.read_ahead && extent == Extent::kAll;
      branch.sharers *= std::ssize(inputs_);
      StreamPtr stream;
      if (!start.inputs[i].has_ended()) {
        ARROW_ASSIGN_OR_RAISE(stream, inputs_[i]->Open(start.inputs[i].cursor, branch));
      }
      inputs.emplace_back(std::move(stream), start.inputs[i].cursor, op_);
    }
    return std::make_unique<MixStream>(std::move(inputs), op_, options_, std::move(start), context);
  }

 protected:
  Result<Cursors> ReshardStates(const Cursors& states, ShardAssigner& assigner,
                                const StreamContext& context) const override {
    std::vector<Cursors> left(inputs_.size());
    for (const CursorPtr& state : states) {
      const MixState at = At(state);
      for (size_t i = 0; i < inputs_.size(); ++i) {
        if (!at.inputs[i].has_ended()) left[i].push_back(at.inputs[i].cursor);
      }
    }
    const MixState first = At(states.empty() ? nullptr : states[0]);
    std::vector<MixState> own(assigner.wanted, At(nullptr));
    for (size_t i = 0; i < inputs_.size(); ++i) {
      Cursors shares(own.size());
      if (!left[i].empty()) {
        ARROW_ASSIGN_OR_RAISE(shares, inputs_[i]->Reshard(left[i], assigner, Branch(context, i)));
      }
      for (size_t rank = 0; rank < own.size(); ++rank) {
        own[rank].inputs[i] = {left[i].empty() ? MixInput::kEnded : MixInput::kLive, shares[rank]};
      }
    }
    Cursors encoded;
    for (int64_t rank = assigner.rank; MixState& state : own) {
      state.key = static_cast<int64_t>(
          Hash(first.key, first.step / options_.steps(), rank++, assigner.world));
      encoded.push_back(EncodeCursor(std::move(state)));
    }
    return encoded;
  }

  Result<Spot> FindFrom(const CursorPtr& state, int64_t row,
                        const StreamContext& context) const override {
    MixState at = At(state);
    for (int64_t passed = 0;;) {
      if (std::ranges::all_of(at.inputs, &MixInput::has_ended)) return Spot::PastEnd(passed);
      if (at.step % options_.steps() == 0) {
        ARROW_ASSIGN_OR_RAISE(const int64_t full,
                              CountFullRounds(at, (row - passed) / options_.round_rows, context));
        ARROW_ASSIGN_OR_RAISE(const int64_t skipped,
                              Pass(at, at.Quotas(full, options_, context.epoch_key), context));
        at.FinishRounds(full, options_);
        passed += skipped;
      }
      const CursorPtr from = EncodeCursor(at);
      std::vector<int64_t> quotas(inputs_.size());
      for (const uint32_t i : at.DrawRestOfRound(options_, context.epoch_key)) ++quotas[i];
      ARROW_ASSIGN_OR_RAISE(const int64_t rows, Pass(at, quotas, context));
      at.FinishRounds(1, options_);
      if (row < passed + rows) {
        return Spot{ResumePointIn(from, EncodeCursor(at), rows, 0), rows, row - passed};
      }
      passed += rows;
    }
  }

  bool AcceptsState(const Cursor& state) const override {
    const auto at = TryDecodeCursor<MixState>(state);
    return at && IsCount(at->step) &&
           std::ranges::equal(at->inputs, inputs_, [](const MixInput& input, const NodePtr& node) {
             return input.life >= MixInput::kLive && input.life <= MixInput::kEndsWithRound &&
                    node->Accepts(input.cursor);
           });
  }

  Result<int64_t> CountState(const CursorPtr& state, const StreamContext& context) const override {
    const MixState at = At(state);
    int64_t count = 0;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (at.inputs[i].has_ended()) continue;
      ARROW_ASSIGN_OR_RAISE(const int64_t left,
                            inputs_[i]->Count(at.inputs[i].cursor, Branch(context, i)));
      count = AddCounts(count, left);
    }
    return count;
  }

 private:
  MixState At(const CursorPtr& state) const {
    return DecodeCursor(state, MixState{.inputs = std::vector<MixInput>(inputs_.size())});
  }

  /// How many of the next `most` rounds pass before the first in which an input runs out.
  Result<int64_t> CountFullRounds(const MixState& at, int64_t most,
                                  const StreamContext& context) const {
    std::vector<int64_t> rows = at.Quotas(most, options_, context.epoch_key);
    bool runs_out = false;
    for (size_t i = 0; i < rows.size(); ++i) {
      ARROW_ASSIGN_OR_RAISE(const int64_t there, inputs_[i]->CountUpTo(at.inputs[i].cursor, rows[i],
                                                                       Branch(context, i)));
      runs_out = std::exchange(rows[i], there) > there || runs_out;
    }
    return FirstWhere(runs_out ? 0 : most, most, [&](int64_t rounds) {
      return !std::ranges::equal(at.Quotas(rounds + 1, options_, context.epoch_key), rows,
                                 std::less_equal());
    });
  }

  /// Moves each input on by its quota. Returns the rows that they had.
  Result<int64_t> Pass(MixState& at, const std::vector<int64_t>& quotas,
                       const StreamContext& context) const {
    int64_t rows = 0;
    for (size_t i = 0; i < quotas.size(); ++i) {
      if (quotas[i] == 0 || at.inputs[i].has_ended()) continue;
      ARROW_ASSIGN_OR_RAISE(
          const Advanced moved,
          inputs_[i]->Advance(at.inputs[i].cursor, quotas[i], Branch(context, i)));
      at.inputs[i] = moved.rows < quotas[i] ? MixInput{MixInput::kEndsWithRound}
                                            : MixInput{.cursor = moved.cursor};
      rows += moved.rows;
    }
    return rows;
  }

  std::vector<NodePtr> inputs_;
  int op_;
  MixDraws options_;
};

bool MayEnlargeRows(const Bound& bound) {
  return bound.node->step->info().runs_user_code ||
         (bound.op && FunctionOptionsOf(*bound.op) != nullptr);
}

/// Draws each row's input at random, among those that have not run out.
class MixOperator final : public StreamOperator {
 public:
  explicit MixOperator(const MixOptions& options)
      : StreamOperator("mix", "mix([" + Join(options.weights, ShortestText) + "], " +
                                  SeedText(options.seed) + ")"),
        options_(options) {}

  Properties properties() const override {
    return {.count = CountEffect::kComputable,
            .picks_by_position = false,
            .draws_order = true,
            .repeats_rows = false};
  }
  Result<SchemaPtr> OutputSchema(const SchemaPtr& input) const override { return input; }
  std::optional<Names> NeededColumns(const Names& wanted) const override { return wanted; }
  std::optional<std::string> PredicateInput(const std::string& /*output*/) const override {
    return {};
  }

  NodePtr Lower(const Lowering& lowering) const override {
    const BlockRequirements& required = lowering.required;
    const OrderingPolicy& ordering = *required.ordering;
    const SizeEstimate size = EstimateSize(lowering.bound);
    const int64_t rows = std::min(ordering.mix_round_rows,
                                  required.BlockBytes() / std::max<int64_t>(8, size.row_bytes));
    const double total = std::accumulate(options_.weights.begin(), options_.weights.end(), 0.0);
    std::vector<NodePtr> inputs;
    for (const double weight : options_.weights) {
      const BlockRequirements each = required.OnlyOrder();
      inputs.push_back(lowering.input(
          inputs.size(), ordering.draws_pieces
                             ? each.Divided(std::ssize(options_.weights), weight / total)
                             : each));
    }
    MixDraws draws{lowering.bound.schema, options_.weights, lowering.Key(options_.seed),
                   required.Shape(size.rows, false).Fit(rows)};
    if (ordering.cuts_by_bytes && lowering.bound.Any(MayEnlargeRows)) {
      draws.block_bytes = required.BlockBytes();
    }
    return std::make_shared<MixNode>(std::move(inputs), lowering.bound.id, std::move(draws));
  }

 private:
  MixOptions options_;
};

Result<StepPtr> MakeMix(MixOptions& options, PlanDraft& draft) {
  const std::vector<Plan> given = std::exchange(draft.inputs, {});
  if (given.size() != options.weights.size()) {
    return Status::Invalid("mix needs one weight for each dataset, but got ", given.size(),
                           " datasets and ", options.weights.size(), " weights.");
  }
  for (size_t i = 0; const double weight : options.weights) {
    if (!std::isfinite(weight) || weight < 0) {
      return Status::Invalid("weights must be finite and not negative, not ", weight, ".");
    }
    if (weight > 0) draft.inputs.push_back(given[i]);
    ++i;
  }
  if (draft.inputs.empty()) return Status::Invalid("mix needs a dataset with a positive weight.");
  std::erase(options.weights, 0.0);
  return std::make_shared<MixOperator>(options);
}

}  // namespace

void Visit(Fields& field, MixOptions& x) {
  field("weights", x.weights);
  field("seed", x.seed);
}

FEEDRAIL_REGISTER(StepType, kMixStep, StepType::MadeBy<MixOptions, MakeMix>("mix"));

}  // namespace feedrail::internal
