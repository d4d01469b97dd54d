#pragma once

// Where the parts of an IPC file lie. Arrow parses the same FlatBuffers, but shows none of this,
// and reads a record batch only whole. Errors name no file.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "feedrail/formats/decompress.h"

namespace feedrail::internal::ipc {

struct Extent {
  int64_t offset = 0;
  int64_t length = 0;

  int64_t end() const { return offset + length; }
  bool FitsIn(int64_t size) const {
    return offset >= 0 && length >= 0 && offset <= size && length <= size - offset;
  }
};

struct MessageHeader {
  enum Kind : uint8_t { kSchema = 1, kDictionary = 2, kBatch = 3 };

  struct Node {
    int64_t length = 0;
    int64_t nulls = 0;
  };

  Kind kind = kSchema;
  int64_t body_bytes = 0;
  bool is_big_endian = false;  ///< Of a schema.
  int64_t dictionary_id = 0;
  bool is_delta = false;

  // Of a record batch.
  int64_t rows = 0;
  Compression compression = Compression::kNone;
  bool may_hide_compression = false;  ///< Before version 5, that was in the custom metadata.
  std::vector<Node> nodes;            ///< One for each array, parents first.
  std::vector<Extent> buffers;        ///< Within the body.
  std::vector<int64_t> view_buffers;  ///< How many of data each array of views has.
};

Result<MessageHeader> ParseMessage(std::string_view metadata);

struct Footer {
  std::string schema;  ///< The metadata of a message that holds it.
  /// The offsets of the messages.
  std::vector<int64_t> dictionaries;
  std::vector<int64_t> batches;
};

Result<Footer> ParseFooter(std::string_view bytes);

}  // namespace feedrail::internal::ipc
