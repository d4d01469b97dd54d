#pragma once

// From a leaf's repetition and definition levels to the offsets and bitmaps of the arrays above it.

#include <arrow/buffer_builder.h>

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "feedrail/core/batches.h"
#include "feedrail/core/capped_pool.h"
#include "feedrail/formats/parquet/page_parts.h"

namespace feedrail::internal::pq {

/// One of the arrays on the way from a column down to a leaf, which is the last of them.
struct Tier {
  uint32_t lists_above = 0;
  uint32_t exists = 0;   ///< The least definition level at which it has a slot.
  uint32_t defined = 0;  ///< The least at which that slot is not null.
  bool is_list = false;
  int64_t fixed_size = -1;  ///< Of a fixed-size list.
};

/// What the levels tell of one tier, for some rows.
struct Slots {
  int64_t length = 0;
  int64_t nulls = 0;
  BufferPtr validity;  ///< Null without nulls.
  BufferPtr offsets;   ///< Of a list of any kind, in 64 bits.
};

/// Takes levels a run at a time, so that the values within a list cost nothing each. It heeds an
/// AllocationCap.
class SlotMaker {
 public:
  /// `tiers` must outlive it.
  SlotMaker(std::span<const Tier> tiers, int64_t rows);

  /// Takes levels from a page that has `left` of them, and counts that down. It leaves some only
  /// if all rows are complete. Returns how many stand for a value.
  Result<int64_t> Take(PageParts& page, int64_t& left);

  /// Whether the next page can have nothing for these rows.
  bool IsFull() const { return rows_left_ == 0 && tiers_.back().lists_above == 0; }

  int64_t rows_left() const { return rows_left_; }

  /// One for each tier. Fails if a fixed-size list has another size.
  Result<std::vector<Slots>> Finish();

 private:
  struct Growing {
    int64_t length = 0;
    arrow::TypedBufferBuilder<bool> validity{CappedPool()};  ///< Up to its last null at least.
    arrow::TypedBufferBuilder<int64_t> offsets{CappedPool()};
  };

  /// These take up to `most` levels, and return how many they took. The first is for a column that
  /// is its own leaf. The second is for levels that each give the leaf a slot, where no tier but
  /// the first is a list, and takes them as not null. The third is for levels of one definition.
  Result<int64_t> TakeBitmap(Runs& definitions, int64_t most);
  Result<int64_t> TakeItems(Runs& repetitions, int64_t most);
  Result<int64_t> TakeAny(Runs& repetitions, uint32_t definition, int64_t most);

  /// Among the slots that TakeItems has just added. Returns how many have a value.
  Result<int64_t> MarkNulls(const Packed& definitions);

  Status Add(uint32_t repetition, uint32_t definition, int64_t count);
  /// With what they take of the tiers below.
  Status AddNulls(size_t tier, int64_t count);

  std::span<const Tier> tiers_;
  std::vector<Growing> growing_;
  int64_t rows_left_;
  uint32_t open_lists_ = 0;  ///< Those that the last level added to, which the next may go on with.
  std::optional<uint32_t> last_null_;  ///< The last level's definition, if TakeAny found it null.
};

}  // namespace feedrail::internal::pq
