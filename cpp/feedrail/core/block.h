#pragma once

#include <arrow/type_fwd.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "feedrail/core/cursor.h"
#include "feedrail/core/memory_budget.h"
#include "feedrail/core/timeline.h"

namespace feedrail::internal {

/// Names a row whatever the thread count: the run of rows that it belongs to (a split, a shuffle
/// window) and its number there.
struct Position {
  uint64_t key = 0;
  int64_t row = 0;
};

/// The split that a block's rows were read from. All blocks of one reading share the object.
struct Origin {
  std::string path;  ///< Empty if the rows come from no file.
};

/// Rows that a worker has left in a cluster's keeping.
struct RemoteRows {
  std::shared_ptr<void> object;
  int64_t first_row = 0;  ///< Among the object's.
  double row_bytes = 0;
  std::shared_ptr<arrow::Schema> schema;  ///< The rows' own, or one that they are to be cast to.
};

/// The unit of transforming: a few MiB of rows and what the engine knows about them.
///
/// No other block, column or source refers to a block's values, so they can go to user code as
/// writable arrays without a copy. A block may have no rows, and then it may lack its columns too.
struct Block {
  std::shared_ptr<arrow::RecordBatch> rows;
  Position position;
  std::shared_ptr<const Origin> origin;  ///< Null once rows of several splits are mixed.
  bool ends_split = false;               ///< Set where that is known without reading on.
  bool continued = false;                ///< More output for the same input block follows.
  /// Skipped rows that it stands for beside its own, and that its resume point counts. Set only for
  /// a consumer that makes them up.
  int64_t lost = 0;
  ResumePoint resume_point;
  std::shared_ptr<Reservation> memory;  ///< Shared by the parts of a block that was cut.
  Timeline timeline;

  // With any of these, `rows` has no columns. Only a consumer that asked for such blocks gets
  // any.
  std::optional<RemoteRows> remote;
  std::shared_ptr<std::vector<Block>> results;  ///< What a worker has made of the rows already.
  std::shared_ptr<std::vector<Block>> parts;    ///< For a worker to join, since some are remote.

  int64_t num_rows() const;
  int64_t bytes() const;
  /// What it counts for against the memory limit: `bytes`, and its columns' own objects.
  int64_t footprint() const;
  std::shared_ptr<arrow::Schema> schema() const;

  /// Removes up to `count` rows from the front and returns them.
  Block TakeFront(int64_t count);
};

}  // namespace feedrail::internal
