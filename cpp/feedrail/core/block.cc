#include "feedrail/core/block.h"

#include <arrow/record_batch.h>

#include <cmath>

#include "feedrail/core/batches.h"
#include "feedrail/core/wide_rows.h"

namespace feedrail::internal {

int64_t Block::num_rows() const { return rows ? rows->num_rows() : 0; }

int64_t Block::bytes() const {
  if (remote) return std::llround(remote->row_bytes * static_cast<double>(num_rows()));
  if (!results && !parts) return BytesOf(*rows);
  int64_t total = 0;
  for (const Block& each : results ? *results : *parts) total += each.bytes();
  return total;
}

int64_t Block::footprint() const {
  if (!results) return rows ? bytes() + OverheadOf(*rows) : 0;
  int64_t total = 0;
  for (const Block& result : *results) total += result.footprint();
  return total;
}

SchemaPtr Block::schema() const { return remote ? remote->schema : rows->schema(); }

Block Block::TakeFront(int64_t count) {
  if (count >= num_rows()) return std::exchange(*this, {});
  Timeline history = std::exchange(timeline, {});
  Block front = *this;
  front.rows = rows->Slice(0, count);
  front.ends_split = false;
  front.timeline = std::move(history);
  rows = rows->Slice(count);
  position.row += count;
  if (remote) remote->first_row += count;
  resume_point = resume_point.Advanced(count);
  return front;
}

}  // namespace feedrail::internal
