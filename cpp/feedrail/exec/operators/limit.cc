#include <algorithm>
#include <utility>

#include "feedrail/exec/operators/stream_operator.h"
#include "feedrail/exec/operators/virtual_ranks.h"
#include "feedrail/plan/streams.h"

namespace feedrail::internal {
namespace {

struct LimitCursor {
  int64_t left = 0;
  CursorPtr input;

  auto fields() { return std::tie(left, input); }
};

class LimitStream final : public Stream {
 public:
  LimitStream(StreamPtr input, int64_t left, int op, StreamContext context)
      : input_(std::move(input)), left_(left), op_(op), context_(std::move(context)) {}

  Result<std::optional<Block>> Next() override {
    if (!input_) return std::nullopt;
    ARROW_ASSIGN_OR_RAISE(std::optional<Block> block, input_->Next());
    if (!block) return block;
    block = block->TakeFront(left_);
    block->resume_point =
        ResumePoint([inner = block->resume_point, left = left_](int64_t consumed) {
          return EncodeCursor(LimitCursor{left - consumed, inner.After(consumed)});
        });
    left_ -= block->num_rows();
    if (left_ == 0) input_.reset();
    CountPassing(context_, op_, *block);
    return block;
  }

 private:
  StreamPtr input_;
  int64_t left_;
  int op_;
  StreamContext context_;
};

class LimitNode final : public Node {
 public:
  LimitNode(NodePtr input, int op, int64_t rows, bool per_rank)
      : input_(std::move(input)), op_(op), rows_(rows), per_rank_(per_rank) {}

  Result<StreamPtr> Open(const CursorPtr& cursor, const StreamContext& context) const override {
    StreamPtr input;
    if (At(cursor).left > 0) {
      // Which rows are the first must not depend on timing.
      StreamContext ordered = context;
      ordered.ordered = true;
      ARROW_ASSIGN_OR_RAISE(input, input_->Open(At(cursor).input, ordered));
    }
    return std::make_unique<LimitStream>(std::move(input), At(cursor).left, op_, context);
  }

  Result<Cursors> Reshard(const Cursors& cursors, ShardAssigner& assigner,
                          const StreamContext& context) const override {
    int64_t total = 0;
    for (const CursorPtr& cursor : cursors) {
      ARROW_ASSIGN_OR_RAISE(const int64_t available, input_->Count(At(cursor).input, context));
      const int64_t ranks = context.ranks > 0 ? context.ranks : assigner.world;
      const int64_t wanted = Wanted(cursor, ranks);
      if (!cursor && per_rank_ && wanted % assigner.world != 0 && ranks != assigner.world) {
        return UnevenLimit(rows_, assigner.world / ranks);
      }
      total = AddCounts(total, available == kUnknownCount ? wanted : std::min(wanted, available));
    }
    // From the same turn, no rank's share of the limit exceeds its share of the input.
    ShardAssigner input_assigner = assigner;
    ARROW_ASSIGN_OR_RAISE(Cursors own,
                          input_->Reshard(InputsOf<LimitCursor>(cursors), input_assigner, context));
    for (size_t i = 0; const ShardAssigner::Share& share : assigner.Assign(total)) {
      own[i] = EncodeCursor(LimitCursor{share.size(), own[i]});
      ++i;
    }
    return own;
  }

  Result<Spot> Find(const CursorPtr& cursor, int64_t row,
                    const StreamContext& context) const override {
    const LimitCursor at = At(cursor);
    if (row >= at.left) return input_->CountUpTo(at.input, at.left, context).Map(Spot::PastEnd);
    ARROW_ASSIGN_OR_RAISE(Spot spot, input_->Find(at.input, row, context));
    if (spot.is_past_end()) return spot;
    spot.Clip(row, at.left - row);
    spot.WrapCursors([left = at.left - row](CursorPtr input, int64_t rows) {
      return EncodeCursor(LimitCursor{left - rows, std::move(input)});
    });
    return spot;
  }

  bool Accepts(const Cursor& cursor) const override {
    const auto at = TryDecodeCursor<LimitCursor>(cursor);
    return at && at->left >= 0 && input_->Accepts(at->input);
  }

  Result<int64_t> Count(const CursorPtr& cursor, const StreamContext& context) const override {
    if (At(cursor).left == 0) return 0;
    ARROW_ASSIGN_OR_RAISE(const int64_t count, input_->Count(At(cursor).input, context));
    return count == kUnknownCount ? count : std::min(count, Wanted(cursor, context.ranks));
  }

 private:
  LimitCursor At(const CursorPtr& cursor) const { return DecodeCursor(cursor, LimitCursor{rows_}); }

  /// What a cursor may still give. The whole stream has the rows of all `ranks`.
  int64_t Wanted(const CursorPtr& cursor, int64_t ranks) const {
    ranks = !cursor && per_rank_ ? std::max<int64_t>(1, ranks) : 1;
    return std::min(At(cursor).left, kEndless / 2 / ranks) * ranks;
  }

  NodePtr input_;
  int op_;
  int64_t rows_;
  bool per_rank_;
};

/// The first rows: of each rank if it follows `shard`, else of all ranks together.
class LimitOperator final : public StreamOperator {
 public:
  explicit LimitOperator(const LimitOptions& options)
      : StreamOperator("limit", "limit(" + std::to_string(options.rows) +
                                    (options.per_rank ? " per rank)" : ")")),
        options_(options) {}

  Properties properties() const override {
    return {.count = CountEffect::kComputable,
            .picks_by_position = true,
            .draws_order = false,
            .repeats_rows = false};
  }
  Result<SchemaPtr> OutputSchema(const SchemaPtr& input) const override { return input; }
  std::optional<Names> NeededColumns(const Names& wanted) const override { return wanted; }
  std::optional<std::string> PredicateInput(const std::string& /*output*/) const override {
    return {};
  }

  bool reads_rows() const override { return false; }
  int64_t EstimateRows(int64_t input) const override {
    return input > 0 ? std::min(input, options_.rows) : options_.rows;
  }

  NodePtr Lower(const Lowering& lowering) const override {
    BlockRequirements required = lowering.required;
    required.needs_counts = true;
    // A later shuffle must not change which rows are the first.
    if (!lowering.bound.is_in_source) {
      required.order = {};
      required.window_rows = 0;
    }
    return std::make_shared<LimitNode>(lowering.input(0, required), lowering.bound.id,
                                       options_.rows, options_.per_rank);
  }

 private:
  LimitOptions options_;
};

Result<StepPtr> MakeLimit(LimitOptions& options, PlanDraft& draft) {
  if (options.rows < 0) return Status::Invalid("limit must not be negative: ", options.rows);
  std::optional<Sharding>& sharding = draft.scope.sharding;
  options.per_rank = sharding.has_value();
  if (!sharding || !sharding->rows_per_rank) return std::make_shared<LimitOperator>(options);
  sharding->rows_per_rank = std::min(options.rows, *sharding->rows_per_rank);
  return nullptr;
}

}  // namespace

void Visit(Fields& field, LimitOptions& x) {
  field("n", x.rows);
  field("per_rank", x.per_rank);
}

FEEDRAIL_REGISTER(StepType, kLimitStep, StepType::MadeBy<LimitOptions, MakeLimit>("limit"));

}  // namespace feedrail::internal
