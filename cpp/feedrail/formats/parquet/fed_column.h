#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "feedrail/formats/parquet/leaf_feed.h"
#include "feedrail/formats/parquet/leaf_values.h"

namespace feedrail::internal::pq {

/// Decodes a column of numbers, strings or booleans, within any lists and structs, from the plain
/// and dictionary pages of its feeds. A block's levels are read first, so that each value is
/// written once, where it stays.
class FedColumn {
 public:
  /// Null unless it handles `field`, which is as Arrow would read the column. There is a feed for
  /// each leaf, which must outlive the result.
  static std::unique_ptr<FedColumn> Make(const FieldPtr& field, std::span<LeafFeed* const> feeds,
                                         const Kernels& kernels = FastestKernels());

  /// The next rows, in fresh buffers that heed an AllocationCap. It fails with NotImplemented on
  /// rows that only Arrow can read, with another status or an exception on a damaged page, and must
  /// not be called again after either.
  Result<ArrayPtr> Read(int64_t rows);

 private:
  struct Leaf {
    LeafFeed* feed = nullptr;
    std::vector<Tier> tiers;
    LeafValues values;
    PageParts page;
    int64_t levels_left = 0;  ///< In `page`.
  };

  /// What one leaf gave for a block.
  struct Decoded {
    std::vector<Slots> slots;
    arrow::BufferVector values;
  };

  /// `path` ends with the tier of `field`, as far as the tiers above tell it.
  bool AddLeaves(const arrow::Field& field, std::vector<Tier> path,
                 std::span<LeafFeed* const> feeds, const Kernels& kernels);

  /// False at the end of the feed.
  static Result<bool> NextPage(Leaf& leaf);
  static Result<Decoded> ReadLeaf(Leaf& leaf, int64_t rows);

  /// Removes the leaves of `field` from the front of `leaves`.
  static Result<ArrayDataPtr> Assemble(const arrow::Field& field, size_t tier,
                                       std::span<const Decoded>& leaves);

  FieldPtr field_;
  std::vector<Leaf> leaves_;
};

}  // namespace feedrail::internal::pq
