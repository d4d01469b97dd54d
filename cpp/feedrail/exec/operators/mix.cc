#include <arrow/record_batch.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "feedrail/core/gather.h"
#include "feedrail/core/random.h"
#include "feedrail/core/wide_rows.h"
#include "feedrail/exec/operators/quotas.h"
#include "feedrail/exec/operators/stream_operator.h"
#include "feedrail/exec/runtime/chunked_node.h"
#include "feedrail/exec/runtime/rounds.h"
#include "feedrail/plan/streams.h"
#include "feedrail/stats/task_clock.h"

namespace feedrail::internal {
namespace {

struct MixDraws {
  SchemaPtr schema;  ///< Null if unknown.
  std::vector<double> weights;
  uint64_t key = 0;
  int64_t round_rows = 1;
};

struct MixInput {
  bool has_ended = false;
  CursorPtr cursor;

  auto fields() { return std::tie(has_ended, cursor); }
};

/// A chunk is a round: a fixed number of draws, less those whose input ran out in it.
struct MixState {
  int64_t key = 0;
  int64_t round = 0;
  std::vector<MixInput> inputs;

  auto fields() { return std::tie(key, round, inputs); }

  /// How often each input is drawn in the next `rounds` rounds, if none runs out.
  std::vector<int64_t> Quotas(int64_t rounds, const MixDraws& draws, uint64_t epoch_key) const {
    std::vector<double> weights = draws.weights;
    for (size_t i = 0; i < weights.size(); ++i) weights[i] *= inputs[i].has_ended ? 0 : 1;
    std::vector<int64_t> quotas(weights.size());
    if (std::ranges::max(weights) == 0) return quotas;
    const auto before = [&](int64_t number) {
      const int64_t rows = std::min(number, kFarthest / draws.round_rows) * draws.round_rows;
      return QuotasOf(weights, rows, Hash(draws.key, epoch_key, key));
    };
    std::ranges::transform(before(round + rounds), before(round), quotas.begin(), std::minus());
    return quotas;
  }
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
      block.position.key = Hash(options_.key, context_.epoch_key, state_.key, state_.round);
      const std::vector<uint32_t> draws = context_.ordering().draws_pieces
                                              ? DrawByQuotas(block.position.key)
                                              : DrawOneByOne(block.position.key);
      if (draws.empty()) return std::nullopt;
      ARROW_RETURN_NOT_OK(PlayRound(draws, block));
    }
    return block;
  }

 private:
  /// Only their order is drawn, so that the rows taken from each input follow by arithmetic.
  std::vector<uint32_t> DrawByQuotas(uint64_t key) const {
    std::vector<uint32_t> draws;
    for (uint32_t i = 0; const int64_t quota : state_.Quotas(1, options_, context_.epoch_key)) {
      draws.insert(draws.end(), quota, i++);
    }
    Random(key).Shuffle(draws);
    return draws;
  }

  /// As ordering 1 does.
  std::vector<uint32_t> DrawOneByOne(uint64_t key) const {
    std::vector<uint32_t> live;
    std::vector<double> bounds;
    for (uint32_t i = 0; i < inputs_.size(); ++i) {
      if (state_.inputs[i].has_ended) continue;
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

  Status PlayRound(const std::vector<uint32_t>& draws, Block& out) {
    const CursorPtr from = EncodeCursor(state_);
    ++state_.round;
    std::vector<Block> parts;
    std::vector<std::vector<RowRef>> rows(inputs_.size());
    std::vector<int64_t> counts(inputs_.size());
    for (const uint32_t input : draws) ++counts[input];
    for (uint32_t i = 0; i < inputs_.size(); ++i) {
      const int64_t wanted = counts[i];
      const bool is_first_take = wanted > 0 && inputs_[i].blocks() == 0;
      while (std::ssize(rows[i]) < wanted) {
        ARROW_ASSIGN_OR_RAISE(std::optional<Block> part,
                              inputs_[i].Take(wanted - std::ssize(rows[i]), out.timeline));
        if (!part) {
          state_.inputs[i] = {.has_ended = true};
          break;
        }
        for (uint32_t row = 0; row < part->num_rows(); ++row) {
          rows[i].push_back({static_cast<uint32_t>(parts.size()), row});
        }
        parts.push_back(*std::move(part));
      }
      if (wanted > 0 && !state_.inputs[i].has_ended) state_.inputs[i].cursor = inputs_[i].cursor();
      if (is_first_take && context_.ordering().draws_pieces) {
        ARROW_RETURN_NOT_OK(
            CheckInputsFit(context_, ++begun_, std::ssize(inputs_), "datasets of a mix"));
      }
    }
    std::vector<RowRef> picks;
    std::vector<size_t> used(inputs_.size());
    for (const uint32_t input : draws) {
      if (used[input] < rows[input].size()) picks.push_back(rows[input][used[input]++]);
    }
    out.resume_point = ChunkedNode::ResumePointIn(from, EncodeCursor(state_), std::ssize(picks), 0);
    if (!context_.dry_run && !picks.empty())
      return WithContext(Interleave(parts, picks, out), "mix");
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
  int64_t begun_ = 0;  ///< The inputs that have been taken from.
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
      if (!start.inputs[i].has_ended) {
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
        if (!at.inputs[i].has_ended) left[i].push_back(at.inputs[i].cursor);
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
        own[rank].inputs[i] = {left[i].empty(), shares[rank]};
      }
    }
    Cursors encoded;
    for (int64_t rank = assigner.rank; MixState& state : own) {
      state.key = static_cast<int64_t>(Hash(first.key, first.round, rank++, assigner.world));
      encoded.push_back(EncodeCursor(std::move(state)));
    }
    return encoded;
  }

  Result<Spot> FindFrom(const CursorPtr& state, int64_t row,
                        const StreamContext& context) const override {
    MixState at = At(state);
    for (int64_t passed = 0;;) {
      if (std::ranges::all_of(at.inputs, &MixInput::has_ended)) return Spot::PastEnd(passed);
      ARROW_ASSIGN_OR_RAISE(const int64_t full,
                            CountFullRounds(at, (row - passed) / options_.round_rows, context));
      ARROW_ASSIGN_OR_RAISE(const int64_t skipped, Play(at, full, context));
      passed += skipped;
      const CursorPtr from = EncodeCursor(at);
      ARROW_ASSIGN_OR_RAISE(const int64_t rows, Play(at, 1, context));
      if (row < passed + rows) {
        return Spot{ResumePointIn(from, EncodeCursor(at), rows, 0), rows, row - passed};
      }
      passed += rows;
    }
  }

  bool AcceptsState(const Cursor& state) const override {
    const auto at = TryDecodeCursor<MixState>(state);
    return at && IsCount(at->round) &&
           std::ranges::equal(at->inputs, inputs_, [](const MixInput& input, const NodePtr& node) {
             return node->Accepts(input.cursor);
           });
  }

  Result<int64_t> CountState(const CursorPtr& state, const StreamContext& context) const override {
    const MixState at = At(state);
    int64_t count = 0;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (at.inputs[i].has_ended) continue;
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

  /// Moves on by rounds, of which only the last may have an input run out. Returns their rows.
  Result<int64_t> Play(MixState& at, int64_t rounds, const StreamContext& context) const {
    const std::vector<int64_t> quotas = at.Quotas(rounds, options_, context.epoch_key);
    at.round += rounds;
    int64_t rows = 0;
    for (size_t i = 0; i < quotas.size(); ++i) {
      if (quotas[i] == 0) continue;
      ARROW_ASSIGN_OR_RAISE(
          const Advanced moved,
          inputs_[i]->Advance(at.inputs[i].cursor, quotas[i], Branch(context, i)));
      at.inputs[i] = moved.rows < quotas[i] ? MixInput{true} : MixInput{false, moved.cursor};
      rows += moved.rows;
    }
    return rows;
  }

  std::vector<NodePtr> inputs_;
  int op_;
  MixDraws options_;
};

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
    return std::make_shared<MixNode>(
        std::move(inputs), lowering.bound.id,
        MixDraws{lowering.bound.schema, options_.weights, lowering.Key(options_.seed),
                 required.Shape(size.rows, false).Fit(rows)});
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
