#include "feedrail/exec/operators/transform.h"

#include <arrow/record_batch.h>

#include <algorithm>
#include <utility>

#include "feedrail/core/cast.h"
#include "feedrail/core/marks.h"
#include "feedrail/core/random.h"
#include "feedrail/exec/remote/transforming.h"
#include "feedrail/exec/runtime/chunked_node.h"
#include "feedrail/exec/runtime/concurrency_tuner.h"
#include "feedrail/exec/runtime/parallel_stage.h"
#include "feedrail/operators/function.h"

namespace feedrail::internal {
namespace {

bool RunsAlone(const FunctionOptions& function) {
  return function.concurrency > 0 || function.is_class || function.in_processes;
}

struct Segment {
  std::vector<SegmentStep> steps;
  int fixed_threads = 0;
  std::unique_ptr<ConcurrencyTuner> tuner;  ///< Kept from epoch to epoch.

  int threads() const { return tuner ? tuner->width() : fixed_threads; }
};

/// Between the segments, a block's mark leads to this record of the input block that it came from.
struct Chunk {
  CursorPtr from;
  CursorPtr to;
  uint64_t key = 0;

  ResumePoint AsResumePoint() const {
    return ResumePoint(
        [record = MakeCursor({static_cast<int64_t>(key)}, {from, to})](int64_t) { return record; });
  }
  static Chunk Of(const Block& block) {
    const CursorPtr record = block.resume_point.After(0);
    return {record->children[0], record->children[1], static_cast<uint64_t>(record->values[0])};
  }
};

class ChunkOpener final : public Stream {
 public:
  ChunkOpener(StreamPtr input, bool only_one) : input_(std::move(input)), only_one_(only_one) {}

  Result<std::optional<Block>> Next() override {
    if (!input_) return std::nullopt;
    ARROW_ASSIGN_OR_RAISE(std::optional<Block> block, input_->Next());
    if (!block) return block;
    const Chunk chunk{block->resume_point.After(0), block->resume_point.After(block->num_rows()),
                      Hash(block->position.key, block->position.row)};
    block->resume_point = chunk.AsResumePoint();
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
    const Chunk chunk = Chunk::Of(*block);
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

Result<Block> Transform(const Segment& segment, const StreamContext& context, Block& input,
                        const ParallelStage::Emit& emit) {
  const auto as_block = [&](KeyedRows piece, bool last) {
    return Block{.rows = std::move(piece.rows),
                 .position = {piece.key, 0},
                 .origin = input.origin,
                 .ends_split = last && input.ends_split,
                 .continued = !last || input.continued,
                 .resume_point = input.resume_point};
  };
  const SegmentContext segment_context{
      context.run->stats.get(),
      context.cancellation.get(),
      context.epoch_key,
      context.equal_counts,
      input.origin ? input.origin->path : "",
      [&](KeyedRows piece) { return emit(as_block(std::move(piece), /*last=*/false)); },
      segment.threads(),
      context.run->settings.limits};
  ARROW_ASSIGN_OR_RAISE(
      KeyedRows last,
      RunSegment(segment.steps, {std::move(input.rows), input.position.key}, segment_context));
  return as_block(std::move(last), /*last=*/true);
}

/// Counts the copies of a block and of its result that a worker process shares. Null on threads.
Result<std::shared_ptr<Reservation>> ReserveSharedMemory(const Segment& segment,
                                                         ParallelStage& stage, const Block& block) {
  const SegmentStep& step = segment.steps.front();
  const FunctionOptions* function = FunctionOptionsOf(*step.op);
  if (function == nullptr || !function->in_processes) return nullptr;
  const int64_t input = BytesOf(*block.rows);
  const int64_t output = std::max(input, stage.LargestBlock());
  ARROW_RETURN_NOT_OK(stage.AwaitMemory(input + 2 * output));
  return stage.context().run->Reserve(step.id, input + output);
}

class TransformNode final : public ChunkedNode {
 public:
  TransformNode(NodePtr input, const std::vector<SegmentStep>& steps, int threads,
                const Placement& placement)
      : input_(std::move(input)) {
    if (placement.remote) remote_ = {*placement.remote, input_, steps, !placement.leaves_rows_away};
    for (std::vector<SegmentStep>& fused : Fuse(steps)) {
      Segment& segment = segments_.emplace_back(Segment{.steps = std::move(fused)});
      for (const SegmentStep& step : segment.steps) {
        effect_ = std::max(effect_, step.op->count_effect());
        const FunctionOptions* function = FunctionOptionsOf(*step.op);
        if (function == nullptr) continue;
        last_function_ = function->name;
        if (!RunsAlone(*function)) {
          segment.tuner = std::make_unique<ConcurrencyTuner>(threads);
        } else if (function->concurrency > 0) {
          segment.fixed_threads = function->concurrency;
        } else {
          segment.fixed_threads = function->is_class ? 1 : threads;
        }
      }
    }
  }

  Result<StreamPtr> OpenState(const CursorPtr& state, const StreamContext& context,
                              Extent extent) const override {
    StreamContext inner = context;
    inner.read_ahead = context.read_ahead && extent == Extent::kAll;
    const bool one_chunk = extent == Extent::kOneChunk;
    const auto open_chunks = [one_chunk](StreamPtr blocks) -> StreamPtr {
      return std::make_unique<ChunkOpener>(std::move(blocks), one_chunk);
    };
    ARROW_ASSIGN_OR_RAISE(
        StreamPtr stream,
        remote_ && !context.dry_run
            ? TransformOnCluster(*remote_, state, open_chunks, inner)
            : OpenSegments(context.dry_run ? 0 : segments_.size(), state, inner, one_chunk));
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
  /// The output of the first `count` segments.
  Result<StreamPtr> OpenSegments(size_t count, const CursorPtr& state, const StreamContext& context,
                                 bool one_chunk) const {
    if (count == 0) {
      ARROW_ASSIGN_OR_RAISE(StreamPtr stream, input_->Open(state, context));
      return std::make_unique<ChunkOpener>(std::move(stream), one_chunk);
    }
    const Segment& segment = segments_[count - 1];
    ParallelStage::Options options{segment.steps.back().id, segment.threads(), nullptr};
    const auto publish = [&segment, stats = context.run->stats](int width) {
      stats->Update([&](Report& report) {
        for (const SegmentStep& step : segment.steps) report.operators[step.id].concurrency = width;
      });
      return width;
    };
    publish(segment.threads() > 0 ? segment.threads() : context.run->settings.threads);
    const auto self = Self<TransformNode>();
    if (segment.tuner) {
      options.tune = [self, &segment, publish](const BlockWork& work, bool saturated) {
        return publish(segment.tuner->Observe(work, saturated));
      };
    }
    return ParallelStage::Start(context, std::move(options), [=, &segment](ParallelStage& stage) {
      StreamContext upstream = stage.context();
      upstream.ordered = upstream.ordered || segment.fixed_threads == 1;
      ARROW_ASSIGN_OR_RAISE(const StreamPtr input,
                            self->OpenSegments(count - 1, state, upstream, one_chunk));
      while (true) {
        ARROW_RETURN_NOT_OK(stage.AwaitRoom(0));
        ARROW_ASSIGN_OR_RAISE(std::optional<Block> block, input->Next());
        if (!block) return Status();
        ARROW_ASSIGN_OR_RAISE(auto shared, ReserveSharedMemory(segment, stage, *block));
        Timeline history = std::move(block->timeline);
        const int64_t rows = block->num_rows();
        stage.Submit(std::move(history), rows,
                     [self, &segment, &stage, shared = std::move(shared),
                      block = *std::move(block)](const auto& emit) mutable {
                       return Transform(segment, stage.context(), block, emit);
                     });
      }
    });
  }

  NodePtr input_;
  std::vector<Segment> segments_;
  std::optional<RemoteTransform> remote_;
  CountEffect effect_ = CountEffect::kKeeps;
  std::string last_function_ = "the dataset";
};

}  // namespace

std::vector<std::vector<SegmentStep>> Fuse(const std::vector<SegmentStep>& steps) {
  std::vector<std::vector<SegmentStep>> segments(1);
  const FunctionOptions* previous = nullptr;
  for (const SegmentStep& step : steps) {
    if (const FunctionOptions* function = FunctionOptionsOf(*step.op)) {
      // Native work before a function with few threads would be held to those few.
      const bool apart = RunsAlone(*function) || (previous != nullptr && RunsAlone(*previous));
      if (apart && !segments.back().empty()) segments.emplace_back();
      previous = function;
    }
    segments.back().push_back(step);
  }
  return segments;
}

NodePtr MakeTransformNode(NodePtr input, const std::vector<SegmentStep>& steps, int threads,
                          const Placement& placement) {
  return std::make_shared<TransformNode>(std::move(input), steps, threads, placement);
}

}  // namespace feedrail::internal
