#pragma once

#include <arrow/type_fwd.h>

#include <memory>
#include <string>

#include "feedrail/formats/source.h"
#include "feedrail/storage/storage.h"

namespace feedrail::internal {

/// What the readers of text have in common.
struct TextOptions {
  std::string encoding;                         ///< A name that iconv knows. Empty: UTF-8.
  std::shared_ptr<arrow::Schema> schema;        ///< Selects the columns. Null: inferred.
  std::shared_ptr<arrow::Schema> column_types;  ///< Replaces some inferred types. May be null.
  bool infer_from_all = false;
  /// Cut files in a single-byte `encoding` into splits, which gives another order.
  bool splittable = false;
};

/// Fails with Invalid for an encoding that this system cannot read.
Status CheckEncoding(const std::string& encoding);

/// A row for each line, in the column "text".
Result<SourcePtr> OpenLines(std::shared_ptr<const FileList> files, const std::string& encoding,
                            bool drop_empty_lines, const OpenContext& context,
                            bool splittable = false);

}  // namespace feedrail::internal
