#pragma once

#include <arrow/io/interfaces.h>
#include <parquet/metadata.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "feedrail/formats/parquet/chunk_stream.h"
#include "feedrail/formats/parquet/page_parts.h"
#include "feedrail/formats/parquet/recent.h"

namespace feedrail::internal::pq {

/// The data pages that the footer says a chunk has. Nothing if it does not say.
struct PageCounts {
  int64_t all = 0;
  int64_t indexed = 0;  ///< These come first.
};
std::optional<PageCounts> StatedPages(const parquet::ColumnChunkMetaData& chunk);

/// One column of one row group.
struct Chunk {
  std::shared_ptr<arrow::io::RandomAccessFile> file;
  const parquet::ColumnDescriptor* column = nullptr;
  arrow::io::ReadRange range{};  ///< Within the file.
  int64_t rows = 0;
  int64_t values = 0;
  std::optional<PageCounts> pages;
  bool has_indices = false;
  arrow::Compression::type codec = arrow::Compression::UNCOMPRESSED;
  bool is_always_compressed = false;  ///< Whatever the header of a page says.

  int64_t end() const { return range.offset + range.length; }
};

/// `footer` must outlive the result.
Result<Chunk> LocateChunk(std::shared_ptr<arrow::io::RandomAccessFile> file,
                          const parquet::FileMetaData& footer,
                          const parquet::RowGroupMetaData& group, int leaf);

struct PageStart {
  int64_t offset = 0;
  int64_t row = 0;         ///< The rows that earlier pages begin.
  bool continues = false;  ///< See PageRows.

  bool operator==(const PageStart&) const = default;
};

/// The start of each data page of a chunk, then the end of the last. Where a page is damaged, the
/// table ends at its start.
using PageTable = std::vector<PageStart>;

/// A page that has been checked and decompressed.
struct ReadyPage {
  std::shared_ptr<parquet::Page> page;
  int64_t end_offset = 0;
  PageRows rows;
  bool is_shared = false;  ///< It is in a PageCache, and must not be changed.
};

/// For the pages that several pieces of a row group need, by their file and offset.
using PageCache = Recent<const ReadyPage>;

/// A data page is worth keeping there if it has the rows of this many pieces.
constexpr int64_t kFewestSharingPieces = 3;

/// The memory that a page keeps alive.
int64_t BytesOfPage(const parquet::Page* page);

/// Reads a chunk's pages in order. parquet::PageReader parses and verifies them, and decompresses
/// all but Snappy's. Its functions fail with a status or an exception on a damaged page.
class ChunkPages {
 public:
  struct Position {
    int64_t offset = 0;
    int64_t row = 0;
    int64_t values = 0;  ///< Of the earlier pages, as far as they were read.
  };

  struct Page {
    DataPagePtr data;  ///< Null at the end.
    Position start;
    int64_t end_row = 0;
    bool continues = false;  ///< See PageRows.
    bool is_shared = false;  ///< See ReadyPage.
  };

  explicit ChunkPages(Chunk chunk);

  /// Leaves out the pages that hold nothing of rows [first, end). Call it before reading.
  void Narrow(std::shared_ptr<const PageTable> table, int64_t first, int64_t end);

  /// Shares its dictionary and long pages with other pieces. `cache` must outlive this.
  void Share(PageCache* cache, size_t file, int64_t piece_rows);

  /// Adds the bytes that reading will ask of the file.
  void AddRanges(std::vector<arrow::io::ReadRange>& ranges) const;

  Result<Page> Next();

  /// Goes back to the start of a page that Next gave, or stays, and lets go of all bytes.
  void Return(const Position& position);

  /// Null if the chunk has none. It is kept until DropDictionary or Return.
  Result<std::shared_ptr<parquet::DictionaryPage>> Dictionary();
  void DropDictionary() { dictionary_ = nullptr; }

  const Chunk& chunk() const { return chunk_; }
  const Position& position() const { return position_; }
  int64_t DictionaryBytes() const { return BytesOfPage(dictionary_.get()); }
  /// The dictionary among them, but no page that Next gave.
  int64_t HeldBytes() const;

 private:
  /// The page at the stream's position. Null at its end.
  Result<std::shared_ptr<const ReadyPage>> Load(const std::shared_ptr<ChunkStream>& stream) const;
  std::shared_ptr<const ReadyPage> Shared(int64_t offset) const;
  Status CheckAgainstTable(const Page& page) const;

  Chunk chunk_;
  std::shared_ptr<const PageTable> table_;
  PageCache* cache_ = nullptr;
  size_t file_ = 0;
  int64_t piece_rows_ = 0;
  Position position_;
  int64_t end_offset_;
  bool starts_indexed_ = false;
  std::shared_ptr<ChunkStream> stream_;
  std::shared_ptr<parquet::DictionaryPage> dictionary_;
};

}  // namespace feedrail::internal::pq
