#include "feedrail/exec/operators/transform.h"

#include <arrow/record_batch.h>
#include <arrow/type.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "feedrail/core/cast.h"
#include "feedrail/core/marks.h"
#include "feedrail/core/random.h"
#include "feedrail/exec/operators/make_up.h"
#include "feedrail/exec/runtime/chunked_node.h"
#include "feedrail/operators/function.h"
#include "feedrail/operators/sample.h"

namespace feedrail::internal {
namespace {

class ChunkOpener final : public Stream {
 public:
  ChunkOpener(StreamPtr input, bool only_one) : input_(std::move(input)), only_one_(only_one) {}

  Result<std::optional<Block>> Next() override {
    if (!input_) return std::nullopt;
    ARROW_ASSIGN_OR_RAISE(std::optional<Block> block, input_->Next());
    if (!block) return block;
    const int64_t rows = block->num_rows() + std::exchange(block->lost, 0);
    const InputChunk chunk{block->resume_point.After(0), block->resume_point.After(rows),
                           block->position, rows};
    block->resume_point = ResumePoint([record = EncodeCursor(chunk)](int64_t) { return record; });
    block->position = {chunk.key(), 0};
    block->continued = false;
    if (only_one_ && block->num_rows() > 0) input_.reset();
    return block;
  }

 private:
  StreamPtr input_;
  bool only_one_;
};

/// A transform's state is its input's cursor, or this if it may have to make up skipped rows. A
/// chunk that was begun on other ranks is made again as it was then.
struct SkippingState {
  bool makes_up = false;
  CursorPtr input;

  auto fields() { return std::tie(makes_up, input); }
};

/// `makes_up` is not set for a transform that never does.
CursorPtr TransformState(std::optional<bool> makes_up, CursorPtr input) {
  return makes_up ? EncodeCursor(SkippingState{*makes_up, std::move(input)}) : input;
}

/// Numbers each chunk's output rows, and holds them all to one schema.
class ChunkCloser final : public Stream {
 public:
  ChunkCloser(StreamPtr input, std::string name, std::optional<bool> makes_up, bool keeps_rows,
              bool keeps_positions)
      : input_(std::move(input)),
        name_(std::move(name)),
        makes_up_(makes_up),
        keeps_rows_(keeps_rows),
        keeps_positions_(keeps_positions) {}

  Result<std::optional<Block>> Next() override {
    ARROW_ASSIGN_OR_RAISE(std::optional<Block> block, input_->Next());
    if (!block) return block;
    if (const Status admitted = Widen(*block); !admitted.ok()) {
      return SchemaError(name_, ": ", admitted.message(),
                         " Return the same columns and types each time, or pass schema=.");
    }
    const auto chunk = DecodeCursor<InputChunk>(block->resume_point.After(0));
    const int64_t end = offset_ + block->num_rows();
    block->position = keeps_positions_ ? Position{chunk.position.key, chunk.position.row + offset_}
                                       : Position{chunk.key(), offset_};
    const int64_t rows = !block->continued ? end : keeps_rows_ ? chunk.rows : -1;
    block->resume_point = ChunkedNode::ResumePointIn(
        TransformState(makes_up_, chunk.from), TransformState(makes_up_, chunk.to), rows, offset_);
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
  std::optional<bool> makes_up_;
  bool keeps_rows_;
  bool keeps_positions_;  ///< Later draws then do not depend on where a chunk began.
  SchemaKeeper keeper_;
  int64_t offset_ = 0;
};

class TransformNode final : public ChunkedNode {
 public:
  /// With no steps, it only makes up what its input, the source `op`, has skipped.
  TransformNode(TransformWork work, const Executor& executor, int op, bool may_make_up)
      : input_(work.input), op_(op), may_make_up_(may_make_up) {
    for (const SegmentStep& step : work.steps) {
      effect_ = std::max(effect_, step.op->count_effect());
      const std::optional<double> rate = FixedRateOf(*step.op);
      rate_ *= rate.value_or(1);
      if (!rate) effect_of_rest_ = std::max(effect_of_rest_, step.op->count_effect());
      if (const FunctionOptions* function = FunctionOptionsOf(*step.op))
        last_function_ = function->name;
    }
    if (!work.steps.empty()) transform_ = executor.PrepareTransform(std::move(work));
  }

  Result<StreamPtr> OpenState(const CursorPtr& state, const StreamContext& context,
                              Extent extent) const override {
    const std::optional<bool> makes_up = MakesUp(state);
    StreamContext inner = context;
    inner.read_ahead = context.read_ahead && extent == Extent::kAll;
    inner.equal_counts = makes_up.value_or(context.equal_counts);
    inner.ordered = context.ordered || makes_up == true;
    inner.marks_losses = makes_up == true && !transform_;
    const bool one_chunk = extent == Extent::kOneChunk;
    const auto open_chunks = [one_chunk](StreamPtr blocks) -> StreamPtr {
      return std::make_unique<ChunkOpener>(std::move(blocks), one_chunk);
    };
    ARROW_ASSIGN_OR_RAISE(StreamPtr stream,
                          context.dry_run || !transform_
                              ? input_->Open(InputOf(state), inner).Map(open_chunks)
                              : transform_(InputOf(state), open_chunks, inner));
    if (makes_up == true) {
      const auto open = [self = Self<TransformNode>()](const CursorPtr& at, const auto& again) {
        return self->OpenState(TransformState(false, at), again, Extent::kAll);
      };
      stream = MakeUpSkips(std::move(stream), {input_, open}, op_, inner);
    }
    const bool keeps_rows = context.ordering().draws_pieces && KeepsRows(inner.equal_counts);
    return std::make_unique<ChunkCloser>(std::move(stream), last_function_.value_or("the dataset"),
                                         makes_up, keeps_rows,
                                         keeps_rows && !last_function_ && !makes_up);
  }

 protected:
  Result<Cursors> ReshardStates(const Cursors& states, ShardAssigner& assigner,
                                const StreamContext& context) const override {
    Cursors inputs;
    for (const CursorPtr& state : states) inputs.push_back(InputOf(state));
    ARROW_ASSIGN_OR_RAISE(Cursors shares, input_->Reshard(inputs, assigner, context));
    if (!may_make_up_) return shares;
    for (CursorPtr& share : shares) share = TransformState(context.equal_counts, share);
    return shares;
  }

  Result<Spot> FindFrom(const CursorPtr& state, int64_t row,
                        const StreamContext& context) const override {
    const std::optional<bool> makes_up = MakesUp(state);
    if (!KeepsRows(makes_up.value_or(context.equal_counts))) return OnlyDataTells();
    ARROW_ASSIGN_OR_RAISE(Spot spot, input_->Find(InputOf(state), row, context));
    if (spot.is_past_end()) return spot;
    const auto state_after = [inner = spot.resume_point, makes_up](int64_t rows) {
      return TransformState(makes_up, inner.After(rows));
    };
    if (last_function_ || makes_up) {
      spot.resume_point = ResumePointIn(state_after(0), state_after(spot.rows), spot.rows, 0);
    } else {
      // Native operators give the same rows wherever their blocks begin.
      spot.resume_point = ResumePoint([state_after](int64_t rows) {
        return ResumePointIn(state_after(rows), nullptr, 0, 0).After(0);
      });
    }
    return spot;
  }

  bool AcceptsState(const Cursor& state) const override {
    if (!may_make_up_) return input_->Accepts(state);
    const auto at = TryDecodeCursor<SkippingState>(state);
    return at && input_->Accepts(at->input);
  }

  Result<int64_t> CountState(const CursorPtr& state, const StreamContext& context) const override {
    ARROW_ASSIGN_OR_RAISE(const int64_t count, input_->Count(InputOf(state), context));
    if (count == kEndless || count == kUnknownCount || context.count == CountKind::kEstimated ||
        KeepsRows(context.equal_counts)) {
      return count;
    }
    if (context.count == CountKind::kExact || effect_of_rest_ == CountEffect::kChanges) {
      return kUnknownCount;
    }
    const double expected = static_cast<double>(count) * rate_;
    return rate_ == 1 ? count : std::llround(std::min(expected, static_cast<double>(kFarthest)));
  }

 private:
  bool KeepsRows(bool equal_counts) const {
    return effect_ <= (equal_counts ? CountEffect::kUsuallyKeeps : CountEffect::kKeeps);
  }

  std::optional<bool> MakesUp(const CursorPtr& state) const {
    if (!may_make_up_) return std::nullopt;
    return DecodeCursor<SkippingState>(state).makes_up;
  }

  CursorPtr InputOf(const CursorPtr& state) const {
    return may_make_up_ ? DecodeCursor<SkippingState>(state).input : state;
  }

  NodePtr input_;
  int op_;
  bool may_make_up_;
  Transformer transform_;
  CountEffect effect_ = CountEffect::kKeeps;
  double rate_ = 1;                                   ///< Of its samples,
  CountEffect effect_of_rest_ = CountEffect::kKeeps;  ///< and of its other steps.
  std::optional<std::string> last_function_;
};

}  // namespace

NodePtr MakeTransformNode(TransformWork work, const Executor& executor, int op, bool may_make_up) {
  return std::make_shared<TransformNode>(std::move(work), executor, op, may_make_up);
}

}  // namespace feedrail::internal
