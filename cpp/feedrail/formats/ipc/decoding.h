#pragma once

// What Arrow's own reader decodes: schemas, dictionaries and whole record batches. Its failures
// become DataErrors, which name no file.

#include <arrow/ipc/type_fwd.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "feedrail/core/batches.h"
#include "feedrail/formats/ipc/layout.h"

namespace arrow::ipc {
class DictionaryMemo;
}

namespace feedrail::internal::ipc {

struct StoredSchema {
  /// From a message's metadata.
  static Result<StoredSchema> Decode(std::string metadata, const Limits& limits);

  BufferPtr message;
  SchemaPtr stored;
  SchemaPtr meant;  ///< With Arrow's tensors for those of Hugging Face and Ray.
  bool can_be_sliced = false;
};

using DictionariesPtr = std::shared_ptr<const arrow::ipc::DictionaryMemo>;

/// Those that hold after the first `count` of the file's, validated.
Result<DictionariesPtr> DecodeDictionaries(arrow::io::RandomAccessFile& file,
                                           const StoredSchema& schema, const Layout& layout,
                                           int64_t count, const Limits& limits);

/// An array for each column of the schema: validated for the `chosen`, which are in rising order
/// and at least one, and otherwise null. They may share `body`. It heeds an AllocationCap.
Result<arrow::ArrayVector> DecodeBatch(BufferPtr metadata, BufferPtr body,
                                       const StoredSchema& schema, const std::vector<int>& chosen,
                                       const arrow::ipc::DictionaryMemo& dictionaries);

/// The same from what Slice has given for the chosen columns.
Result<arrow::ArrayVector> FinishSlices(const arrow::ArrayDataVector& columns,
                                        const StoredSchema& schema,
                                        const arrow::ipc::DictionaryMemo& dictionaries);

/// For a failure of Arrow's on bytes in memory.
Status AsDamage(const Status& status);

}  // namespace feedrail::internal::ipc
