#include "feedrail/exec/scan/recutter.h"

#include <algorithm>
#include <utility>

#include "feedrail/core/gather.h"
#include "feedrail/core/wide_rows.h"

namespace feedrail::internal {

void Recutter::Push(std::optional<Block> block) {
  ended_ = !block || block->ends_split;
  if (!block) return;
  rows_ += block->num_rows();
  blocks_.push_back(*std::move(block));
}

Result<std::optional<Block>> Recutter::Pop(const Run& run, int op) {
  if (blocks_.empty()) return std::nullopt;
  const Block& front = blocks_.front();
  const int64_t wanted = std::min(first_rows_ > 0 ? first_rows_ : shape_.Fit(front.num_rows()),
                                  shape_.ToGridLine(front.position.row));
  // A skipped record leaves a gap, and a block's rows must be consecutive.
  int64_t available = 0;
  for (const Block& block : blocks_) {
    if (block.position.row != blocks_.front().position.row + available) break;
    available += block.num_rows();
  }
  if (available < wanted && available == rows_ && !ended_) return std::nullopt;
  first_rows_ = 0;
  Block out = TakeFront(wanted);
  std::vector<BatchPtr> parts = {out.rows};
  for (int64_t left = std::min(wanted, available) - out.num_rows(); left > 0;) {
    const Block more = TakeFront(left);
    left -= more.num_rows();
    parts.push_back(more.rows);
    out.ends_split = more.ends_split;
    out.timeline.insert(out.timeline.end(), more.timeline.begin(), more.timeline.end());
  }
  if (parts.size() > 1) {
    ARROW_ASSIGN_OR_RAISE(out.rows, Concatenate(std::move(parts)));
    if (out.memory) out.memory = run.Reserve(op, FootprintOf(*out.rows));
  }
  return out;
}

Block Recutter::TakeFront(int64_t rows) {
  Block front = blocks_.front().TakeFront(rows);
  if (blocks_.front().num_rows() == 0) blocks_.pop_front();
  rows_ -= front.num_rows();
  return front;
}

}  // namespace feedrail::internal
