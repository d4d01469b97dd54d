#pragma once

#include <parquet/arrow/reader.h>
#include <parquet/metadata.h>

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "feedrail/formats/parquet/chunk_pages.h"

namespace feedrail::internal::pq {

/// Feeds one chunk's pages to a decoder, ours or Arrow's, from any row on, and tells beforehand how
/// many bytes its rows will become. Its functions fail with a status or an exception on a damaged
/// page.
class LeafFeed {
 public:
  struct Options {
    /// The rows of the split. Measurements depend on them, and not on where reading starts.
    int64_t begin = 0;
    int64_t end = 0;
    /// Arrow may make a dictionary array, which has the stored dictionary's values in their order.
    bool needs_dictionary = false;
    /// Its indices do not become a string each.
    bool stays_indexed = false;
    /// Pages are measured to within `grain`, except plain ones of up to `small_page` bytes. They
    /// are not measured if `grain` is 0.
    int64_t grain = 0;
    int64_t small_page = 0;
  };

  LeafFeed(ChunkPages pages, const Options& options)
      : pages_(std::move(pages)), options_(options), row_(options.begin) {}

  /// Whether the column's rows can differ in size.
  static bool Varies(const parquet::ColumnDescriptor& column);

  /// No row before this one is needed any more. Decoding starts there if it has not yet.
  void Advance(int64_t row);

  /// Reads pages until they cover the rows up to `end`, or more than `bytes` of those. Returns the
  /// row that they reach, at most `end`.
  Result<int64_t> LookAhead(int64_t end, int64_t bytes);

  /// The decoded size of the rows up to `end`, which LookAhead has reached.
  int64_t BytesUpTo(int64_t end) const;

  /// For the decoder: the dictionary comes before the first page that needs it. Null at the end.
  Result<std::shared_ptr<parquet::Page>> NextPage();

  /// Lets go of all pages, and reads them again for a new decoder.
  void Park();

  /// With what the decoder keeps of the pages that it was given.
  int64_t HeldBytes() const;

  const ChunkPages& pages() const { return pages_; }

 private:
  struct Entry {
    ChunkPages::Page page;  ///< Without its data, once the decoder has that.
    int64_t first_row = 0;  ///< Of its data, which may be a slice.
    std::vector<Stretch> stretches;
  };

  /// Adds the next page that has a needed row. False at the end.
  Result<bool> Load();
  Status Measure(Entry& entry);
  int64_t BytesIn(const Entry& entry, int64_t end) const;

  ChunkPages pages_;
  Options options_;
  int64_t row_;
  std::deque<Entry> entries_;
  size_t given_ = 0;  ///< Of the entries.
  bool has_started_ = false;
  bool gave_dictionary_ = false;
  std::vector<uint32_t> lengths_;  ///< Of the dictionary's strings.
  int64_t given_page_bytes_ = 0;
  int64_t given_dictionary_bytes_ = 0;
};

/// Arrow's reader for a file whose pages come from `feeds`, by their leaf, whichever row group is
/// asked for. The map may change, and must outlive the reader.
Result<std::unique_ptr<parquet::arrow::FileReader>> OpenOnFeeds(
    std::shared_ptr<parquet::FileMetaData> metadata, std::map<int, LeafFeed>& feeds);

}  // namespace feedrail::internal::pq
