#include "feedrail/exec/compile/lower.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "feedrail/core/ordering.h"
#include "feedrail/core/random.h"
#include "feedrail/exec/operators/stream_operator.h"
#include "feedrail/exec/operators/transform.h"
#include "feedrail/exec/scan/source_node.h"
#include "feedrail/operators/function.h"

namespace feedrail::internal {
namespace {

constexpr int64_t kDefaultWindowBytes = int64_t{128} << 20;
constexpr int64_t kMostDefaultWindowRows = int64_t{1} << 20;

/// The splits that a shuffle reads at once, and so the fewest places that a window draws from.
/// Each holds a block, so there are more only where the window has room for a block of each.
constexpr int64_t kFewestLanes = 16;
constexpr int64_t kMostInterleaved = 64;
constexpr int64_t kFewestWideLanes = 4;

/// The places that a window draws from where the source can be cut anywhere. Data sorted by label
/// needs several for each label. A piece has at least these rows or these bytes, to be worth a
/// task.
constexpr int64_t kPiecesInWindow = 512;
constexpr int64_t kPieceRows = 1024;
constexpr int64_t kPieceBytes = int64_t{256} << 10;

/// A small dataset is cut into this many blocks for a function, so that all threads get some.
constexpr int64_t kBlocksForFunctions = 64;

/// A sharded source that can be cut anywhere gets this many splits for a shuffle to permute, so
/// that a rank's rows change from epoch to epoch.
constexpr int64_t kSplitsForRanks = 256;

/// A filter's blocks hold this many of a later function's batches, lest those all come out short.
constexpr int64_t kBatchesBeforeFilter = 4;

constexpr int64_t kUsualRows = 1024;

/// What the steps further on ask of a step's blocks.
struct Wants {
  SplitOrder order;
  int64_t multiple = 1;
  int64_t window_rows = 0;  ///< Of the shuffle that `order` is for.
  int64_t lanes = kFewestLanes;
  bool whole_turns = false;   ///< A lane gives a block at a time, whatever its size.
  int64_t function_rows = 0;  ///< The fewest rows that are worth a call; 0 without a function.
  int64_t filter_rows = 0;    ///< The fewest rows that leave whole batches after a filter.
  int64_t enlarged_rows = kEndless;  ///< The most that a step which enlarges rows wants at once.
  bool rows_away = false;            ///< Rows that are made on a cluster are wanted there.
  bool shuffled_splits = false;      ///< The source is to shuffle each split, with `order`'s key.

  /// The most rows in a block of `rows` rows in all, or an unknown number for 0.
  BlockShape Shape(int64_t rows, bool splits_are_chosen) const {
    BlockShape shape{.multiple = multiple};
    if (function_rows > 0 && !splits_are_chosen) {
      if (rows > 0) shape.most_rows = std::max(function_rows, rows / kBlocksForFunctions);
      if (function_rows == 1) shape.most_rows = std::min(shape.most_rows, kUsualRows);
      shape.most_rows = std::max(shape.most_rows, filter_rows);
    }
    if (Interleaves(rows) && !whole_turns) shape.most_rows = std::min(shape.most_rows, LaneRows());
    shape.most_rows = std::min(shape.most_rows, std::max(enlarged_rows, filter_rows));
    return shape;
  }

  /// Whether a window holds only part of `rows` rows, so that it matters which.
  bool Interleaves(int64_t rows) const {
    return window_rows > 0 && (rows == 0 || rows > window_rows);
  }

  int64_t LaneRows() const {
    return std::max(window_rows / lanes, std::clamp<int64_t>(window_rows / 2, 1, 8));
  }

  int64_t PieceRows(int64_t row_bytes) const {
    const int64_t least = std::min(kPieceRows, kPieceBytes / std::max<int64_t>(1, row_bytes));
    // A function's last batch in each piece is short.
    const int64_t for_batches = std::min(multiple, LaneRows()) * 8;
    return std::min(LaneRows(), std::max({window_rows / kPiecesInWindow, least, for_batches}));
  }

  void Before(const Operator& op) {
    const FunctionOptions* function = FunctionOptionsOf(op);
    if (op.count_effect() == CountEffect::kChanges) {
      // One row of a flat_map may be a whole file, which is worth a thread.
      const bool expands = function != nullptr && function->kind == FunctionOptions::Kind::kFlatMap;
      const int64_t rows = std::min(multiple, kBlockBytes) * kBatchesBeforeFilter;
      filter_rows = expands ? 0 : std::max(filter_rows, multiple > 1 ? rows : 0);
      multiple = 1;
    }
    if (function == nullptr) return;
    if (function->enlarges_rows) {
      const OrderingPolicy& ordering = CurrentOrdering();
      const int64_t bytes = function->output_row_bytes;
      enlarged_rows =
          std::min(enlarged_rows, bytes > 0 ? std::max<int64_t>(1, ordering.block_bytes / bytes)
                                            : ordering.images.rows_of_unknown_size);
    }
    int64_t rows = function->kind == FunctionOptions::Kind::kMapBatches ? kUsualRows : 1;
    if (function->batch_size > 0) {
      rows = function->batch_size;
      // Sizes with no small common multiple: the earlier function gets the whole batches.
      const bool is_small = std::min(multiple, rows) / std::gcd(multiple, rows) <= 16;
      multiple = is_small ? std::lcm(multiple, rows) : rows;
    }
    function_rows = function_rows > 0 ? std::min(function_rows, rows) : rows;
  }
};

/// Whether the objects of a block's columns take a good part of what its values do.
bool IsWide(Size size) {
  return 2 * CurrentOrdering().BlockBytesOfWidth(size.columns, 0) >= kBlockBytes;
}

/// Shares the rows evenly among the windows, since a short last one would end the epoch on rows
/// from a few places. The margin allows for an estimate that is a little low.
int64_t DefaultWindowRows(Size size) {
  const int64_t bytes = IsWide(size) ? kDefaultWindowBytes * 2 / 3 : kDefaultWindowBytes;
  const int64_t most =
      std::clamp<int64_t>(bytes / std::max<int64_t>(1, size.row_bytes), 1, kMostDefaultWindowRows);
  if (size.rows <= most || size.rows >= kEndless - 2 * most) return most;
  const int64_t rows = size.rows + std::min(size.rows / 32, most / 2);
  const int64_t windows = (rows + most - 1) / most;
  return (rows + windows - 1) / windows;
}

Wants ForShuffle(const ShuffleOptions& options, Size size) {
  const int64_t block_bytes = CurrentOrdering().BlockBytesOfWidth(size.columns, kBlockBytes);
  const int64_t block_rows =
      std::max<int64_t>(1, block_bytes / std::max<int64_t>(1, size.row_bytes));
  const int64_t blocks = options.window_rows / block_rows;
  // Cutting a block of many columns is slow, and what is left of it would hold all its memory.
  const bool whole_turns = IsWide(size) && blocks >= kFewestWideLanes;
  return {
      .order = {options.key},
      .window_rows = options.window_rows,
      .lanes = std::clamp(blocks, whole_turns ? kFewestWideLanes : kFewestLanes, kMostInterleaved),
      .whole_turns = whole_turns};
}

/// Whether a cluster's workers would make a step's rows. Steps that mix rows run in the driver, and
/// so do native operators on rows that are there already.
bool IsMadeByWorkers(const Bound& bound) {
  if (const auto* read = bound.as<step::Read>()) return !read->source->is_in_memory();
  if (bound.op && FunctionOptionsOf(*bound.op) != nullptr) return true;
  const bool passes_on = bound.op || bound.is_in_source || bound.as<step::Limit>() != nullptr ||
                         bound.as<step::Repeat>() != nullptr;
  return passes_on && IsMadeByWorkers(bound.inputs[0]);
}

class Lowering {
 public:
  Lowering(const Settings& settings, bool sharded, std::shared_ptr<const Remote> remote)
      : settings_(settings), sharded_(sharded), remote_(std::move(remote)) {}

  NodePtr Lower(const Bound& bound, const Wants& wants) const {
    if (bound.is_in_source && bound.as<step::Limit>() == nullptr)
      return Lower(bound.inputs[0], wants);
    return std::visit([&](const auto& step) { return this->Lower(step, bound, wants); },
                      bound.node->step);
  }

 private:
  uint64_t Key(const char* purpose, std::optional<int64_t> seed, const Bound& bound) const {
    return Hash(HashText(purpose), seed ? static_cast<uint64_t>(*seed) : settings_.seed,
                bound.ordinal);
  }

  Placement Place(const Bound& bound, const Wants& wants) const {
    return remote_ && IsMadeByWorkers(bound) ? Placement{remote_, wants.rows_away} : Placement();
  }

  NodePtr Lower(const step::Read& /*read*/, const Bound& bound, Wants wants) const {
    const SourceInfo& info = bound.source->info();
    const int64_t rows = info.estimated_rows;
    int64_t split_rows =
        wants.Interleaves(rows) ? wants.PieceRows(info.estimated_row_bytes) : kEndless;
    if (sharded_ && wants.window_rows > 0) {
      split_rows = std::min(split_rows, std::max<int64_t>(1, rows / kSplitsForRanks));
    }
    SourceStep step = SourceStepFor(
        bound, settings_.seed,
        {split_rows, wants.shuffled_splits, wants.shuffled_splits ? *wants.order.key : 0});
    if (wants.Interleaves(rows)) wants.order.lanes = static_cast<int>(wants.lanes);
    const BlockShape shape = wants.Shape(rows, step.source->info().splits_are_chosen);
    return MakeSourceNode(std::move(step), wants.order, shape, Place(bound, wants));
  }

  NodePtr Lower(const step::Apply& /*apply*/, const Bound& bound, Wants wants) const {
    const Chain chain = ChainEndingAt(bound, settings_.seed);
    for (size_t i = chain.steps.size(); i > 0; --i) wants.Before(*chain.steps[i - 1].op);
    const Placement placement = Place(bound, wants);
    wants.rows_away = placement.remote != nullptr;
    return MakeTransformNode(Lower(*chain.input, wants), chain.steps, settings_.threads, placement);
  }

  NodePtr Lower(const step::Limit& limit, const Bound& bound, Wants wants) const {
    // A later shuffle must not change which rows are the first.
    if (!bound.is_in_source) {
      wants.order = {};
      wants.window_rows = 0;
    }
    return MakeLimitNode(Lower(bound.inputs[0], wants), bound.id, limit.rows, limit.per_rank);
  }

  NodePtr Lower(const step::Repeat& repeat, const Bound& bound, const Wants& wants) const {
    return MakeRepeatNode(Lower(bound.inputs[0], wants), bound.id, repeat.times.value_or(kEndless));
  }

  NodePtr Lower(const step::Shuffle& shuffle, const Bound& bound, const Wants& wants) const {
    const Size size = Estimate(bound.inputs[0]);
    ShuffleOptions options{.key = Key("shuffle", shuffle.seed, bound),
                           .window_rows = shuffle.window.value_or(0),
                           .estimated_rows = size.rows,
                           .shape = wants.Shape(size.rows, shuffle.by_chunk)};
    if (!shuffle.window && !shuffle.by_chunk) {
      options.window_bytes = kDefaultWindowBytes;
      options.window_rows = DefaultWindowRows(size);
    }
    const SourcePtr source = shuffle.by_chunk ? bound.inputs[0].source : nullptr;
    if (source && source->ShuffleSplits(options.key)) {
      const Wants permuted{.order = {options.key},
                           .multiple = wants.multiple,
                           .enlarged_rows = wants.enlarged_rows,
                           .rows_away = wants.rows_away,
                           .shuffled_splits = true};
      return MakeCountingNode(Lower(bound.inputs[0], permuted), bound.id);
    }
    const Wants input = shuffle.local ? Wants() : ForShuffle(options, size);
    return MakeShuffleNode(Lower(bound.inputs[0], input), bound.id, options);
  }

  NodePtr Lower(const step::Split& /*split*/, const Bound& bound, const Wants& /*wants*/) const {
    // Rows are chosen by their number, so nothing later may change their order.
    return MakeSampleNode(Lower(bound.inputs[0], {}), bound.id, SampleFor(bound));
  }

  NodePtr Lower(const step::Union& /*step*/, const Bound& bound, const Wants& wants) const {
    UnionOptions options{.schema = bound.schema};
    if (wants.order.key) {
      options.key = Hash(*wants.order.key, bound.ordinal);
      const int64_t block_rows = kBlockBytes / std::max<int64_t>(8, Estimate(bound).row_bytes);
      const int64_t run_rows = wants.window_rows > 0 ? std::min(wants.LaneRows(), block_rows) : 0;
      // A window of one chunk takes whole inputs in random order.
      options.run_rows =
          wants.window_rows > 0 ? BlockShape{wants.multiple}.Fit(run_rows) : kEndless / 4;
      for (const Bound& input : bound.inputs) {
        const int64_t rows = Estimate(input).rows;
        options.sizes.push_back(wants.window_rows == 0 ? 1 : (rows > 0 ? rows : wants.window_rows));
      }
    }
    return MakeUnionNode(LowerInputs(bound, wants), bound.id, std::move(options));
  }

  NodePtr Lower(const step::Mix& mix, const Bound& bound, const Wants& wants) const {
    const Size size = Estimate(bound);
    const int64_t rows = std::min(kUsualRows, kBlockBytes / std::max<int64_t>(8, size.row_bytes));
    MixOptions options{bound.schema, mix.weights, Key("mix", mix.seed, bound),
                       wants.Shape(size.rows, false).Fit(rows)};
    return MakeMixNode(LowerInputs(bound, {.order = wants.order,
                                           .window_rows = wants.window_rows,
                                           .lanes = wants.lanes,
                                           .whole_turns = wants.whole_turns}),
                       bound.id, std::move(options));
  }

  std::vector<NodePtr> LowerInputs(const Bound& bound, Wants wants) const {
    wants.rows_away = false;
    std::vector<NodePtr> nodes;
    nodes.reserve(bound.inputs.size());
    for (const Bound& input : bound.inputs) nodes.push_back(Lower(input, wants));
    return nodes;
  }

  const Settings& settings_;
  bool sharded_;
  std::shared_ptr<const Remote> remote_;
};

int SplitsBelow(const Bound& bound) {
  int most = 0;
  for (const Bound& input : bound.inputs) {
    most = std::max(most, SplitsBelow(input) + (input.as<step::Split>() != nullptr ? 1 : 0));
  }
  return most;
}

}  // namespace

NodePtr Lower(const Bound& root, const Settings& settings, bool sharded,
              const Placement& placement) {
  return Lowering(settings, sharded, placement.remote)
      .Lower(root, {.rows_away = placement.leaves_rows_away});
}

SourceStep SourceStepFor(const Bound& read, uint64_t seed, SourceVariant variant) {
  SourcePtr source =
      variant.is_shuffled ? read.source->ShuffleSplits(variant.shuffle_key) : read.source;
  if (SourcePtr refined =
          variant.split_rows < kEndless ? source->Refine(variant.split_rows) : nullptr) {
    source = std::move(refined);
  }
  // A shuffle's key has its seed, on which ranks agree even where the plans' seeds differ.
  if (variant.is_shuffled) seed = 0;
  return {std::move(source),
          read.id,
          read.as<step::Read>()->source->errors(),
          Hash(HashText("source"), read.ordinal),
          seed,
          variant};
}

SegmentStep StepFor(const Bound& apply, uint64_t seed) {
  return {apply.op, apply.id, Hash(HashText("function"), seed, apply.ordinal), apply.keep,
          apply.count_is_promised};
}

Size Estimate(const Bound& bound) {
  if (bound.source) {
    return {bound.source->info().estimated_rows, bound.source->info().estimated_row_bytes,
            bound.stored_columns};
  }
  Size size;
  for (const Bound& input : bound.inputs) {
    const Size part = Estimate(input);
    size = {AddCounts(size.rows, part.rows), std::max(size.row_bytes, part.row_bytes),
            std::max(size.columns, part.columns)};
  }
  if (const auto* limit = bound.as<step::Limit>()) {
    size.rows = size.rows > 0 ? std::min(size.rows, limit->rows) : limit->rows;
  }
  return size;
}

Chain ChainEndingAt(const Bound& last, uint64_t seed) {
  Chain chain{.input = &last};
  for (; chain.input->op && !chain.input->is_in_source; chain.input = chain.input->inputs.data()) {
    chain.bounds.push_back(chain.input);
  }
  std::ranges::reverse(chain.bounds);
  for (const Bound* bound : chain.bounds) chain.steps.push_back(StepFor(*bound, seed));
  return chain;
}

Sample SampleFor(const Bound& split) {
  // A split of a split must draw afresh, even with the same seed.
  const step::Split& step = *split.as<step::Split>();
  return {Hash(HashText("split"), step.seed, SplitsBelow(split)), step.test_share, step.is_test};
}

}  // namespace feedrail::internal
