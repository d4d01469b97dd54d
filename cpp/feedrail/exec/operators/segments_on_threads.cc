#include "feedrail/exec/operators/segments_on_threads.h"

#include <algorithm>

#include "feedrail/exec/runtime/concurrency_tuner.h"
#include "feedrail/exec/runtime/parallel_stage.h"
#include "feedrail/operators/function.h"

namespace feedrail::internal {
namespace {

struct Segment {
  std::vector<SegmentStep> steps;
  int fixed_threads = 0;
  std::unique_ptr<ConcurrencyTuner> tuner;  ///< Kept from epoch to epoch.

  int threads() const { return tuner ? tuner->width() : fixed_threads; }
};

Result<Block> TransformBlock(const Segment& segment, const StreamContext& context, Block& input,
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
      context.DrawKey(),
      context.equal_counts || context.checks_counts,
      input.origin ? input.origin->path : "",
      [&](KeyedRows piece) { return emit(as_block(std::move(piece), /*last=*/false)); },
      segment.threads(),
      context.run->settings.limits,
      context.run->settings.ordering};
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

class SegmentChain : public std::enable_shared_from_this<SegmentChain> {
 public:
  explicit SegmentChain(const TransformWork& work) : input_(work.input) {
    for (std::vector<SegmentStep>& fused : Fuse(work.steps)) {
      Segment& segment = segments_.emplace_back(Segment{.steps = std::move(fused)});
      for (const SegmentStep& step : segment.steps) {
        const FunctionOptions* function = FunctionOptionsOf(*step.op);
        if (RunsAlone(*step.op)) {
          segment.fixed_threads =
              function->concurrency.value_or(function->is_class ? 1 : work.threads);
        } else if (function != nullptr) {
          segment.tuner = std::make_unique<ConcurrencyTuner>(work.threads);
        }
      }
    }
  }

  size_t size() const { return segments_.size(); }

  /// The output of the first `count` segments.
  Result<StreamPtr> Open(size_t count, const CursorPtr& state, const OpenChunks& open_chunks,
                         const StreamContext& context) const {
    if (count == 0) return input_->Open(state, context).Map(open_chunks);
    const Segment& segment = segments_[count - 1];
    ParallelStage::Options options{segment.steps.back().id, segment.threads(), nullptr};
    options.jobs_end = std::ranges::none_of(segment.steps, [](const SegmentStep& step) {
      const FunctionOptions* function = FunctionOptionsOf(*step.op);
      return function != nullptr && function->expands;
    });
    const auto publish = [&segment, stats = context.run->stats](int width) {
      stats->Update([&](Report& report) {
        for (const SegmentStep& step : segment.steps) report.operators[step.id].concurrency = width;
      });
      return width;
    };
    publish(segment.threads() > 0 ? segment.threads() : context.run->settings.threads);
    const auto self = shared_from_this();
    if (segment.tuner) {
      options.tune = [self, &segment, publish](const BlockWork& work, bool saturated) {
        return publish(segment.tuner->Observe(work, saturated));
      };
    }
    return ParallelStage::Start(context, std::move(options), [=, &segment](ParallelStage& stage) {
      StreamContext upstream = stage.context();
      upstream.ordered = upstream.ordered || segment.fixed_threads == 1;
      ARROW_ASSIGN_OR_RAISE(const StreamPtr input,
                            self->Open(count - 1, state, open_chunks, upstream));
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
                       return TransformBlock(segment, stage.context(), block, emit);
                     });
      }
    });
  }

 private:
  NodePtr input_;
  std::vector<Segment> segments_;
};

}  // namespace

Transformer SegmentsOnThreads(const TransformWork& work) {
  return [chain = std::make_shared<const SegmentChain>(work)](const auto&... arguments) {
    return chain->Open(chain->size(), arguments...);
  };
}

}  // namespace feedrail::internal
