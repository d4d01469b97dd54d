#include "feedrail/formats/ipc/message.h"

#include <algorithm>
#include <cstring>

namespace feedrail::internal::ipc {
namespace {

constexpr int16_t kMetadataV4 = 3;

/// Reads FlatBuffers. What lies outside the bytes reads as zero, and is remembered.
class FlatBytes {
 public:
  explicit FlatBytes(std::string_view bytes) : bytes_(bytes) {}

  bool is_sound() const { return is_sound_; }

  int64_t Root() { return Follow(0); }

  template <typename T>
  T Scalar(int64_t table, int field) {
    const int64_t at = Find(table, field);
    return at == 0 ? T() : Load<T>(at);
  }

  /// The table or vector that a field points to; 0 if it is absent.
  int64_t Child(int64_t table, int field) {
    const int64_t at = Find(table, field);
    return at == 0 ? 0 : Follow(at);
  }

  template <typename T>
  std::vector<T> Structs(int64_t table, int field) {
    const int64_t at = Child(table, field);
    const int64_t count = at == 0 ? 0 : Load<uint32_t>(at);
    if (count == 0 || !Has({at + 4, count * int64_t{sizeof(T)}})) return {};
    std::vector<T> items(count);
    std::memcpy(items.data(), bytes_.data() + at + 4, count * sizeof(T));
    return items;
  }

 private:
  bool Has(Extent extent) { return is_sound_ = is_sound_ && extent.FitsIn(std::ssize(bytes_)); }

  template <typename T>
  T Load(int64_t at) {
    T value{};
    if (Has({at, sizeof(T)})) std::memcpy(&value, bytes_.data() + at, sizeof(T));
    return value;
  }

  int64_t Follow(int64_t at) { return at + Load<uint32_t>(at); }

  int64_t Find(int64_t table, int field) {
    if (table == 0) return 0;
    const int64_t slots = table - Load<int32_t>(table);
    if (6 + 2 * field > Load<uint16_t>(slots)) return 0;
    const int64_t offset = Load<uint16_t>(slots + 4 + 2 * field);
    return offset == 0 ? 0 : table + offset;
  }

  std::string_view bytes_;
  bool is_sound_ = true;
};

/// Puts a Message in front of the footer, whose schema it points to.
std::string SchemaMessageOf(std::string_view footer, int64_t schema, int16_t version) {
  struct {
    uint32_t root = 16;
    uint16_t slots[6] = {10, 16, 8, 10, 4, 0};  // Two sizes, then version, kind and header.
    int32_t back_to_slots = 12;
    uint32_t header = 0;
    int16_t version = 0;
    uint8_t kind = MessageHeader::kSchema;
    uint8_t padding[5] = {};
  } message;
  static_assert(sizeof message == 32);
  message.header = static_cast<uint32_t>(12 + schema);
  message.version = version;
  return std::string(reinterpret_cast<const char*>(&message), sizeof message).append(footer);
}

}  // namespace

// The numbers of the fields are their places in Arrow's Message.fbs, Schema.fbs and File.fbs.

Result<MessageHeader> ParseMessage(std::string_view metadata) {
  FlatBytes flat(metadata);
  const int64_t message = flat.Root();
  const auto version = flat.Scalar<int16_t>(message, 0);
  const auto kind = flat.Scalar<uint8_t>(message, 1);
  const int64_t content = flat.Child(message, 2);
  MessageHeader header{.body_bytes = flat.Scalar<int64_t>(message, 3)};
  bool is_sound = content != 0 && header.body_bytes >= 0;
  if (kind == MessageHeader::kSchema) {
    header.is_big_endian = flat.Scalar<int16_t>(content, 0) != 0;
  } else if (kind == MessageHeader::kDictionary) {
    header.kind = MessageHeader::kDictionary;
    header.dictionary_id = flat.Scalar<int64_t>(content, 0);
    header.is_delta = flat.Scalar<uint8_t>(content, 2) != 0;
  } else {
    header.kind = MessageHeader::kBatch;
    header.rows = flat.Scalar<int64_t>(content, 0);
    header.nodes = flat.Structs<MessageHeader::Node>(content, 1);
    header.buffers = flat.Structs<Extent>(content, 2);
    header.view_buffers = flat.Structs<int64_t>(content, 4);
    header.may_hide_compression = version == kMetadataV4 && flat.Child(message, 4) != 0;
    if (const int64_t compression = flat.Child(content, 3); compression != 0) {
      const auto codec = flat.Scalar<uint8_t>(compression, 0);
      header.compression = codec == 0 ? Compression::kLz4 : Compression::kZstd;
      is_sound = is_sound && codec <= 1 && flat.Scalar<uint8_t>(compression, 1) == 0;
    }
    const auto is_in_body = [&](Extent buffer) { return buffer.FitsIn(header.body_bytes); };
    is_sound = is_sound && kind == MessageHeader::kBatch && header.rows >= 0 &&
               std::ranges::all_of(header.buffers, is_in_body);
  }
  if (!is_sound || !flat.is_sound()) return DataError("its metadata is damaged.");
  if (version < kMetadataV4) return DataError("it is older than Arrow 0.8. Write it anew.");
  return header;
}

Result<Footer> ParseFooter(std::string_view bytes) {
  struct Block {
    int64_t offset;
    int64_t lengths[2];
  };
  FlatBytes flat(bytes);
  const int64_t root = flat.Root();
  const int64_t schema = flat.Child(root, 1);
  Footer footer{SchemaMessageOf(bytes, schema, flat.Scalar<int16_t>(root, 0))};
  for (const Block& each : flat.Structs<Block>(root, 2)) footer.dictionaries.push_back(each.offset);
  for (const Block& each : flat.Structs<Block>(root, 3)) footer.batches.push_back(each.offset);
  if (schema == 0 || !flat.is_sound()) return DataError("its footer is damaged.");
  return footer;
}

}  // namespace feedrail::internal::ipc
