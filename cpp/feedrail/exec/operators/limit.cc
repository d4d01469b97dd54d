#include <algorithm>
#include <utility>

#include "feedrail/exec/operators/stream_operator.h"

namespace feedrail::internal {
namespace {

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
          return MakeCursor({left - consumed}, {inner.After(consumed)});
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

/// Cursor: values [rows left], children [input].
class LimitNode final : public Node {
 public:
  LimitNode(NodePtr input, int op, int64_t rows, bool per_rank)
      : input_(std::move(input)), op_(op), rows_(rows), per_rank_(per_rank) {}

  Result<StreamPtr> Open(const CursorPtr& cursor, const StreamContext& context) const override {
    StreamPtr input;
    if (Left(cursor) > 0) {
      // Which rows are the first must not depend on timing.
      StreamContext ordered = context;
      ordered.ordered = true;
      ARROW_ASSIGN_OR_RAISE(input, input_->Open(ChildOf(cursor, 0), ordered));
    }
    return std::make_unique<LimitStream>(std::move(input), Left(cursor), op_, context);
  }

  Result<CursorPtr> Reshard(const Cursors& cursors, ShardAssigner& assigner,
                            const StreamContext& context) const override {
    int64_t total = 0;
    for (const CursorPtr& cursor : cursors) {
      ARROW_ASSIGN_OR_RAISE(const int64_t available, input_->Count(ChildOf(cursor, 0), context));
      const int64_t ranks = !cursor && per_rank_ ? assigner.world : 1;
      const int64_t wanted = std::min(Left(cursor), kEndless / 2 / ranks) * ranks;
      total = AddCounts(total, available == kUnknownCount ? wanted : std::min(wanted, available));
    }
    // From the same turn, no rank's share of the limit exceeds its share of the input.
    ShardAssigner input_assigner = assigner;
    ARROW_ASSIGN_OR_RAISE(CursorPtr input,
                          input_->Reshard(ChildrenOf(cursors, 0), input_assigner, context));
    const ShardAssigner::Share share = assigner.Assign(total);
    return MakeCursor({share.end - share.begin}, {std::move(input)});
  }

  bool Accepts(const Cursor& cursor) const override {
    const auto& [values, children] = cursor;
    return values.size() == 1 && children.size() == 1 && values[0] >= 0 &&
           input_->Accepts(children[0]);
  }

  Result<int64_t> Count(const CursorPtr& cursor, const StreamContext& context) const override {
    if (Left(cursor) == 0) return 0;
    ARROW_ASSIGN_OR_RAISE(const int64_t count, input_->Count(ChildOf(cursor, 0), context));
    return count == kUnknownCount ? count : std::min(count, Left(cursor));
  }

 private:
  int64_t Left(const CursorPtr& cursor) const { return cursor ? cursor->values.at(0) : rows_; }

  NodePtr input_;
  int op_;
  int64_t rows_;
  bool per_rank_;
};

}  // namespace

NodePtr MakeLimitNode(NodePtr input, int op, int64_t rows, bool per_rank) {
  return std::make_shared<LimitNode>(std::move(input), op, rows, per_rank);
}

}  // namespace feedrail::internal
