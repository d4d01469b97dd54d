#include <arrow/record_batch.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "feedrail/core/gather.h"
#include "feedrail/core/random.h"
#include "feedrail/core/wide_rows.h"
#include "feedrail/exec/operators/stream_operator.h"
#include "feedrail/exec/runtime/chunked_node.h"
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
      const std::vector<uint32_t> draws = Draw(block.position.key);
      if (draws.empty()) return std::nullopt;
      ARROW_RETURN_NOT_OK(PlayRound(draws, block));
    }
    return block;
  }

 private:
  std::vector<uint32_t> Draw(uint64_t key) const {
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
    for (uint32_t i = 0; i < inputs_.size(); ++i) {
      const int64_t wanted = std::ranges::count(draws, i);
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
      std::vector<BatchPtr> batches;
      for (const Block& part : parts) {
        ARROW_ASSIGN_OR_RAISE(batches.emplace_back(), keeper_.Admit(part.rows));
      }
      ARROW_RETURN_NOT_OK(Unify(batches));
      ARROW_ASSIGN_OR_RAISE(out.rows, Gather(batches, picks));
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
      StreamPtr stream;
      if (!start.inputs[i].has_ended) {
        ARROW_ASSIGN_OR_RAISE(stream, inputs_[i]->Open(start.inputs[i].cursor, branch));
      }
      inputs.emplace_back(std::move(stream), start.inputs[i].cursor, op_);
    }
    return std::make_unique<MixStream>(std::move(inputs), op_, options_, std::move(start), context);
  }

 protected:
  Result<CursorPtr> ReshardStates(const Cursors& states, ShardAssigner& assigner,
                                  const StreamContext& context) const override {
    std::vector<Cursors> left(inputs_.size());
    for (const CursorPtr& state : states) {
      const MixState at = At(state);
      for (size_t i = 0; i < inputs_.size(); ++i) {
        if (!at.inputs[i].has_ended) left[i].push_back(at.inputs[i].cursor);
      }
    }
    const MixState first = At(states.empty() ? nullptr : states[0]);
    MixState own = At(nullptr);
    own.key = static_cast<int64_t>(Hash(first.key, first.round, assigner.rank, assigner.world));
    for (size_t i = 0; i < inputs_.size(); ++i) {
      own.inputs[i].has_ended = left[i].empty();
      if (left[i].empty()) continue;
      ARROW_ASSIGN_OR_RAISE(own.inputs[i].cursor,
                            inputs_[i]->Reshard(left[i], assigner, Branch(context, i)));
    }
    return EncodeCursor(std::move(own));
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
                                  ordering.block_bytes / std::max<int64_t>(8, size.row_bytes));
    return std::make_shared<MixNode>(
        lowering.Inputs(required.OnlyOrder()), lowering.bound.id,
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
