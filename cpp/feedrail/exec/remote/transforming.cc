#include "feedrail/exec/remote/transforming.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <utility>

#include "feedrail/exec/runtime/parallel_stage.h"
#include "feedrail/exec/scan/source_node.h"
#include "feedrail/operators/function.h"

namespace feedrail::internal {
namespace {

/// A function runs in its reader's task only if there are this many splits for each core, since a
/// split is read by one worker, and its blocks could go to many.
constexpr int64_t kSplitsPerCore = 4;

constexpr size_t kMostBlocksInTask = 256;

/// The steps of one kind of task.
struct TaskPhase {
  std::vector<SegmentStep> steps;
  const Function* demanding = nullptr;
  int width = 0;
  bool has_function = false;
  bool has_class = false;
  bool expands = false;
  bool takes_over = false;  ///< From readers, so that some blocks have their results already.

  void Append(const TaskPhase& later) {
    steps.insert(steps.end(), later.steps.begin(), later.steps.end());
    demanding = later.demanding;
    width = later.width;
    has_function = has_function || later.has_function;
    has_class = has_class || later.has_class;
    expands = expands || later.expands;
  }
};

/// Joins the segments that make no demands. With `reader_first`, native steps at the start are
/// kept from a function, so that they can run in the reader's task in any case.
Result<std::deque<TaskPhase>> PhasesOf(const std::vector<SegmentStep>& steps, Backend& backend,
                                       bool reader_first) {
  std::deque<TaskPhase> phases;
  for (const SegmentStep& step : steps) {
    TaskPhase phase{.steps = {step}, .expands = Expands(step)};
    if (const FunctionOptions* options = FunctionOptionsOf(*step.op)) {
      phase.has_function = true;
      phase.has_class = options->is_class;
      ARROW_ASSIGN_OR_RAISE(phase.width, backend.WidthFor(*options->function));
      if (phase.width > 0) phase.demanding = options->function.get();
    }
    if (!phases.empty() && !phase.has_function) {
      phases.back().steps.push_back(step);
      continue;
    }
    const bool joins =
        !phases.empty() &&
        (phases.back().has_function ? phases.back().width == 0 && phase.width == 0 : !reader_first);
    if (joins) {
      phases.back().Append(phase);
    } else {
      phases.push_back(std::move(phase));
    }
  }
  return phases;
}

void Inherit(const Block& input, Block& result) {
  result.origin = input.origin;
  result.ends_split = !result.continued && input.ends_split;
  result.continued = result.continued || input.continued;
  result.resume_point = input.resume_point;
}

/// A block that was taken from a stream, and then the rest of the stream.
class PutBack final : public Stream {
 public:
  PutBack(Block first, StreamPtr rest) : first_(std::move(first)), rest_(std::move(rest)) {}

  Result<std::optional<Block>> Next() override {
    if (first_) return std::exchange(first_, std::nullopt);
    return rest_->Next();
  }

 private:
  std::optional<Block> first_;
  StreamPtr rest_;
};

/// Gives each block's results in its place.
class Unbundler final : public Stream {
 public:
  /// Makes bundles of the rest of a stream, from the first block on that has no results.
  using Finish = std::function<StreamPtr(StreamPtr)>;

  /// With `finish`, the input is a reader's, whose bundles stand for the blocks that it read.
  Unbundler(StreamPtr input, std::shared_ptr<Run> run, int op, Finish finish = nullptr)
      : input_(std::move(input)), run_(std::move(run)), op_(op), finish_(std::move(finish)) {}

  Result<std::optional<Block>> Next() override {
    while (ready_.empty()) {
      ARROW_ASSIGN_OR_RAISE(std::optional<Block> bundle, input_->Next());
      if (!bundle) return bundle;
      if (!bundle->results) {
        input_ = std::exchange(
            finish_, nullptr)(std::make_unique<PutBack>(*std::move(bundle), std::move(input_)));
        continue;
      }
      bundle->memory.reset();
      for (Block& block : *bundle->results) {
        if (finish_) Inherit(*bundle, block);
        block.timeline.insert(block.timeline.begin(), bundle->timeline.begin(),
                              bundle->timeline.end());
        bundle->timeline.clear();
        block.memory = run_->Reserve(op_, block.footprint());
        ready_.push_back(std::move(block));
      }
    }
    Block block = std::move(ready_.front());
    ready_.pop_front();
    return block;
  }

 private:
  StreamPtr input_;
  std::shared_ptr<Run> run_;
  int op_;
  Finish finish_;
  std::deque<Block> ready_;
};

using OpenInput = std::function<Result<StreamPtr>(const StreamContext&)>;

/// Sends a stream's blocks through one phase, as many in a task as make it worth its cost.
class Sender : public std::enable_shared_from_this<Sender> {
 public:
  Sender(Cluster cluster, TaskPhase phase, bool fetches)
      : cluster_(std::move(cluster)),
        phase_(std::move(phase)),
        width_(phase_.width > 0 ? phase_.width : cluster_.width()),
        byte_budget_(cluster_.ByteBudget(2 * width_)),
        fetches_(fetches),
        pauses_(phase_.expands || phase_.has_class || phase_.takes_over) {}

  /// Returns bundles.
  StreamPtr Start(OpenInput open, const StreamContext& context) {
    context.run->stats->Update([&](Report& report) {
      for (const SegmentStep& step : phase_.steps) {
        OperatorReport& op = report.operators[step.id];
        op.concurrency = op.info.fixed_concurrency > 0 ? std::min(op.info.fixed_concurrency, width_)
                                                       : std::min(cluster_.cores(), width_);
      }
    });
    return ParallelStage::Start(
        context, {.op = phase_.steps.back().id, .own_threads = width_, .jobs_end = !phase_.expands},
        [self = shared_from_this(), open = std::move(open)](ParallelStage& stage) {
          return self->Feed(open, stage);
        });
  }

 private:
  Status Feed(const OpenInput& open, ParallelStage& stage) {
    StreamContext upstream = stage.context();
    upstream.ordered = upstream.ordered || width_ == 1;
    ARROW_ASSIGN_OR_RAISE(const StreamPtr input, open(upstream));
    for (Result<bool> more = true; *more;) {
      ARROW_RETURN_NOT_OK(stage.AwaitRoom(0));
      std::deque<Block> blocks;
      more = Gather(*input, upstream.read_ahead, blocks);
      Timeline history;
      for (const Block& block : blocks) {
        history.insert(history.end(), block.timeline.begin(), block.timeline.end());
      }
      if (!blocks.empty()) {
        stage.Submit(
            std::move(history), 0,
            [self = shared_from_this(), &stage, blocks = std::move(blocks)](
                const auto& emit) mutable { return self->Send(blocks, stage.context(), emit); });
      }
      ARROW_RETURN_NOT_OK(more);
    }
    return {};
  }

  /// Returns whether the input may have more. The blocks before a failure are kept.
  Result<bool> Gather(Stream& input, bool several, std::deque<Block>& blocks) const {
    const auto known_rows = static_cast<double>(rows_done_);
    const auto most_bytes = static_cast<double>(std::min(kTaskBytes, byte_budget_ / 2));
    const Nanos start = Now();
    double rows = 0;
    double bytes = 0;
    while (true) {
      ARROW_ASSIGN_OR_RAISE(std::optional<Block> block, input.Next());
      if (!block) return false;
      const auto block_rows = static_cast<double>(block->num_rows());
      rows += block_rows;
      bytes += static_cast<double>(block->bytes());
      blocks.push_back(*std::move(block));
      if (!several || known_rows == 0 || phase_.takes_over) return true;
      const double share = (rows + block_rows / 2) / known_rows;
      if (blocks.size() >= kMostBlocksInTask || Now() - start > cluster_.TaskTime() ||
          share * static_cast<double>(work_done_) >= cluster_.TaskTime() ||
          std::max(bytes, share * static_cast<double>(bytes_done_)) >= most_bytes) {
        return true;
      }
    }
  }

  /// Each task's output is one bundle. A further task follows where the byte budget ran out.
  Result<Block> Send(std::deque<Block>& inputs, const StreamContext& context,
                     const ParallelStage::Emit& emit) {
    Handle paused;
    int64_t pieces_done = 0;
    while (true) {
      if (inputs.front().results) {  // Its reader's task has done it.
        Block bundle{.rows = BareRows(0), .results = inputs.front().results};
        for (Block& result : *bundle.results) Inherit(inputs.front(), result);
        return bundle;
      }
      Cluster::Call call{.request = {.byte_budget = byte_budget_, .pieces_done = pieces_done},
                         .task = {.function = phase_.demanding,
                                  .may_pause = pauses_,
                                  .paused = std::move(paused),
                                  .fetches = fetches_},
                         .steps = phase_.steps};
      for (const Block& input : inputs) ARROW_RETURN_NOT_OK(Cluster::AddInput(input, call));
      ARROW_ASSIGN_OR_RAISE(Cluster::Reply reply, cluster_.Perform(std::move(call), context));
      paused = std::move(reply.paused);
      // The task gave up on its first block, whose output needs one that can pause in it.
      if (reply.blocks.empty() && reply.result.status.ok()) pauses_ = true;
      work_done_ += reply.work;
      bytes_done_ += reply.bytes;
      for (Block& result : reply.blocks) {
        const bool is_last = !result.continued;
        Inherit(inputs.at(0), result);
        pieces_done = is_last ? 0 : pieces_done + 1;
        if (!is_last) continue;
        rows_done_ += inputs.front().num_rows();
        inputs.pop_front();
      }
      Block bundle{.rows = BareRows(0),
                   .results = std::make_shared<std::vector<Block>>(std::move(reply.blocks))};
      if (inputs.empty()) return bundle;
      ARROW_RETURN_NOT_OK(emit(std::move(bundle)));
      ARROW_RETURN_NOT_OK(reply.result.status);
    }
  }

  const Cluster cluster_;
  const TaskPhase phase_;
  const int width_;
  const int64_t byte_budget_;
  const bool fetches_;
  std::atomic<bool> pauses_;
  std::atomic<int64_t> rows_done_ = 0;  ///< Of the input.
  std::atomic<int64_t> bytes_done_ = 0;
  std::atomic<Nanos> work_done_ = 0;
};

}  // namespace

Result<StreamPtr> TransformOnCluster(const Cluster& cluster, const Executor& executor,
                                     const TransformWork& transform, const CursorPtr& state,
                                     const OpenChunks& open_chunks, const StreamContext& context) {
  const auto source = std::dynamic_pointer_cast<const ReadingNode>(transform.input);
  const bool can_fuse = source && source->ReadsThrough(executor);
  ARROW_ASSIGN_OR_RAISE(std::deque<TaskPhase> phases,
                        PhasesOf(transform.steps, cluster.backend(), can_fuse));
  std::vector<SegmentStep> fused;
  if (can_fuse) {
    const int64_t splits = source->CountParts(state);
    const bool takes_functions = context.read_ahead && splits >= kSplitsPerCore * cluster.cores();
    for (; !phases.empty(); phases.pop_front()) {
      const TaskPhase& phase = phases.front();
      if (phase.width > 0 || phase.expands || (phase.has_function && !takes_functions)) break;
      fused.insert(fused.end(), phase.steps.begin(), phase.steps.end());
    }
  }

  OpenInput open = [=, input = transform.input, fetches = transform.fetches && phases.empty()](
                       const StreamContext& inner) -> Result<StreamPtr> {
    if (fused.empty()) return input->Open(state, inner).Map(open_chunks);
    ARROW_ASSIGN_OR_RAISE(StreamPtr stream, source->OpenThrough(fused, fetches, state, inner));
    const auto finish = [=](StreamPtr rest) {
      const auto held = std::make_shared<StreamPtr>(std::move(rest));
      return std::make_shared<Sender>(cluster, TaskPhase{.steps = fused, .takes_over = true},
                                      fetches)
          ->Start([held](const StreamContext&) -> Result<StreamPtr> { return std::move(*held); },
                  inner);
    };
    return std::make_unique<Unbundler>(open_chunks(std::move(stream)), inner.run, fused.back().id,
                                       finish);
  };
  for (const TaskPhase& phase : phases) {
    const auto sender =
        std::make_shared<Sender>(cluster, phase, transform.fetches && &phase == &phases.back());
    open = [sender, op = phase.steps.back().id,
            before = std::move(open)](const StreamContext& inner) -> Result<StreamPtr> {
      return std::make_unique<Unbundler>(sender->Start(before, inner), inner.run, op);
    };
  }
  return open(context);
}

}  // namespace feedrail::internal
