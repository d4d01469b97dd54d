#include "feedrail/exec/operators/whole_batches.h"

#include <arrow/record_batch.h>

#include <algorithm>
#include <utility>

#include "feedrail/core/wide_rows.h"

namespace feedrail::internal {
namespace {

struct CellCursor {
  int64_t offset = 0;  ///< Within the cell.
  CursorPtr input;

  auto fields() { return std::tie(offset, input); }
};

/// A function asks only for the two ends of its input.
ResumePoint BetweenCursors(CursorPtr from, CursorPtr to) {
  return ResumePoint([from = std::move(from), to = std::move(to)](int64_t consumed) {
    return consumed == 0 ? from : to;
  });
}

class WholeBatchesStream final : public Stream {
 public:
  WholeBatchesStream(Input input, int64_t offset, int op, BlockShape shape,
                     std::shared_ptr<Run> run)
      : input_(std::move(input)), offset_(offset), op_(op), shape_(shape), run_(std::move(run)) {}

  Result<std::optional<Block>> Next() override {
    Timeline waits;
    const CursorPtr from = EncodeCursor(CellCursor{offset_, input_.cursor()});
    ARROW_ASSIGN_OR_RAISE(const Block* next, input_.Peek(waits));
    if (next == nullptr) return std::nullopt;
    const int64_t wanted = shape_.Fit(std::min(next->num_rows(), shape_.ToGridLine(offset_)));
    std::vector<Block> parts;
    for (int64_t rows = 0; rows < wanted; rows += parts.back().num_rows()) {
      ARROW_ASSIGN_OR_RAISE(std::optional<Block> part, input_.Take(wanted - rows, waits));
      if (!part) break;
      parts.push_back(*std::move(part));
    }
    ARROW_ASSIGN_OR_RAISE(Block block, JoinBlocks(std::move(parts)));
    offset_ = (offset_ + wanted) % shape_.grid;
    block.resume_point = BetweenCursors(from, EncodeCursor(CellCursor{offset_, input_.cursor()}));
    block.timeline = std::move(waits);
    return block;
  }

 private:
  Result<Block> JoinBlocks(std::vector<Block> parts) const {
    if (parts.size() == 1) return std::move(parts[0]);
    Block joined{.position = parts[0].position, .origin = parts[0].origin};
    int64_t rows = 0;
    bool is_here = true;
    std::vector<BatchPtr> batches;
    for (const Block& part : parts) {
      if (part.origin != joined.origin) joined.origin = nullptr;
      rows += part.num_rows();
      is_here = is_here && !part.remote;
      batches.push_back(part.rows);
    }
    if (!is_here) {
      joined.rows = BareRows(rows);
      joined.parts = std::make_shared<std::vector<Block>>(std::move(parts));
      return joined;
    }
    ARROW_ASSIGN_OR_RAISE(joined.rows, Concatenate(std::move(batches)));
    joined.memory = run_->Reserve(op_, FootprintOf(*joined.rows));
    return joined;
  }

  Input input_;
  int64_t offset_;
  int op_;
  BlockShape shape_;
  std::shared_ptr<Run> run_;
};

class WholeBatchesNode final : public Node {
 public:
  WholeBatchesNode(NodePtr input, int op, BlockShape shape)
      : input_(std::move(input)), op_(op), shape_(shape) {}

  Result<StreamPtr> Open(const CursorPtr& cursor, const StreamContext& context) const override {
    const auto at = DecodeCursor<CellCursor>(cursor);
    ARROW_ASSIGN_OR_RAISE(StreamPtr stream, input_->Open(at.input, context));
    return std::make_unique<WholeBatchesStream>(Input(std::move(stream), at.input, op_), at.offset,
                                                op_, shape_, context.run);
  }

  Result<Cursors> Reshard(const Cursors& cursors, ShardAssigner& assigner,
                          const StreamContext& context) const override {
    ARROW_ASSIGN_OR_RAISE(Cursors shares,
                          input_->Reshard(InputsOf<CellCursor>(cursors), assigner, context));
    for (CursorPtr& share : shares) share = EncodeCursor(CellCursor{0, share});
    return shares;
  }

  Result<Spot> Find(const CursorPtr& cursor, int64_t row,
                    const StreamContext& context) const override {
    const auto at = DecodeCursor<CellCursor>(cursor);
    const int64_t offset = std::min(row, (at.offset + row) % shape_.grid);
    const int64_t in_cell = (at.offset + row - offset) % shape_.grid;
    ARROW_ASSIGN_OR_RAISE(const Advanced begin, input_->Advance(at.input, row - offset, context));
    ARROW_ASSIGN_OR_RAISE(const Advanced end,
                          input_->Advance(begin.cursor, shape_.grid - in_cell, context));
    if (begin.rows + end.rows <= row) return Spot::PastEnd(begin.rows + end.rows);
    return Spot{BetweenCursors(EncodeCursor(CellCursor{in_cell, begin.cursor}),
                               EncodeCursor(CellCursor{0, end.cursor})),
                end.rows, offset};
  }

  Result<int64_t> Count(const CursorPtr& cursor, const StreamContext& context) const override {
    return input_->Count(DecodeCursor<CellCursor>(cursor).input, context);
  }

  bool Accepts(const Cursor& cursor) const override {
    const auto at = TryDecodeCursor<CellCursor>(cursor);
    return at && 0 <= at->offset && at->offset < shape_.grid && at->offset % shape_.multiple == 0 &&
           input_->Accepts(at->input);
  }

 private:
  NodePtr input_;
  int op_;
  BlockShape shape_;
};

}  // namespace

NodePtr MakeWholeBatchesNode(NodePtr input, int op, int64_t batch_size, int64_t cell_rows) {
  return std::make_shared<WholeBatchesNode>(std::move(input), op,
                                            BlockShape{.multiple = batch_size, .grid = cell_rows});
}

}  // namespace feedrail::internal
