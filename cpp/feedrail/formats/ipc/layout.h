#pragma once

#include <arrow/io/type_fwd.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "feedrail/formats/index/store.h"
#include "feedrail/formats/ipc/message.h"

namespace feedrail::internal::ipc {

using FilePtr = std::shared_ptr<arrow::io::RandomAccessFile>;

struct MessagePlace {
  Extent metadata;
  int64_t body_bytes = 0;

  Extent body() const { return {metadata.end(), body_bytes}; }
};

/// The messages of one file or stream. All lie within it.
struct Layout {
  struct Dictionary {
    MessagePlace place;
    int64_t id = 0;
    bool is_delta = false;
  };

  struct Batch {
    MessagePlace place;
    int64_t first_row = 0;
    int64_t rows = 0;          ///< At least one.
    int64_t dictionaries = 0;  ///< How many of the file's come before it.
    bool is_compressed = false;

    int64_t end_row() const { return first_row + rows; }
  };

  std::vector<Dictionary> dictionaries;
  std::vector<Batch> batches;

  int64_t rows() const { return batches.empty() ? 0 : batches.back().end_row(); }
  const Batch& BatchWith(int64_t row) const;
};

/// Reads the header of each message, unless the index has them, and sets `schema` to the metadata
/// of the message that holds that. DataErrors name no file.
Result<Layout> ReadLayout(const FileList& list, size_t file, const IndexStore& index,
                          const OpenContext& context, std::string& schema);

}  // namespace feedrail::internal::ipc
