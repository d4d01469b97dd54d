#include "feedrail/exec/operators/windowed.h"

#include <arrow/record_batch.h>

#include <algorithm>
#include <utility>

#include "feedrail/core/byte_sizes.h"
#include "feedrail/core/random.h"
#include "feedrail/core/wide_rows.h"
#include "feedrail/exec/runtime/chunked_node.h"
#include "feedrail/exec/runtime/parallel_stage.h"
#include "feedrail/operators/function.h"
#include "feedrail/plan/streams.h"

namespace feedrail::internal {
namespace {

/// An array's own objects take some hundred bytes. So a window joins blocks
/// that have little in each column, until the columns are long or very many have been joined.
constexpr int64_t kSmallColumnBytes = int64_t{4} << 10;
constexpr int64_t kJoinedColumnBytes = int64_t{64} << 10;
constexpr int64_t kMostJoinedArrays = int64_t{1} << 15;

constexpr int64_t kFewestPlaces = 32;

/// One window that is a little larger mixes better than two halves, and takes no more room.
int64_t Stretched(int64_t most_rows) { return most_rows + most_rows / 8; }

/// The estimated rows of one pass over an input that repeats. 0 if it does not, or none can tell.
int64_t RowsOfPass(const Bound& input) {
  const bool repeats =
      input.Any([](const Bound& each) { return each.as<RepeatOptions>() != nullptr; });
  const bool expands = input.Any([](const Bound& each) {
    const FunctionOptions* function = FunctionOptionsOf(each.step());
    return function != nullptr && function->kind == FunctionOptions::Kind::kFlatMap;
  });
  return repeats && !expands ? EstimateSize(input).rows : 0;
}

/// A windowed operator in its place in an executable plan.
struct WindowSetup {
  std::shared_ptr<const WindowedOperator> op;
  uint64_t key = 0;
  WindowedOperator::Size size;
  int64_t estimated_rows = 0;  ///< Of the input, for naming the memory that a window needs.
  BlockShape shape;            ///< Of its blocks. The grid counts from a window's start.
  int64_t block_bytes = 0;
  int64_t pass_rows = 0;  ///< Of an input that repeats, if Size::least_of_pass applies.

  /// Size::rows for one of so many ranks.
  int64_t RowsOfShare(int64_t world) const {
    if (pass_rows == 0) return size.rows;
    const int64_t rows = std::max(pass_rows / world, size.least_of_pass);
    return std::min(size.rows, (rows + size.multiple - 1) / size.multiple * size.multiple);
  }
};

/// A chunk is a window.
struct WindowState {
  int64_t key = 0;
  int64_t window = 0;
  bool by_bytes = true;  ///< Whether Size::bytes may end a window.
  CursorPtr input;
  std::vector<int64_t> own_rows;  ///< One number that replaces Size::rows, or none.

  auto fields() { return std::tie(key, window, by_bytes, input, own_rows); }

  int64_t RowsOf(const WindowSetup& setup) const {
    return own_rows.empty() ? setup.RowsOfShare(1) : own_rows[0];
  }
};

struct RowWindow {
  std::vector<BatchPtr> batches;
  std::vector<std::shared_ptr<Reservation>> memory;
  WindowedOperator::Output output;       ///< Takes the place of `batches`.
  std::shared_ptr<const Origin> origin;  ///< Set if all the rows are of one split.
  int64_t rows = 0;
  int64_t bytes = 0;
  int64_t largest_block = 0;
  int64_t small_blocks = 0;  ///< At the end of `batches`, not yet joined.
  int64_t small_bytes = 0;
  uint64_t key = 0;
  CursorPtr from;
  CursorPtr to;
  Timeline waits;
};

/// About how many stretches of the data a window has drawn.
class Places {
 public:
  void Add(const Block& block) {
    if (!block.origin) mixed_rows_ += block.num_rows();
    if (block.origin && std::exchange(last_, block.origin) != block.origin) ++turns_;
  }

  int64_t count(const OrderingPolicy& ordering) const {
    return turns_ + mixed_rows_ / ordering.shuffle.piece_rows;
  }

 private:
  std::shared_ptr<const Origin> last_;
  int64_t turns_ = 0;
  int64_t mixed_rows_ = 0;  ///< Of no one origin.
};

/// Cuts the input into windows.
class WindowReader {
 public:
  WindowReader(StreamPtr stream, WindowState state, const WindowSetup& options, int op,
               StreamContext context)
      : input_(std::move(stream), state.input, op),
        state_(std::move(state)),
        options_(options),
        op_(op),
        context_(std::move(context)) {}

  /// A window without rows at the end. `await_memory` is called before each block is taken.
  Result<RowWindow> Next(const std::function<Status(int64_t bytes, int64_t held)>& await_memory) {
    RowWindow window{.key = Hash(options_.key, context_.epoch_key, state_.key, state_.window),
                     .from = EncodeCursor(state_)};
    const bool by_split = options_.size.rows == 0;
    const int64_t most_rows = by_split ? kEndless : state_.RowsOf(options_);
    // Splits cannot be counted by arithmetic, so their windows go by position, not by number.
    const bool is_numbered = !by_split || !context_.ordering().draws_pieces;
    const int64_t most_bytes =
        state_.by_bytes && options_.size.bytes > 0 ? options_.size.bytes : kEndless;
    Places places;
    const auto room = [&] {
      const int64_t multiple = options_.size.multiple;
      return window.bytes < most_bytes ? most_rows - window.rows
                                       : (multiple - window.rows % multiple) % multiple;
    };
    while (room() > 0) {
      ARROW_RETURN_NOT_OK(await_memory(window.largest_block, window.bytes));
      ARROW_ASSIGN_OR_RAISE(const Block* next, input_.Peek(window.waits));
      if (next == nullptr || (by_split && window.rows > 0 && next->origin != window.origin)) break;
      ARROW_ASSIGN_OR_RAISE(std::optional<Block> block, input_.Take(room(), window.waits));
      const int64_t bytes = BytesOf(*block->rows);
      if (window.rows == 0 && !is_numbered) {
        window.key = Hash(window.key, block->position.key, block->position.row);
      }
      window.origin = window.rows == 0 || window.origin == block->origin ? block->origin : nullptr;
      places.Add(*block);
      window.rows += block->num_rows();
      window.bytes += bytes;
      window.largest_block = std::max(window.largest_block, bytes);
      window.batches.push_back(std::move(block->rows));
      window.memory.push_back(std::move(block->memory));
      ARROW_RETURN_NOT_OK(CheckFit(window, most_rows, most_bytes));
      ARROW_RETURN_NOT_OK(JoinSmall(window, bytes));
      if (by_split && (block->ends_split || !block->origin)) break;
    }
    if (window.bytes >= most_bytes) WarnIfNarrow(window, places.count(context_.ordering()));
    state_.window += is_numbered ? 1 : 0;
    state_.input = input_.cursor();
    window.to = EncodeCursor(state_);
    return window;
  }

  const Input& input() const { return input_; }

 private:
  /// Called with the size of each block that is added. The rows keep their order.
  Status JoinSmall(RowWindow& window, int64_t bytes) const {
    const int64_t columns = std::max(1, window.batches.back()->num_columns());
    if (bytes >= columns * kSmallColumnBytes) {
      window.small_blocks = window.small_bytes = 0;
      return {};
    }
    window.small_bytes += bytes;
    ++window.small_blocks;
    if (window.small_blocks < 2 || (window.small_bytes < columns * kJoinedColumnBytes &&
                                    window.small_blocks * (columns + 2) < kMostJoinedArrays)) {
      return {};
    }
    const int64_t first = std::ssize(window.batches) - std::exchange(window.small_blocks, 0);
    Result<BatchPtr> joined = Concatenate({window.batches.begin() + first, window.batches.end()});
    ARROW_RETURN_NOT_OK(WithContext(joined.status(), options_.op->info().name));
    window.batches.resize(first);
    window.memory.resize(first);
    window.batches.push_back(*std::move(joined));
    window.memory.push_back(context_.run->Reserve(
        op_, std::exchange(window.small_bytes, 0) + OverheadOf(*window.batches.back())));
    return {};
  }

  void WarnIfNarrow(const RowWindow& window, int64_t places) {
    const bool is_narrow = places < kFewestPlaces && window.rows > 2 * kFewestPlaces &&
                           window.rows < options_.size.rows / 4;
    if (!is_narrow || options_.size.enlarger.empty() || std::exchange(has_warned_, true)) return;
    context_.run->stats->Warn(
        "the rows after " + options_.size.enlarger +
        " are so large that a shuffle's window holds only a few stretches of the data, so sorted "
        "data stays partly sorted. Put that function after the shuffle.");
  }

  Status CheckFit(const RowWindow& window, int64_t most_rows, int64_t most_bytes) const {
    const int64_t limit = context_.run->budget->limit();
    if (window.bytes <= limit || window.batches.size() == 1) return {};
    const int64_t share = options_.estimated_rows / context_.place.world;
    if (share > window.rows) most_rows = std::min(most_rows, share);
    const double growth = most_rows == kEndless
                              ? 2
                              : static_cast<double>(most_rows) / static_cast<double>(window.rows);
    const double bytes =
        std::min(static_cast<double>(window.bytes) * growth,
                 static_cast<double>(most_bytes) + static_cast<double>(window.largest_block));
    const auto needed_mib = static_cast<int64_t>(1.25 * bytes / (1 << 20)) + 16;
    const std::string name = options_.op->info().name;
    return Status::Invalid(
        "a ", name, " window takes about ", FormatBytes(bytes), ", more than the memory limit of ",
        FormatBytes(static_cast<double>(limit)), ". Use with_options(memory_limit='", needed_mib,
        "MiB'), ", options_.size.has_argument ? "pass a smaller window, " : "", "or ", name,
        " before a function that enlarges the rows.");
  }

  Input input_;
  WindowState state_;
  const WindowSetup& options_;
  int op_;
  StreamContext context_;
  bool has_warned_ = false;
};

class WindowedNode final : public ChunkedNode {
 public:
  WindowedNode(NodePtr input, int op, WindowSetup options)
      : input_(std::move(input)), op_(op), options_(std::move(options)) {}

  Result<StreamPtr> OpenState(const CursorPtr& state, const StreamContext& context,
                              Extent extent) const override {
    if (!KeepsCount() && options_.op->properties().count != CountEffect::kChanges) {
      return Status::UnknownError("a windowed operator's count must be kKeeps or kChanges.");
    }
    const auto self = Self<WindowedNode>();
    if (context.dry_run) {
      ARROW_ASSIGN_OR_RAISE(WindowReader reader, OpenReader(state, context));
      return std::make_unique<DryRunStream>(self, std::move(reader));
    }
    context.run->stats->Update([&](Report& r) { r.operators[op_].concurrency = r.threads; });
    StreamContext staged = context;
    staged.read_ahead = true;
    const bool one_window = extent != Extent::kAll;
    return ParallelStage::Start(staged, {.op = op_},
                                [self, state, one_window](ParallelStage& stage) {
                                  return self->Feed(state, stage, one_window);
                                });
  }

 protected:
  Result<Cursors> ReshardStates(const Cursors& states, ShardAssigner& assigner,
                                const StreamContext& context) const override {
    const WindowState first = DecodeCursor<WindowState>(states.empty() ? nullptr : states[0]);
    ARROW_ASSIGN_OR_RAISE(Cursors shares,
                          input_->Reshard(InputsOf<WindowState>(states), assigner, context));
    for (int64_t rank = assigner.rank; CursorPtr& share : shares) {
      WindowState own{
          .key = static_cast<int64_t>(Hash(first.key, first.window, rank++, assigner.world)),
          .by_bytes = !context.equal_counts,
          .input = share};
      if (options_.pass_rows > 0) own.own_rows = {options_.RowsOfShare(assigner.world)};
      if (options_.size.most_rows > 0) {
        ARROW_ASSIGN_OR_RAISE(const int64_t rows, EstimateLeft(*input_, share, context));
        const int64_t most = options_.size.most_rows;
        own.own_rows = {rows > most && rows <= Stretched(most)
                            ? Stretched(most)
                            : WindowedOperator::EvenWindowRows(rows, most)};
      }
      share = EncodeCursor(std::move(own));
    }
    return shares;
  }

  Result<Spot> FindFrom(const CursorPtr& state, int64_t row,
                        const StreamContext& context) const override {
    WindowState at = DecodeCursor<WindowState>(state);
    if (!KeepsCount() || (at.by_bytes && options_.size.bytes > 0)) return OnlyDataTells();
    const int64_t size = at.RowsOf(options_);
    ARROW_ASSIGN_OR_RAISE(Spot inner, input_->Find(at.input, row, context));
    if (inner.is_past_end()) return inner;
    const int64_t offset = size > 0 ? row % size : inner.split_before;
    const int64_t most = size > 0 ? std::min(size, kFarthest) : offset + inner.split_after;
    ARROW_ASSIGN_OR_RAISE(const Advanced begin, input_->Advance(at.input, row - offset, context));
    ARROW_ASSIGN_OR_RAISE(const Advanced end, input_->Advance(begin.cursor, most, context));
    at.window += size > 0 ? row / size : 0;
    at.input = begin.cursor;
    const CursorPtr from = EncodeCursor(at);
    at.window += size > 0 ? 1 : 0;
    at.input = end.cursor;
    Spot spot{ResumePointIn(from, EncodeCursor(std::move(at)), end.rows, 0), end.rows, offset};
    spot.Clip(offset % options_.shape.grid, options_.shape.ToGridLine(offset));
    return spot;
  }

  bool AcceptsState(const Cursor& state) const override {
    const auto at = TryDecodeCursor<WindowState>(state);
    return at && IsCount(at->window) && input_->Accepts(at->input) &&
           std::ranges::all_of(at->own_rows, [&](int64_t rows) {
             return 0 < rows &&
                    rows <= (options_.pass_rows > 0 ? options_.size.rows
                                                    : Stretched(options_.size.most_rows));
           });
  }

  Result<int64_t> CountState(const CursorPtr& state, const StreamContext& context) const override {
    ARROW_ASSIGN_OR_RAISE(const int64_t count,
                          input_->Count(DecodeCursor<WindowState>(state).input, context));
    return KeepsCount() || count == kEndless || context.count == CountKind::kEstimated
               ? count
               : kUnknownCount;
  }

 private:
  class DryRunStream final : public Stream {
   public:
    DryRunStream(NodePtr node, WindowReader reader)
        : node_(std::move(node)), reader_(std::move(reader)) {}

    Result<std::optional<Block>> Next() override {
      ARROW_ASSIGN_OR_RAISE(const RowWindow window,
                            reader_.Next([](int64_t, int64_t) { return Status(); }));
      if (window.rows == 0) return std::nullopt;
      return Block{.rows = BareRows(window.rows),
                   .origin = window.origin,
                   .resume_point = ResumePointIn(window.from, window.to, window.rows, 0)};
    }

   private:
    NodePtr node_;
    WindowReader reader_;
  };

  bool KeepsCount() const { return options_.op->properties().count == CountEffect::kKeeps; }

  Result<WindowReader> OpenReader(const CursorPtr& cursor, StreamContext context) const {
    WindowState state = DecodeCursor<WindowState>(cursor);
    context.ordered =
        context.ordered || options_.size.rows == 0 || options_.op->properties().picks_by_position;
    ARROW_ASSIGN_OR_RAISE(StreamPtr stream, input_->Open(state.input, context));
    return WindowReader(std::move(stream), std::move(state), options_, op_, std::move(context));
  }

  Status Feed(const CursorPtr& state, ParallelStage& stage, bool one_window) const {
    ARROW_ASSIGN_OR_RAISE(WindowReader reader, OpenReader(state, stage.context()));
    const auto await_memory = [&](int64_t bytes, int64_t held) {
      return stage.AwaitMemory(bytes, held);
    };
    int64_t rows = 0;
    do {
      ARROW_ASSIGN_OR_RAISE(RowWindow window, reader.Next(await_memory));
      rows = window.rows;
      if (rows > 0)
        ARROW_RETURN_NOT_OK(Submit(std::make_shared<RowWindow>(std::move(window)), stage));
    } while (rows > 0 && !one_window);
    if (const SchemaPtr& schema = reader.input().empty_schema();
        schema && reader.input().blocks() == 0) {
      stage.Submit({}, 0, [schema, op = options_.op](const auto&) -> Result<Block> {
        ARROW_ASSIGN_OR_RAISE(const SchemaPtr made, op->OutputSchema(schema));
        ARROW_ASSIGN_OR_RAISE(BatchPtr empty, made ? EmptyBatch(made) : BareRows(0));
        return Block{.rows = std::move(empty)};
      });
    }
    return {};
  }

  /// Replaces the window's rows by those that the operator makes of them.
  Status Flush(RowWindow& window, Run& run) const {
    const std::string name = options_.op->info().name;
    TaskClock clock(*run.stats, op_, 0);
    {
      const TaskClock::Scope timed(op_);
      ARROW_RETURN_NOT_OK(WithContext(Unify(window.batches), name));
      window.memory.push_back(run.Reserve(op_, window.rows * static_cast<int64_t>(sizeof(RowRef))));
      std::vector<RowRef> order;
      order.reserve(window.rows);
      for (uint32_t source = 0; source < window.batches.size(); ++source) {
        const int64_t rows = window.batches[source]->num_rows();
        for (uint32_t row = 0; row < rows; ++row) order.push_back({source, row});
      }
      auto output = options_.op->Flush({std::move(window.batches), std::move(order)}, window.key);
      ARROW_RETURN_NOT_OK(WithContext(output.status(), name));
      window.output = *std::move(output);
    }
    const int64_t rows = window.output.make ? window.output.made : std::ssize(window.output.rows);
    if (std::exchange(window.rows, rows) != rows && KeepsCount()) {
      return Status::UnknownError(name, " declares that it keeps the row count, but changed it.");
    }
    std::ranges::copy(clock.TakeTimeline(), std::back_inserter(window.waits));
    clock.Commit();
    return {};
  }

  /// So that a stream without rows still tells its columns.
  static Status SubmitColumns(const RowWindow& window, ParallelStage& stage) {
    Block block{.resume_point = ResumePointIn(window.to, window.to, 0, 0)};
    ARROW_ASSIGN_OR_RAISE(block.rows, window.output.make(window.output, 0, 0));
    stage.Submit({}, 0, [block](const auto& /*emit*/) -> Result<Block> { return block; });
    return {};
  }

  /// Each block of the window is gathered by a job of its own.
  Status Submit(const std::shared_ptr<RowWindow>& window, ParallelStage& stage) const {
    const int64_t taken = window->rows;
    ARROW_RETURN_NOT_OK(Flush(*window, *stage.context().run));
    if (window->rows == 0) return window->output.make ? SubmitColumns(*window, stage) : Status();
    const int64_t row_bytes =
        std::max<int64_t>(8, window->bytes / (window->output.make ? window->rows : taken));
    const OrderingPolicy& ordering = *stage.context().run->settings.ordering;
    const int64_t block_bytes = ordering.BlockBytesOfWidth(
        window->output.blocks[0]->num_columns(),
        options_.size.rows == 0 ? ordering.shuffle.largest_chunk_block : options_.block_bytes);
    const int64_t block_rows = options_.shape.Fit(block_bytes / row_bytes);
    for (int64_t first = 0, rows = 0; first < window->rows; first += rows) {
      rows = std::min({block_rows, window->rows - first, options_.shape.ToGridLine(first)});
      ARROW_RETURN_NOT_OK(stage.AwaitRoom(rows * row_bytes));
      stage.Submit(std::exchange(window->waits, {}), rows,
                   [window, first, rows, op = op_](const auto& /*emit*/) -> Result<Block> {
                     const TaskClock::Scope timed(op);
                     Block block{.position = {window->key, first},
                                 .origin = window->origin,
                                 .resume_point =
                                     ResumePointIn(window->from, window->to, window->rows, first)};
                     const WindowedOperator::Output& made = window->output;
                     ARROW_ASSIGN_OR_RAISE(
                         block.rows, made.make ? made.make(made, first, rows)
                                               : Gather(made.blocks,
                                                        std::span(made.rows).subspan(first, rows)));
                     TaskClock::Current()->CountOutput(op, rows, BytesOf(*block.rows));
                     return block;
                   });
    }
    return {};
  }

  NodePtr input_;
  int op_;
  WindowSetup options_;
};

}  // namespace

NodePtr WindowedOperator::Lower(const Lowering& lowering) const {
  // A later shuffle must not change which rows are picked.
  const BlockRequirements required =
      properties().picks_by_position ? lowering.NoRequirements() : lowering.required.OnlyOrder();
  return MakeNode(lowering.input(0, required), lowering, {window_rows_}, lowering.Key());
}

NodePtr WindowedOperator::MakeNode(NodePtr input, const Lowering& lowering,
                                   WindowedOperator::Size size, uint64_t key) const {
  const BlockRequirements& required = lowering.required;
  const SizeEstimate estimate = EstimateSize(lowering.bound.inputs[0]);
  BlockShape shape = required.Shape(estimate.rows, size.rows == 0);
  if (required.ordering->draws_pieces) shape.grid = required.CellRows(estimate, size.rows == 0);
  const int64_t pass_rows = size.least_of_pass > 0 ? RowsOfPass(lowering.bound.inputs[0]) : 0;
  return std::make_shared<WindowedNode>(
      std::move(input), lowering.bound.id,
      WindowSetup{std::static_pointer_cast<const WindowedOperator>(shared_from_this()), key,
                  std::move(size), estimate.rows, shape, required.BlockBytes(), pass_rows});
}

/// The margin allows for an estimate that is a little low.
int64_t WindowedOperator::EvenWindowRows(int64_t rows, int64_t most) {
  if (rows <= most || rows >= kEndless - 2 * most) return most;
  rows += std::min(rows / 32, most / 2);
  const int64_t windows = (rows + most - 1) / most;
  return (rows + windows - 1) / windows;
}

}  // namespace feedrail::internal
