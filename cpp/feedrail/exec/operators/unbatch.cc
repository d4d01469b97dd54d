#include "feedrail/exec/operators/unbatch.h"

#include <arrow/record_batch.h>

#include <utility>

#include "feedrail/core/batch_rows.h"

namespace feedrail::internal {
namespace {

class UnbatchStream final : public Stream {
 public:
  explicit UnbatchStream(Input input) : input_(std::move(input)) {}

  Result<std::optional<Block>> Next() override {
    Timeline waits;
    ARROW_ASSIGN_OR_RAISE(std::optional<Block> block, input_.Take(1, waits));
    if (!block) {
      if (std::exchange(has_given_, true) || !input_.empty_schema()) return block;
      ARROW_ASSIGN_OR_RAISE(BatchPtr none, EmptyBatch(SchemaInsideBatches(*input_.empty_schema())));
      return Block{.rows = std::move(none)};
    }
    has_given_ = true;
    ARROW_ASSIGN_OR_RAISE(block->rows, RowsOfBatch(*block->rows, 0));
    block->timeline = std::move(waits);
    block->resume_point =
        ResumePoint([inner = block->resume_point, rows = block->num_rows()](int64_t consumed) {
          return inner.After(consumed / rows);
        });
    return block;
  }

 private:
  Input input_;
  bool has_given_ = false;
};

class UnbatchNode final : public Node {
 public:
  UnbatchNode(NodePtr input, int op) : input_(std::move(input)), op_(op) {}

  Result<StreamPtr> Open(const CursorPtr& cursor, const StreamContext& context) const override {
    ARROW_ASSIGN_OR_RAISE(StreamPtr stream, input_->Open(cursor, context));
    return std::make_unique<UnbatchStream>(Input(std::move(stream), cursor, op_));
  }

  Result<Cursors> Reshard(const Cursors& cursors, ShardAssigner& assigner,
                          const StreamContext& context) const override {
    return input_->Reshard(cursors, assigner, context);
  }

  Result<int64_t> Count(const CursorPtr& cursor, const StreamContext& context) const override {
    ARROW_ASSIGN_OR_RAISE(const int64_t batches, input_->Count(cursor, context));
    return batches == 0 || batches == kEndless ? batches : kUnknownCount;
  }

  bool Accepts(const Cursor& cursor) const override { return input_->Accepts(cursor); }

 private:
  NodePtr input_;
  int op_;
};

}  // namespace

NodePtr MakeUnbatchNode(NodePtr input, int op) {
  return std::make_shared<UnbatchNode>(std::move(input), op);
}

}  // namespace feedrail::internal
