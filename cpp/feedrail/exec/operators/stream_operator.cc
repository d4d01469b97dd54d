#include "feedrail/exec/operators/stream_operator.h"

namespace feedrail::internal {
namespace {

using TouchBlock = std::function<Status(Block&, const StreamContext&)>;

class PassThroughStream final : public Stream {
 public:
  PassThroughStream(StreamPtr input, TouchBlock touch, StreamContext context)
      : input_(std::move(input)), touch_(std::move(touch)), context_(std::move(context)) {}

  Result<std::optional<Block>> Next() override {
    ARROW_ASSIGN_OR_RAISE(std::optional<Block> block, input_->Next());
    if (block) ARROW_RETURN_NOT_OK(touch_(*block, context_));
    return block;
  }

 private:
  StreamPtr input_;
  TouchBlock touch_;
  StreamContext context_;
};

class PassThroughNode final : public Node {
 public:
  PassThroughNode(NodePtr input, TouchBlock touch)
      : input_(std::move(input)), touch_(std::move(touch)) {}

  Result<StreamPtr> Open(const CursorPtr& cursor, const StreamContext& context) const override {
    ARROW_ASSIGN_OR_RAISE(StreamPtr input, input_->Open(cursor, context));
    return std::make_unique<PassThroughStream>(std::move(input), touch_, context);
  }

  Result<Cursors> Reshard(const Cursors& cursors, ShardAssigner& assigner,
                          const StreamContext& context) const override {
    return input_->Reshard(cursors, assigner, context);
  }

  Result<Spot> Find(const CursorPtr& cursor, int64_t row,
                    const StreamContext& context) const override {
    return input_->Find(cursor, row, context);
  }

  bool Accepts(const Cursor& cursor) const override { return input_->Accepts(cursor); }

  Result<int64_t> Count(const CursorPtr& cursor, const StreamContext& context) const override {
    return input_->Count(cursor, context);
  }

 private:
  NodePtr input_;
  TouchBlock touch_;
};

}  // namespace

NodePtr MakePassThroughNode(NodePtr input, TouchBlock touch) {
  return std::make_shared<PassThroughNode>(std::move(input), std::move(touch));
}

}  // namespace feedrail::internal
