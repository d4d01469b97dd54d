#include "feedrail/exec/operators/transform.h"

#include <arrow/record_batch.h>
#include <arrow/type.h>

#include <algorithm>
#include <utility>

#include "feedrail/core/cast.h"
#include "feedrail/core/marks.h"
#include "feedrail/core/random.h"
#include "feedrail/exec/runtime/chunked_node.h"
#include "feedrail/operators/function.h"

namespace feedrail::internal {
namespace {

/// Between the segments, a block's resume point leads to this record of the input block that it
/// came from.
struct InputChunk {
  CursorPtr from;
  CursorPtr to;
  uint64_t key = 0;

  auto fields() { return std::tie(from, to, key); }
};

class ChunkOpener final : public Stream {
 public:
  ChunkOpener(StreamPtr input, bool only_one) : input_(std::move(input)), only_one_(only_one) {}

  Result<std::optional<Block>> Next() override {
    if (!input_) return std::nullopt;
    ARROW_ASSIGN_OR_RAISE(std::optional<Block> block, input_->Next());
    if (!block) return block;
    const InputChunk chunk{block->resume_point.After(0),
                           block->resume_point.After(block->num_rows()),
                           Hash(block->position.key, block->position.row)};
    block->resume_point = ResumePoint([record = EncodeCursor(chunk)](int64_t) { return record; });
    block->position = {chunk.key, 0};
    block->continued = false;
    if (only_one_ && block->num_rows() > 0) input_.reset();
    return block;
  }

 private:
  StreamPtr input_;
  bool only_one_;
};

/// Numbers each chunk's output rows, and holds them all to one schema.
class ChunkCloser final : public Stream {
 public:
  ChunkCloser(StreamPtr input, std::string name)
      : input_(std::move(input)), name_(std::move(name)) {}

  Result<std::optional<Block>> Next() override {
    ARROW_ASSIGN_OR_RAISE(std::optional<Block> block, input_->Next());
    if (!block) return block;
    if (const Status admitted = Widen(*block); !admitted.ok()) {
      return SchemaError(name_, ": ", admitted.message(),
                         " Return the same columns and types each time, or pass schema=.");
    }
    const auto chunk = DecodeCursor<InputChunk>(block->resume_point.After(0));
    const int64_t end = offset_ + block->num_rows();
    block->position = {chunk.key, offset_};
    block->resume_point =
        ChunkedNode::ResumePointIn(chunk.from, chunk.to, block->continued ? -1 : end, offset_);
    offset_ = block->continued ? end : 0;
    return block;
  }

 private:
  /// Tensors and dicts keep the layout that their own block gave them. Another would change the
  /// block's size, and so a shuffle's windows, by where the epoch was resumed.
  Status Widen(Block& block) {
    if (block.num_rows() == 0) return {};
    const SchemaPtr own = block.schema();
    ARROW_ASSIGN_OR_RAISE(SchemaPtr schema, keeper_.Widen(own));
    if (schema == own || schema->Equals(*own, /*check_metadata=*/true)) return {};
    arrow::FieldVector fields = schema->fields();
    for (FieldPtr& field : fields) {
      const FieldPtr before = own->GetFieldByName(field->name());
      const bool varies = IsMarkedArray(*field) || !MarkOf(*field, kInferredMark).empty();
      if (varies && before->type()->id() != arrow::Type::NA) field = before;
    }
    schema = arrow::schema(std::move(fields), schema->metadata());
    if (!block.remote) return Conform(block.rows, schema).Value(&block.rows);
    block.remote->schema = std::move(schema);
    return {};
  }

  StreamPtr input_;
  std::string name_;
  SchemaKeeper keeper_;
  int64_t offset_ = 0;
};

class TransformNode final : public ChunkedNode {
 public:
  TransformNode(TransformWork work, const Executor& executor) : input_(work.input) {
    for (const SegmentStep& step : work.steps) {
      effect_ = std::max(effect_, step.op->count_effect());
      if (const FunctionOptions* function = FunctionOptionsOf(*step.op))
        last_function_ = function->name;
    }
    transform_ = executor.PrepareTransform(std::move(work));
  }

  Result<StreamPtr> OpenState(const CursorPtr& state, const StreamContext& context,
                              Extent extent) const override {
    StreamContext inner = context;
    inner.read_ahead = context.read_ahead && extent == Extent::kAll;
    const bool one_chunk = extent == Extent::kOneChunk;
    const auto open_chunks = [one_chunk](StreamPtr blocks) -> StreamPtr {
      return std::make_unique<ChunkOpener>(std::move(blocks), one_chunk);
    };
    ARROW_ASSIGN_OR_RAISE(StreamPtr stream, context.dry_run
                                                ? input_->Open(state, inner).Map(open_chunks)
                                                : transform_(state, open_chunks, inner));
    return std::make_unique<ChunkCloser>(std::move(stream), last_function_);
  }

 protected:
  Result<CursorPtr> ReshardStates(const Cursors& states, ShardAssigner& assigner,
                                  const StreamContext& context) const override {
    return input_->Reshard(states, assigner, context);
  }

  bool AcceptsState(const Cursor& state) const override { return input_->Accepts(state); }

  Result<int64_t> CountState(const CursorPtr& state, const StreamContext& context) const override {
    ARROW_ASSIGN_OR_RAISE(const int64_t count, input_->Count(state, context));
    const bool kept =
        effect_ <= (context.equal_counts ? CountEffect::kUsuallyKeeps : CountEffect::kKeeps);
    return kept || count == kEndless ? count : kUnknownCount;
  }

 private:
  NodePtr input_;
  Transformer transform_;
  CountEffect effect_ = CountEffect::kKeeps;
  std::string last_function_ = "the dataset";
};

}  // namespace

NodePtr MakeTransformNode(TransformWork work, const Executor& executor) {
  return std::make_shared<TransformNode>(std::move(work), executor);
}

}  // namespace feedrail::internal
