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
#include "feedrail/formats/source.h"
#include "feedrail/storage/storage.h"

namespace feedrail::internal::pq {

/// A row group, or part of one if the user asked for more splits than there are groups.
struct RowGroup {
  size_t file = 0;
  int index = 0;
  int64_t rows = 0;  ///< Of the whole group.
  int64_t block_rows = 1;
  int64_t begin = 0;
  int64_t end = 0;
  int64_t rows_before = 0;  ///< In the file's earlier groups.
  int64_t int96_values = 0;

  /// Blocks are cut from the group's start on, wherever the part begins.
  int64_t BlockEnd(int64_t row) const { return std::min(end, (row / block_rows + 1) * block_rows); }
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
  Footers(std::shared_ptr<const FileList> files, int64_t budget, const OpenContext& context)
      : files_(std::move(files)),
        budget_(budget),
        limits_(context.limits),
        ordering_(context.ordering) {}

  /// Fails with a DataError for a damaged one.
  Result<FooterPtr> Get(size_t file, const std::shared_ptr<IoMeter>& meter) const;

  /// Calls `visit` with the place in `files` and the footer of each, on several threads at once.
  Status ForEach(const std::vector<size_t>& files, const OpenContext& context,
                 const std::function<Status(size_t, const Result<FooterPtr>&)>& visit) const;

  int64_t budget() const { return budget_; }
  const Limits& limits() const { return limits_; }
  int64_t kept_bytes() const;

 private:
  std::shared_ptr<const FileList> files_;
  int64_t budget_;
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

/// Arrow's reader, with those properties.
Result<std::unique_ptr<parquet::arrow::FileReader>> OpenWithArrow(
    std::shared_ptr<arrow::io::RandomAccessFile> file,
    const std::shared_ptr<parquet::FileMetaData>& metadata, int64_t buffer_bytes);

}  // namespace feedrail::internal::pq
