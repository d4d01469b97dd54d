#include "feedrail/exec/operators/in_proportion.h"

#include <arrow/record_batch.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "feedrail/exec/runtime/rounds.h"

namespace feedrail::internal {
namespace {

/// The turns of all inputs that a window holds, unless it has more inputs.
constexpr int64_t kTurnsInWindow = 64;
constexpr int64_t kMostRoundsInWindow = 8;

/// Each may hold files and threads.
constexpr int64_t kMostKeptOpen = 256;

struct ProportionedInput {
  NodePtr node;
  int64_t guessed_rows = 0;  ///< Stands for its size where no estimate tells.
  bool keeps_rows = true;    ///< Of its sources.
  bool is_users = false;     ///< Its source is the user's code, which is not started twice.
};

struct TurnPlace {
  bool has_ended = false;
  int64_t size = 0;
  /// Whether its pace is told by the rows that it has `given`, or else by what its sources have
  /// left.
  bool by_rows = true;
  int64_t given = 0;
  CursorPtr cursor;

  auto fields() { return std::tie(has_ended, size, by_rows, given, cursor); }
};

/// The input whose turn it is gives `owed` more rows before its pace is looked at again.
struct TurnsCursor {
  int64_t round = 0;
  int64_t turn = 0;
  int64_t owed = 0;
  std::vector<TurnPlace> inputs;

  auto fields() { return std::tie(round, turn, owed, inputs); }

  CursorPtr After(int64_t rows, CursorPtr input) const {
    TurnsCursor after = *this;
    after.owed = inputs[turn].by_rows ? 0 : owed - rows;
    after.inputs[turn].given += rows;
    after.inputs[turn].cursor = std::move(input);
    return EncodeCursor(std::move(after));
  }

  Rounds RoundsOf(int64_t round_rows) const {
    std::vector<int64_t> sizes;
    __int128_t total = 1;
    for (const TurnPlace& input : inputs) total += sizes.emplace_back(input.size);
    const __int128_t largest = std::ranges::max(sizes) + 1;
    return {std::move(sizes), static_cast<int64_t>(largest * round_rows / total)};
  }
};

struct Proportions {
  std::vector<ProportionedInput> inputs;
  int op = kNoOperator;
  SchemaPtr schema;  ///< Null if unknown.
  int64_t round_rows = 1;
};

class ProportionStream final : public Stream {
 public:
  ProportionStream(std::shared_ptr<const Proportions> setup, TurnsCursor at, StreamContext context)
      : setup_(std::move(setup)),
        at_(std::move(at)),
        context_(std::move(context)),
        rounds_(at_.RoundsOf(setup_->round_rows)),
        keeper_(setup_->schema),
        open_(at_.inputs.size()),
        live_(std::ranges::count(at_.inputs, false, &TurnPlace::has_ended)) {
    context_.sharers *= std::ssize(open_);
    context_.ordered = true;
  }

  Result<std::optional<Block>> Next() override {
    Timeline waits;
    while (live_ > 0) {
      ARROW_RETURN_NOT_OK(context_.cancellation->Check());
      ARROW_ASSIGN_OR_RAISE(const int64_t rows, RowsDue());
      if (rows <= 0) {
        EndTurn();
        continue;
      }
      ARROW_ASSIGN_OR_RAISE(Input* const input, Opened());
      ARROW_ASSIGN_OR_RAISE(std::optional<Block> block, input->Take(rows, waits));
      if (block) {
        block->timeline = std::move(waits);
        ARROW_RETURN_NOT_OK(Pass(*block, *input));
        return block;
      }
      open_[at_.turn].reset();
      at_.inputs[at_.turn].has_ended = true;
      at_.owed = 0;
      --live_;
    }
    return std::nullopt;
  }

 private:
  Result<int64_t> RowsDue() const {
    const TurnPlace& place = at_.inputs[at_.turn];
    if (place.has_ended || at_.owed > 0) return at_.owed;
    const int64_t edge = rounds_.Edge(at_.turn, at_.round + 1);
    if (place.by_rows) return edge - place.given;
    ARROW_ASSIGN_OR_RAISE(
        const int64_t left,
        EstimateLeft(*setup_->inputs[at_.turn].node, place.cursor, Branch(context_, at_.turn)));
    return edge - (place.size - std::clamp<int64_t>(left, 0, place.size));
  }

  Result<Input*> Opened() {
    std::optional<Input>& input = open_[at_.turn];
    if (input) return &*input;
    StreamContext branch = Branch(context_, at_.turn);
    branch.read_ahead = context_.read_ahead && !IsCrowded();
    const CursorPtr& cursor = at_.inputs[at_.turn].cursor;
    ARROW_ASSIGN_OR_RAISE(StreamPtr stream, setup_->inputs[at_.turn].node->Open(cursor, branch));
    return &input.emplace(std::move(stream), cursor, setup_->op);
  }

  /// Whether the inputs hold too much to stay open between their turns. They then take more time,
  /// for the same rows.
  bool IsCrowded() const {
    const MemoryBudget& budget = *context_.run->budget;
    const int64_t open = std::ranges::count_if(open_, &std::optional<Input>::has_value);
    return open > kMostKeptOpen || (open > kMostRoundsInWindow && !budget.HasRoom(0));
  }

  void EndTurn() {
    if (open_[at_.turn] && !setup_->inputs[at_.turn].is_users && IsCrowded()) {
      open_[at_.turn].reset();
    }
    if (++at_.turn < std::ssize(open_)) return;
    at_.turn = 0;
    ++at_.round;
  }

  Status Pass(Block& block, const Input& input) {
    ARROW_RETURN_NOT_OK(WithContext(keeper_.Admit(block.rows).Value(&block.rows), "union"));
    at_.owed = block.num_rows();
    block.resume_point = ResumePoint([inner = block.resume_point, at = at_](int64_t consumed) {
      return at.After(consumed, inner.After(consumed));
    });
    at_.owed = 0;
    at_.inputs[at_.turn].given += block.num_rows();
    at_.inputs[at_.turn].cursor = input.cursor();
    CountPassing(context_, setup_->op, block);
    return {};
  }

  std::shared_ptr<const Proportions> setup_;
  TurnsCursor at_;
  StreamContext context_;
  const Rounds rounds_;
  SchemaKeeper keeper_;
  std::vector<std::optional<Input>> open_;
  int64_t live_;
};

class ProportionNode final : public Node {
 public:
  explicit ProportionNode(Proportions setup)
      : setup_(std::make_shared<Proportions>(std::move(setup))), inputs_(setup_->inputs) {}

  Result<StreamPtr> Open(const CursorPtr& cursor, const StreamContext& context) const override {
    ARROW_ASSIGN_OR_RAISE(TurnsCursor at, At(cursor, context));
    return std::make_unique<ProportionStream>(setup_, std::move(at), context);
  }

  Result<Cursors> Reshard(const Cursors& cursors, ShardAssigner& assigner,
                          const StreamContext& context) const override {
    std::vector<Cursors> left(inputs_.size());
    for (const CursorPtr& cursor : cursors) {
      const std::vector<TurnPlace> places = PlacesOf(cursor);
      for (size_t i = 0; i < places.size(); ++i) {
        if (!places[i].has_ended) left[i].push_back(places[i].cursor);
      }
    }
    std::vector<TurnsCursor> own(assigner.wanted,
                                 {.inputs = std::vector<TurnPlace>(inputs_.size(), {true})});
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (left[i].empty()) continue;
      ARROW_ASSIGN_OR_RAISE(const Cursors shares,
                            inputs_[i].node->Reshard(left[i], assigner, Branch(context, i)));
      for (size_t rank = 0; rank < own.size(); ++rank) {
        ARROW_ASSIGN_OR_RAISE(own[rank].inputs[i],
                              Begin(i, shares[rank], context.equal_counts, context));
      }
    }
    Cursors encoded;
    for (TurnsCursor& each : own) encoded.push_back(EncodeCursor(std::move(each)));
    return encoded;
  }

  Result<Spot> Find(const CursorPtr& cursor, int64_t row,
                    const StreamContext& context) const override {
    ARROW_ASSIGN_OR_RAISE(TurnsCursor at, At(cursor, context));
    if (!std::ranges::all_of(at.inputs, &TurnPlace::by_rows)) return OnlyDataTells();
    std::vector<int64_t> counts;
    int64_t given = 0;
    int64_t left = 0;
    for (const TurnPlace& place : at.inputs) {
      const size_t i = counts.size();
      ARROW_ASSIGN_OR_RAISE(const int64_t rows,
                            inputs_[i].node->CountUpTo(place.cursor, place.has_ended ? 0 : row + 1,
                                                       Branch(context, i)));
      counts.push_back(place.given + rows);
      given += place.given;
      left += rows;
    }
    if (row >= left) return Spot::PastEnd(left);
    const Rounds::Turn turn = at.RoundsOf(setup_->round_rows).Locate(counts, given + row);
    for (int64_t i = 0; i < std::ssize(counts); ++i) {
      if (i == turn.index) continue;
      TurnPlace& place = at.inputs[i];
      const int64_t rows = std::max<int64_t>(0, turn.given[i] - place.given);
      ARROW_ASSIGN_OR_RAISE(const Advanced moved,
                            inputs_[i].node->Advance(place.cursor, rows, Branch(context, i)));
      place.given += moved.rows;
      place.cursor = moved.cursor;
    }
    TurnPlace& own = at.inputs[turn.index];
    const int64_t ahead = turn.given[turn.index] + turn.offset - own.given;
    ARROW_ASSIGN_OR_RAISE(
        Spot spot, inputs_[turn.index].node->Find(own.cursor, ahead, Branch(context, turn.index)));
    // The counts reach no further than the row, so only the turn's edge tells where it ends.
    const int64_t edge = at.RoundsOf(setup_->round_rows).Edge(turn.index, turn.round + 1);
    own.given += ahead;
    spot.Clip(std::min(row, turn.offset), edge - own.given);
    at.round = turn.round;
    at.turn = turn.index;
    at.owed = 0;
    spot.WrapCursors([at = std::move(at)](CursorPtr input, int64_t rows) {
      return at.After(rows, std::move(input));
    });
    return spot;
  }

  Result<int64_t> Count(const CursorPtr& cursor, const StreamContext& context) const override {
    int64_t count = 0;
    for (size_t i = 0; const TurnPlace& place : PlacesOf(cursor)) {
      if (!place.has_ended) {
        ARROW_ASSIGN_OR_RAISE(const int64_t left,
                              inputs_[i].node->Count(place.cursor, Branch(context, i)));
        count = AddCounts(count, left);
      }
      ++i;
    }
    return count;
  }

  bool Accepts(const Cursor& cursor) const override {
    const auto at = TryDecodeCursor<TurnsCursor>(cursor);
    const auto fits = [](const TurnPlace& place, const ProportionedInput& input) {
      return IsCount(place.size) && IsCount(place.given) && input.node->Accepts(place.cursor);
    };
    return at && IsCount(at->round) && IsCount(at->owed) && 0 <= at->turn &&
           at->turn < std::ssize(inputs_) && std::ranges::equal(at->inputs, inputs_, fits) &&
           (at->owed == 0 || !at->inputs[at->turn].has_ended);
  }

 private:
  std::vector<TurnPlace> PlacesOf(const CursorPtr& cursor) const {
    return cursor ? DecodeCursor<TurnsCursor>(cursor).inputs
                  : std::vector<TurnPlace>(inputs_.size());
  }

  Result<TurnsCursor> At(const CursorPtr& cursor, const StreamContext& context) const {
    if (cursor) return DecodeCursor<TurnsCursor>(cursor);
    TurnsCursor at;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      ARROW_ASSIGN_OR_RAISE(at.inputs.emplace_back(), Begin(i, nullptr, false, context));
    }
    return at;
  }

  Result<TurnPlace> Begin(size_t i, const CursorPtr& cursor, bool keeps_rows,
                          const StreamContext& context) const {
    const ProportionedInput& input = inputs_[i];
    ARROW_ASSIGN_OR_RAISE(const int64_t size,
                          EstimateLeft(*input.node, cursor, Branch(context, i)));
    if (!IsCount(size)) return TurnPlace{.size = input.guessed_rows, .cursor = cursor};
    return TurnPlace{.size = size, .by_rows = keeps_rows || input.keeps_rows, .cursor = cursor};
  }

  std::shared_ptr<const Proportions> setup_;
  const std::vector<ProportionedInput>& inputs_;
};

}  // namespace

NodePtr LowerInProportion(const Lowering& lowering) {
  const Bound& bound = lowering.bound;
  const int64_t count = std::ssize(bound.inputs);
  const int64_t window_rows = std::min(lowering.required.window_rows, kFarthest);
  const int64_t rounds = std::clamp<int64_t>(kTurnsInWindow / count, 1, kMostRoundsInWindow);
  Proportions setup{{}, bound.id, bound.schema, std::max<int64_t>(1, window_rows / rounds)};
  double total = 0;
  for (const Bound& input : bound.inputs) {
    const int64_t rows = std::min(EstimateSize(input).rows, kFarthest);
    const bool changes = input.Any([](const Bound& each) {
      return !each.is_in_source && each.step().properties().count > CountEffect::kComputable;
    });
    const bool is_users = input.Any([](const Bound& each) {
      return each.read != nullptr && each.read->facts().runs_user_code;
    });
    setup.inputs.push_back({nullptr, rows > 0 ? rows : window_rows, !changes, is_users});
    total += static_cast<double>(setup.inputs.back().guessed_rows);
  }
  for (size_t i = 0; ProportionedInput& input : setup.inputs) {
    const double share = static_cast<double>(input.guessed_rows) / total;
    BlockRequirements required = lowering.required.Divided(count, share);
    // Only counting tells what a filter within the scan leaves.
    required.needs_counts = required.needs_counts || bound.inputs[i].Any([](const Bound& each) {
      return each.scan && each.scan->is_filtered();
    });
    input.node = lowering.input(i++, required);
  }
  return std::make_shared<ProportionNode>(std::move(setup));
}

}  // namespace feedrail::internal
