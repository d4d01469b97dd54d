#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "feedrail/core/random.h"
#include "feedrail/exec/operators/in_proportion.h"
#include "feedrail/exec/operators/stream_operator.h"
#include "feedrail/plan/streams.h"

namespace feedrail::internal {
namespace {

struct UnionTurns {
  SchemaPtr schema;  ///< Null if unknown.
  /// Under a shuffle of ordering 1: take runs of this many rows from the inputs by turns, in
  /// proportion to their `sizes`. 0 gives one input after the other, and more than any has gives
  /// them so in random order.
  int64_t run_rows = 0;
  std::vector<int64_t> sizes;
  uint64_t key = 0;
};

struct UnionInput {
  static constexpr int64_t kEnded = -1;

  int64_t given = 0;  ///< Its rows so far, or kEnded.
  CursorPtr cursor;

  auto fields() { return std::tie(given, cursor); }
  bool has_ended() const { return given == kEnded; }
};

using UnionCursor = std::vector<UnionInput>;

/// The inputs that have not ended.
std::vector<int64_t> OrderOfInputs(const UnionCursor& place, const UnionTurns& turns,
                                   const StreamContext& context) {
  std::vector<int64_t> order(place.size());
  std::iota(order.begin(), order.end(), 0);
  if (turns.run_rows > 0) {
    order = SpreadPermutation(std::ssize(place), Hash(turns.key, context.epoch_key));
  }
  std::erase_if(order, [&](int64_t input) { return place[input].has_ended(); });
  return order;
}

class UnionStream final : public Stream {
 public:
  UnionStream(std::vector<NodePtr> inputs, int op, UnionTurns options, const CursorPtr& cursor,
              StreamContext context)
      : inputs_(std::move(inputs)),
        op_(op),
        options_(std::move(options)),
        context_(std::move(context)),
        keeper_(options_.schema),
        place_(DecodeCursor(cursor, UnionCursor(inputs_.size()))),
        order_(OrderOfInputs(place_, options_, context_)) {}

  Result<std::optional<Block>> Next() override {
    Timeline waits;
    while (!order_.empty()) {
      const int64_t index = Choose();
      if (!open_.contains(index)) {
        const CursorPtr& start = place_[index].cursor;
        ARROW_ASSIGN_OR_RAISE(StreamPtr stream,
                              inputs_[index]->Open(start, Branch(context_, index)));
        open_.try_emplace(index, std::move(stream), start, op_);
      }
      Input& input = open_.at(index);
      const int64_t run = options_.run_rows;
      const int64_t rows = run > 0 ? run - place_[index].given % run : kEndless;
      ARROW_ASSIGN_OR_RAISE(std::optional<Block> block, input.Take(rows, waits));
      if (block) {
        block->timeline = std::move(waits);
        ARROW_RETURN_NOT_OK(Pass(*block, index));
        place_[index].cursor = input.cursor();
        return block;
      }
      open_.erase(index);
      std::erase(order_, index);
      place_[index] = {UnionInput::kEnded};
    }
    return std::nullopt;
  }

 private:
  /// The input in the middle of a run, else the one that is furthest behind its proportion.
  int64_t Choose() const {
    if (options_.run_rows == 0) return order_.front();
    const int64_t most = context_.run->settings.ordering->shuffle.most_open_inputs;
    const auto candidates = std::span(order_).first(std::min(std::ssize(order_), most));
    return *std::ranges::min_element(candidates, {}, [&](int64_t input) {
      const int64_t given = place_[input].given;
      if (given % options_.run_rows != 0) return -1.0;
      return static_cast<double>(2 * given + options_.run_rows) /
             static_cast<double>(options_.sizes[input]);
    });
  }

  Status Pass(Block& block, int64_t index) {
    if (!context_.dry_run) {
      auto rows = keeper_.Admit(block.rows);
      ARROW_RETURN_NOT_OK(WithContext(rows.status(), "union"));
      block.rows = *std::move(rows);
    }
    block.resume_point =
        ResumePoint([inner = block.resume_point, place = place_, index](int64_t consumed) {
          UnionCursor after = place;
          after[index].given += consumed;
          after[index].cursor = inner.After(consumed);
          return EncodeCursor(std::move(after));
        });
    place_[index].given += block.num_rows();
    CountPassing(context_, op_, block);
    return {};
  }

  std::vector<NodePtr> inputs_;
  int op_;
  UnionTurns options_;
  StreamContext context_;
  SchemaKeeper keeper_;
  UnionCursor place_;
  std::vector<int64_t> order_;  ///< The inputs that have not ended.
  std::map<int64_t, Input> open_;
};

class UnionNode final : public Node {
 public:
  UnionNode(std::vector<NodePtr> inputs, int op, UnionTurns options)
      : inputs_(std::move(inputs)), op_(op), options_(std::move(options)) {}

  Result<StreamPtr> Open(const CursorPtr& cursor, const StreamContext& context) const override {
    return std::make_unique<UnionStream>(inputs_, op_, options_, cursor, context);
  }

  Result<Cursors> Reshard(const Cursors& cursors, ShardAssigner& assigner,
                          const StreamContext& context) const override {
    std::vector<Cursors> left(inputs_.size());
    for (const CursorPtr& cursor : cursors) {
      const UnionCursor at = At(cursor);
      for (size_t i = 0; i < at.size(); ++i) {
        if (!at[i].has_ended()) left[i].push_back(at[i].cursor);
      }
    }
    std::vector<UnionCursor> own(assigner.wanted,
                                 UnionCursor(inputs_.size(), {UnionInput::kEnded}));
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (left[i].empty()) continue;
      ARROW_ASSIGN_OR_RAISE(const Cursors shares,
                            inputs_[i]->Reshard(left[i], assigner, Branch(context, i)));
      for (size_t rank = 0; rank < own.size(); ++rank) own[rank][i] = {0, shares[rank]};
    }
    Cursors encoded;
    for (UnionCursor& each : own) encoded.push_back(EncodeCursor(std::move(each)));
    return encoded;
  }

  Result<Spot> Find(const CursorPtr& cursor, int64_t row,
                    const StreamContext& context) const override {
    UnionCursor at = At(cursor);
    int64_t passed = 0;
    for (const int64_t i : OrderOfInputs(at, options_, context)) {
      ARROW_ASSIGN_OR_RAISE(Spot spot,
                            inputs_[i]->Find(at[i].cursor, row - passed, Branch(context, i)));
      if (!spot.is_past_end()) {
        at[i].given += row - passed;
        spot.WrapCursors([at, i](CursorPtr input, int64_t rows) {
          UnionCursor after = at;
          after[i] = {at[i].given + rows, std::move(input)};
          return EncodeCursor(std::move(after));
        });
        return spot;
      }
      passed += spot.offset;
      at[i] = {UnionInput::kEnded};
    }
    return Spot::PastEnd(passed);
  }

  bool Accepts(const Cursor& cursor) const override {
    const auto at = TryDecodeCursor<UnionCursor>(cursor);
    return at && std::ranges::equal(*at, inputs_, [](const UnionInput& input, const NodePtr& node) {
             return (input.has_ended() || IsCount(input.given)) && node->Accepts(input.cursor);
           });
  }

  Result<int64_t> Count(const CursorPtr& cursor, const StreamContext& context) const override {
    const UnionCursor at = At(cursor);
    int64_t count = 0;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (at[i].has_ended()) continue;
      ARROW_ASSIGN_OR_RAISE(const int64_t left,
                            inputs_[i]->Count(at[i].cursor, Branch(context, i)));
      count = AddCounts(count, left);
    }
    return count;
  }

 private:
  UnionCursor At(const CursorPtr& cursor) const {
    return DecodeCursor(cursor, UnionCursor(inputs_.size()));
  }

  std::vector<NodePtr> inputs_;
  int op_;
  UnionTurns options_;
};

class UnionOperator final : public StreamOperator {
 public:
  UnionOperator() : StreamOperator("union", "union") {}

  Properties properties() const override {
    return {.count = CountEffect::kComputable,
            .picks_by_position = false,
            .draws_order = false,
            .repeats_rows = false};
  }
  Result<SchemaPtr> OutputSchema(const SchemaPtr& input) const override { return input; }
  std::optional<Names> NeededColumns(const Names& wanted) const override { return wanted; }
  std::optional<std::string> PredicateInput(const std::string& output) const override {
    return output;
  }

  NodePtr Lower(const Lowering& lowering) const override {
    const Bound& bound = lowering.bound;
    const BlockRequirements& required = lowering.required;
    const int64_t window_rows = required.window_rows;
    if (window_rows > 0 && required.ordering->draws_pieces) return LowerInProportion(lowering);
    UnionTurns turns{.schema = bound.schema};
    if (required.order.key) {
      turns.key = Hash(*required.order.key, bound.ordinal);
      const int64_t block_rows =
          required.ordering->block_bytes / std::max<int64_t>(8, EstimateSize(bound).row_bytes);
      // A window of one chunk takes whole inputs in random order.
      turns.run_rows =
          window_rows > 0
              ? BlockShape{required.multiple}.Fit(std::min(required.TurnRows(), block_rows))
              : kEndless / 4;
      for (const Bound& input : bound.inputs) {
        const int64_t rows = EstimateSize(input).rows;
        turns.sizes.push_back(window_rows == 0 ? 1 : (rows > 0 ? rows : window_rows));
      }
    }
    return std::make_shared<UnionNode>(lowering.Inputs(required), bound.id, std::move(turns));
  }
};

Result<StepPtr> MakeUnion(UnionOptions& options, PlanDraft& draft) {
  if (draft.inputs.empty()) return Status::Invalid("union needs a dataset.");
  if (std::exchange(options.flattens, false)) {
    for (const Plan& input : std::exchange(draft.inputs, {})) {
      const std::vector<Plan> parts =
          input.root().type == &kUnionStep ? input.root().inputs : std::vector{input};
      draft.inputs.insert(draft.inputs.end(), parts.begin(), parts.end());
    }
  }
  return draft.inputs.size() > 1 ? std::make_shared<UnionOperator>() : nullptr;
}

}  // namespace

void Visit(Fields& field, UnionOptions& x) { field("flattens", x.flattens); }

FEEDRAIL_REGISTER(StepType, kUnionStep, StepType::MadeBy<UnionOptions, MakeUnion>("union"));

}  // namespace feedrail::internal
