#include <utility>

#include "feedrail/exec/operators/stream_operator.h"

namespace feedrail::internal {
namespace {

class CountingStream final : public Stream {
 public:
  CountingStream(StreamPtr input, int op, StreamContext context)
      : input_(std::move(input)), op_(op), context_(std::move(context)) {}

  Result<std::optional<Block>> Next() override {
    ARROW_ASSIGN_OR_RAISE(std::optional<Block> block, input_->Next());
    if (block) CountPassing(context_, op_, *block);
    return block;
  }

 private:
  StreamPtr input_;
  int op_;
  StreamContext context_;
};

/// Cursor: the input's.
class CountingNode final : public Node {
 public:
  CountingNode(NodePtr input, int op) : input_(std::move(input)), op_(op) {}

  Result<StreamPtr> Open(const CursorPtr& cursor, const StreamContext& context) const override {
    ARROW_ASSIGN_OR_RAISE(StreamPtr input, input_->Open(cursor, context));
    return std::make_unique<CountingStream>(std::move(input), op_, context);
  }

  Result<CursorPtr> Reshard(const Cursors& cursors, ShardAssigner& assigner,
                            const StreamContext& context) const override {
    return input_->Reshard(cursors, assigner, context);
  }

  bool Accepts(const Cursor& cursor) const override { return input_->Accepts(cursor); }

  Result<int64_t> Count(const CursorPtr& cursor, const StreamContext& context) const override {
    return input_->Count(cursor, context);
  }

 private:
  NodePtr input_;
  int op_;
};

}  // namespace

NodePtr MakeCountingNode(NodePtr input, int op) {
  return std::make_shared<CountingNode>(std::move(input), op);
}

}  // namespace feedrail::internal
