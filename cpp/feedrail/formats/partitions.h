#pragma once

// Hive-style "key=value" folders, which stand for columns.

#include <arrow/type_fwd.h>

#include <memory>
#include <string>
#include <vector>

#include "feedrail/storage/storage.h"

namespace feedrail::internal {

struct Partitions {
  arrow::FieldVector fields;
  std::vector<arrow::ScalarVector> values;  ///< By field, then by file. Null where a file has none.
  std::vector<bool> is_above;  ///< By field: only folders that the given paths spell out have it.

  /// A file's value; a null pointer if no folder has that key.
  std::shared_ptr<arrow::Scalar> Find(const std::string& key, size_t file) const;
};

/// The folders below the listed one count. For a selection, so do all those in which the paths
/// differ, and the "key=value" folders directly above these.
///
/// A column is of integers, booleans or dates if all its values are plainly spelled so ("007" is
/// not) and no file's name says that they are text. One that is `declared`, which may be null, is
/// left as text for the caller to cast, unless it is of integers. Fails for a name that is not
/// UTF-8.
Result<Partitions> ReadPartitions(const FileList& files,
                                  const std::shared_ptr<arrow::Schema>& declared);

/// What the values of the partition columns add to the name of a file.
struct PartitionName {
  std::string folder;  ///< "year=2024/city=Oslo/".
  /// "-text2" says that the second folder above the file holds a string, where that could be taken
  /// for another type. Other programs make nothing of it, and it goes wherever the file goes.
  std::string marks;

  auto operator<=>(const PartitionName&) const = default;

  /// Adds a folder, escaped so that it is one visible name. It is to lie `height` above the file.
  Status Add(const std::string& key, const arrow::Scalar& value, size_t height);

  std::string Of(const std::string& stem, const std::string& extension) const {
    return folder + stem + marks + extension;
  }
};

}  // namespace feedrail::internal
