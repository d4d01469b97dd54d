#pragma once

// Reading some rows of some columns of a record batch, and nothing else of it. DataErrors name no
// file.

#include <cstdint>
#include <vector>

#include "feedrail/formats/ipc/body.h"

namespace feedrail::internal::ipc {

/// False for unions, list views and run-end encoding, whose rows may lie anywhere.
bool CanBeSliced(const arrow::Schema& schema);

/// Which of a record batch's buffers hold an array.
struct StoredArray {
  TypePtr type;
  MessageHeader::Node node;
  size_t first_buffer = 0;
  size_t own_end = 0;  ///< Its children's come next,
  size_t end = 0;      ///< up to here.
  std::vector<StoredArray> children;
};

/// One for each column of a schema that CanBeSliced.
Result<std::vector<StoredArray>> LayOutColumns(const arrow::Schema& schema,
                                               const MessageHeader& header);

/// Adds the ranges of an uncompressed body that Slice reads whatever the values are.
void ForeseeSlice(const StoredArray& array, Extent rows, const MessageHeader& header,
                  std::vector<Extent>& ranges);

/// The result has buffers of its own, lacks its dictionaries, and is yet to be validated.
Result<ArrayDataPtr> Slice(const StoredArray& array, Extent rows, BatchBody& body);

}  // namespace feedrail::internal::ipc
