#pragma once

// What the footers of a dataset's files say together.

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "feedrail/formats/parquet/footer.h"
#include "feedrail/formats/parquet/page_tables.h"
#include "feedrail/formats/parquet/parquet.h"
#include "feedrail/formats/partitions.h"

namespace feedrail::internal::pq {

/// One of the schemas that the files have, and the first file that has it.
struct StoredSchema {
  SchemaPtr schema;
  size_t file = 0;
  int stored_fields = 0;
  std::map<std::string, ClassNames> classes;  ///< By column.
};

struct Layout {
  FileListPtr files;
  std::unique_ptr<Footers> footers;
  std::unique_ptr<PageTables> page_tables;  ///< Null unless row groups are entered at pages.
  /// Only some footers were read. Each file is then a split, and `rows` an estimate.
  bool is_sampled = false;
  /// The splits otherwise. A file whose footer is damaged gets one without rows.
  std::vector<RowGroup> groups;
  std::vector<StoredSchema> schemas;  ///< In the files' order.
  std::set<std::string> far_times;    ///< See FindFarTimes.
  Partitions partitions;
  int64_t rows = 0;
  int64_t row_bytes = 0;    ///< Decoded, on average.
  double rows_in_byte = 0;  ///< Of the sampled files, as they are stored.

  int64_t CountSplits() const { return is_sampled ? std::ssize(files->files) : std::ssize(groups); }
  size_t FileOf(int64_t split) const { return is_sampled ? split : groups[split].file; }
};

/// Reads the footers, several at a time.
Result<std::shared_ptr<const Layout>> ReadLayout(FileListPtr files, const ParquetOptions& options,
                                                 const OpenContext& context);

/// The row groups of a split, given the footer of its file.
Result<std::vector<RowGroup>> GroupsOf(const Layout& layout, int64_t split, const Footer& footer);

}  // namespace feedrail::internal::pq
