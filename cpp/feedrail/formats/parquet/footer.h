#pragma once

#include <parquet/arrow/reader.h>
#include <parquet/metadata.h>

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "feedrail/core/batches.h"
#include "feedrail/formats/parquet/annotations.h"
#include "feedrail/formats/parquet/calendar.h"
#include "feedrail/formats/parquet/paging.h"
#include "feedrail/formats/source.h"
#include "feedrail/storage/storage.h"

namespace feedrail::internal::pq {

/// A row group, or the rows [begin, end) of one.
struct RowGroup {
  size_t file = 0;
  int index = 0;
  int64_t rows = 0;  ///< Of the whole group.
  int64_t block_rows = 1;
  int64_t begin = 0;
  int64_t end = 0;
  int64_t rows_before = 0;  ///< In the file's earlier groups.
  int64_t int96_values = 0;
  int64_t origin = 0;        ///< The row from which blocks are counted, at or before `begin`.
  double decoded_bytes = 1;  ///< Of the whole group, as far as the footer tells.
  int64_t block_bytes = 0;   ///< What `block_rows` aims for.
  Paging paging;             ///< Only if pieces may be asked for.

  /// Has blocks aim for `bytes`, by the mean row. `columns` counts all the file's leaves.
  void AimAt(int64_t bytes, int columns, const OrderingPolicy& ordering);

  /// The rows around `row` that are one block, unless they are far larger than the mean.
  int64_t BlockStart(int64_t row) const {
    return std::max(begin, row - (row - origin) % block_rows);
  }
  int64_t BlockEnd(int64_t row) const {
    return std::min(end, row - (row - origin) % block_rows + block_rows);
  }
};

struct Int96Column {
  int field = 0;
  int leaf = 0;
  std::string path;  ///< See FieldVisit.
};

struct Footer {
  std::shared_ptr<parquet::FileMetaData> metadata;
  SchemaPtr stored;  ///< The fields as Arrow takes them to be.
  SchemaPtr schema;  ///< The same as their writer meant them, then a named `index`.
  std::vector<std::vector<int>> leaves;  ///< The Parquet columns of each of the stored fields.
  std::vector<RowGroup> groups;          ///< Those that have rows.
  double decoded_bytes = 0;              ///< Of all the rows.
  std::vector<Int96Column> int96;
  Calendar calendar;
  std::optional<RangeIndex> index;
  std::map<std::string, ClassNames> classes;  ///< By column.

  /// Null unless `index` gives the values of that column of the dataset.
  const RangeIndex* IndexFor(const arrow::Field& field) const;
};

using FooterPtr = std::shared_ptr<const Footer>;

/// The footers of a dataset's files. Parsed, they take about a KiB for each column of each row
/// group, so only the first to fit a budget are kept, and the others read again. Thread-safe.
class Footers {
 public:
  Footers(std::shared_ptr<const FileList> files, int64_t budget, bool with_paging,
          const OpenContext& context)
      : files_(std::move(files)),
        budget_(budget),
        with_paging_(with_paging),
        limits_(context.limits),
        ordering_(context.ordering) {}

  /// Fails with a DataError for a damaged one.
  Result<FooterPtr> Get(size_t file, const std::shared_ptr<IoMeter>& meter) const;

  /// Calls `visit` with the place in `files` and the footer of each, on several threads at once.
  Status ForEach(const std::vector<size_t>& files, const OpenContext& context,
                 const std::function<Status(size_t, const Result<FooterPtr>&)>& visit) const;

  int64_t budget() const { return budget_; }
  const Limits& limits() const { return limits_; }
  const OrderingPolicy& ordering() const { return *ordering_; }
  int64_t kept_bytes() const;

 private:
  std::shared_ptr<const FileList> files_;
  int64_t budget_;
  bool with_paging_;
  Limits limits_;
  const OrderingPolicy* ordering_;
  mutable std::mutex mutex_;
  mutable std::unordered_map<size_t, FooterPtr> kept_;
  mutable int64_t kept_bytes_ = 0;
  /// The last that did not fit, since its file's other row groups are likely to be next.
  mutable FooterPtr latest_;
  mutable std::unordered_map<size_t, std::weak_ptr<const Footer>> in_use_;  ///< Of the others.
};

/// To stream each column through a buffer, verify checksums and heed an AllocationCap.
parquet::ReaderProperties StreamingProperties(int64_t buffer_bytes);

parquet::ArrowReaderProperties DecodingProperties();

/// Arrow's reader, with those properties.
Result<std::unique_ptr<parquet::arrow::FileReader>> OpenWithArrow(
    std::shared_ptr<arrow::io::RandomAccessFile> file,
    const std::shared_ptr<parquet::FileMetaData>& metadata, int64_t buffer_bytes);

}  // namespace feedrail::internal::pq
