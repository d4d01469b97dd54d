#include "feedrail/exec/operators/block_requirements.h"

#include <arrow/type.h>

#include <algorithm>
#include <numeric>

#include "feedrail/exec/operators/stream_operator.h"
#include "feedrail/operators/function.h"
#include "feedrail/options/sequences.h"
#include "feedrail/plan/facts.h"
#include "feedrail/plan/streams.h"

namespace feedrail::internal {

SizeEstimate EstimateSize(const Bound& bound) {
  if (bound.read != nullptr) {
    const int stored = bound.opened.source->info().stored_columns;
    const SchemaPtr& schema = bound.opened.schema;
    return {bound.scan->info().estimated_rows, bound.scan->info().estimated_row_bytes,
            stored > 0 || !schema ? stored : schema->num_fields()};
  }
  SizeEstimate size;
  for (const Bound& input : bound.inputs) {
    const SizeEstimate part = EstimateSize(input);
    size = {AddCounts(size.rows, part.rows), std::max(size.row_bytes, part.row_bytes),
            std::max(size.columns, part.columns)};
  }
  if (const auto* pack = bound.as<PackOptions>()) {
    size.columns = static_cast<int>(pack->columns.size()) + (pack->positions ? 1 : 0) +
                   (pack->segments ? 1 : 0);
    size.row_bytes = 4 * pack->length * size.columns;
  }
  if (!bound.op) size.rows = StreamOperatorOf(bound).EstimateRows(size.rows);
  return size;
}

bool RunsForEver(const Bound& bound) {
  if (bound.as<LimitOptions>() != nullptr) return false;
  return IsEndlessRepeat(*bound.node) || std::ranges::any_of(bound.inputs, RunsForEver);
}

BlockRequirements BlockRequirements::OnlyOrder() const {
  BlockRequirements only = Bare();
  only.order = order;
  only.window_rows = window_rows;
  only.interleave = interleave;
  only.whole_turns = whole_turns;
  return only;
}

BlockRequirements BlockRequirements::Divided(int64_t inputs, double share) const {
  const auto part_of = [&](int64_t whole) {
    return std::max<int64_t>(1, static_cast<int64_t>(static_cast<double>(whole) * share));
  };
  BlockRequirements part = *this;
  part.sharers *= inputs;
  if (window_rows > 0) part.window_rows = part_of(std::min(window_rows, kFarthest));
  part.interleave = part_of(interleave);
  return part;
}

int64_t BlockRequirements::BlockBytes() const {
  const OrderingPolicy::Shuffle& shuffle = ordering->shuffle;
  return std::min(
      ordering->block_bytes,
      std::max(ordering->block_bytes * shuffle.shared_blocks / sharers, shuffle.smallest_block));
}

int64_t BlockRequirements::FunctionBlockBytes() const {
  return Divided(ordering->functions.blocks_held, 1).BlockBytes();
}

int64_t BlockRequirements::SourceBlockBytes(SizeEstimate size) const {
  if (!ordering->draws_pieces || !Interleaves(size.rows) || whole_turns) return BlockBytes();
  const int64_t usual = ordering->block_bytes;
  const int64_t turn_bytes = std::min(TurnRows(), usual) * std::min(size.row_bytes, usual);
  return std::min(BlockBytes(), std::max(turn_bytes / 2, usual / 2));
}

BlockShape BlockRequirements::PieceShape(SizeEstimate size, bool splits_are_chosen,
                                         bool makes_up_skips) const {
  const bool is_cut = makes_up_skips || function_rows > 0 || enlarged_rows != kEndless;
  return {.grid = is_cut ? CellRows(size, splits_are_chosen) : 0};
}

int64_t BlockRequirements::CellRows(SizeEstimate size, bool splits_are_chosen) const {
  const OrderingPolicy::Functions& functions = ordering->functions;
  const int64_t blocks =
      splits_are_chosen ? functions.blocks_in_chosen_cell : functions.blocks_in_cell;
  return Shape(size.rows, splits_are_chosen)
      .Fit(blocks * std::max<int64_t>(1, BlockBytes() / std::max<int64_t>(8, size.row_bytes)));
}

BlockShape BlockRequirements::Shape(int64_t rows, bool splits_are_chosen) const {
  const OrderingPolicy::Functions& functions = ordering->functions;
  BlockShape shape{.multiple = multiple};
  if (function_rows > 0 && !splits_are_chosen) {
    if (rows > 0) shape.most_rows = std::max(function_rows, rows / functions.fewest_blocks);
    if (function_rows == 1) shape.most_rows = std::min(shape.most_rows, functions.usual_rows);
    shape.most_rows = std::max(shape.most_rows, filter_rows);
  }
  if (Interleaves(rows) && !whole_turns) shape.most_rows = std::min(shape.most_rows, TurnRows());
  shape.most_rows = std::min(shape.most_rows, std::max(enlarged_rows, filter_rows));
  return shape;
}

int64_t BlockRequirements::TurnRows() const {
  return std::max(window_rows / interleave, std::clamp<int64_t>(window_rows / 2, 1, 8));
}

void BlockRequirements::AllowForLargeRows(const SchemaPtr& schema) {
  const std::optional<int64_t> fixed = FixedRowBytes(schema);
  const int64_t turn_rows = std::max(function_rows, fixed ? 1 + ordering->block_bytes / (*fixed + 1)
                                                          : ordering->shuffle.unknown_turn_rows);
  window_rows = std::min(window_rows, std::min(turn_rows, ordering->block_bytes) * interleave);
}

int64_t BlockRequirements::PieceRows(int64_t row_bytes) const {
  const OrderingPolicy::Shuffle& shuffle = ordering->shuffle;
  const int64_t least =
      std::min(shuffle.piece_rows, shuffle.piece_bytes / std::max<int64_t>(1, row_bytes));
  // A function's last batch in each piece is short.
  const int64_t for_batches = std::min(multiple, TurnRows()) * 8;
  return std::min(TurnRows(),
                  std::max({window_rows / shuffle.pieces_in_window, least, for_batches}));
}

int64_t BlockRequirements::PieceRowsForRanks(int64_t rows, int64_t streams) const {
  const OrderingPolicy::Shuffle& shuffle = ordering->shuffle;
  const int64_t most = std::max<int64_t>(1, rows / std::max(shuffle.splits_for_ranks, streams));
  if (!ordering->draws_pieces || function_rows > 0) return most;
  return std::min(most,
                  std::max(shuffle.fewest_rows_for_ranks, rows / shuffle.most_splits_for_ranks));
}

void BlockRequirements::PassThrough(const Operator& op) {
  using Kind = FunctionOptions::Kind;
  const FunctionOptions* function = FunctionOptionsOf(op);
  if (op.count_effect() == CountEffect::kChanges) {
    // One row of a flat_map may be a whole file, which is worth a thread.
    const bool expands = function != nullptr && function->kind == Kind::kFlatMap;
    const int64_t rows =
        std::min(multiple, ordering->block_bytes) * ordering->functions.batches_before_filter;
    filter_rows = expands ? 0 : std::max(filter_rows, multiple > 1 ? rows : 0);
    multiple = 1;
  }
  if (function == nullptr) return;
  if (function->enlarges_rows) {
    const int64_t bytes = function->output_row_bytes;
    enlarged_rows =
        std::min(enlarged_rows, bytes > 0 ? std::max<int64_t>(1, FunctionBlockBytes() / bytes)
                                          : ordering->images.rows_of_unknown_size);
  }
  const int64_t rows = function->batch_size.value_or(
      function->kind == Kind::kMapBatches ? ordering->functions.usual_rows : 1);
  if (function->batch_size) {
    // Sizes with no small common multiple: the earlier function gets the whole batches.
    const bool is_small = std::min(multiple, rows) / std::gcd(multiple, rows) <= 16;
    multiple = is_small ? std::lcm(multiple, rows) : rows;
  }
  function_rows = function_rows > 0 ? std::min(function_rows, rows) : rows;
}

}  // namespace feedrail::internal
