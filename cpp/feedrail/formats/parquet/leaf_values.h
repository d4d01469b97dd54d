#pragma once

#include <parquet/metadata.h>

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "feedrail/formats/parquet/slots.h"

namespace feedrail::internal::pq {

/// Whether Arrow's values are the stored ones of a fixed width, or for small integers their low
/// bytes.
bool IsStoredAsIs(const parquet::ColumnDescriptor& column, const arrow::DataType& type);

/// Whether the footer states no encoding that only Arrow reads.
bool HasUsualEncodings(const parquet::ColumnChunkMetaData& chunk);

/// Decodes a leaf's values from its pages into buffers of their exact size. It is first told how
/// many each page owes. Its functions fail as FedColumn's do.
class LeafValues {
 public:
  /// Whether Arrow would read `column` as a `type` that this decodes.
  static bool Handles(const parquet::ColumnDescriptor& column, const arrow::DataType& type);

  LeafValues(const parquet::ColumnDescriptor& column, TypePtr type, const Kernels& kernels)
      : width_(StoredWidth(column)), type_(std::move(type)), kernels_(&kernels) {}

  Status SetDictionary(std::shared_ptr<parquet::DictionaryPage> page);
  Status AddPage(DataPagePtr page, const PageParts& parts);

  /// The page that was added last gives this many more values to the next Decode.
  void Owe(int64_t count) { pages_.back().owed += count; }

  /// The array's buffers after its bitmap. The values that are owed fill the slots that are not
  /// null. It keeps only the last page.
  Result<arrow::BufferVector> Decode(const Slots& slots);

 private:
  struct Page {
    DataPagePtr data;
    bool is_indexed = false;
    std::span<const uint8_t> plain;
    Runs runs;  ///< Indices, or booleans.
    int64_t owed = 0;
  };

  Result<arrow::BufferVector> DecodeFixed(const Slots& slots);
  Result<arrow::BufferVector> DecodeBooleans(const Slots& slots);
  Result<arrow::BufferVector> DecodeStrings(const Slots& slots);

  Status ReadFixed(Page& page, int64_t count, uint8_t* out) const;
  /// For the strings that a page owes. The first of these writes their `lengths` if it has indices,
  /// and the second if not. That returns the end of what it wrote, and may write a little beyond.
  Result<int64_t> BytesOfStrings(const Page& page, uint32_t* lengths) const;
  Result<uint8_t*> CopyStrings(Page& page, uint32_t* lengths, uint8_t* out) const;

  int width_;  ///< Of a stored value, if it is fixed.
  TypePtr type_;
  const Kernels* kernels_;
  std::vector<Page> pages_;
  std::shared_ptr<parquet::DictionaryPage> dictionary_page_;
  Dictionary dictionary_;
  std::vector<uint32_t> lengths_;  ///< Of the dictionary's strings.
  std::vector<uint32_t> starts_;   ///< Of those, within its page.
};

}  // namespace feedrail::internal::pq
