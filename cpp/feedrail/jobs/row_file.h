#pragma once

// A local file of rows, of which any can be read alone.
//
// Rows are written in chunks of a few MiB. A chunk is a run of pages of a few KiB, each an Arrow
// IPC record batch, and then a table of them. A layout, which chunks share, is an IPC stream with
// their schema and dictionaries. The footer lists the chunks, and only that list is kept in memory.
// Every part has a checksum, which is verified whenever the part is read. Nothing is mapped, so the
// file does not count as resident memory, and one that is cut short is merely damaged.

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "feedrail/formats/row_access.h"
#include "feedrail/storage/descriptor.h"

namespace feedrail::internal {
namespace row_file {

/// These two are stored as they lie in memory.
struct Extent {
  int64_t offset = 0;
  int64_t size = 0;
  uint64_t checksum = 0;  ///< Of the bytes, their place and the file's identity.
};

struct Chunk {
  int64_t rows = 0;
  int64_t page_rows = 0;
  int64_t bytes = 0;  ///< Decoded.
  int64_t table = 0;  ///< The offset of an Extent for each page.
  Extent layout;
};

}  // namespace row_file

/// Failures to write are IOErrors that name no file.
class RowFileWriter {
 public:
  /// `file` is empty, and must outlive the writer. `identity` stands for the rows.
  RowFileWriter(const Descriptor& file, uint64_t identity) : file_(file), identity_(identity) {}

  /// Blocks may have different schemas, as long as they have a common one.
  Status Append(const BatchPtr& rows);

  /// `schema` is for a file with no rows.
  Status Finish(const SchemaPtr& schema, const std::vector<std::string>& warnings);

  int64_t size() const { return size_; }

 private:
  Status Flush();
  Status WriteChunk(const BatchPtr& rows);
  Result<row_file::Extent> WriteLayout(const BatchPtr& rows);
  Result<row_file::Extent> Write(std::string_view bytes);

  const Descriptor& file_;
  uint64_t identity_;
  int64_t size_ = 0;
  SchemaPtr schema_;
  std::vector<BatchPtr> waiting_;
  int64_t waiting_bytes_ = 0;
  std::vector<row_file::Chunk> chunks_;
  std::map<uint64_t, row_file::Extent> layouts_;  ///< By a hash of their bytes.
};

/// Damage, and a file of another identity, are DataErrors that name no file. Thread-safe.
class RowFile {
 public:
  static Result<std::shared_ptr<const RowFile>> Open(std::unique_ptr<Descriptor> file,
                                                     uint64_t identity);

  RowFile(std::unique_ptr<Descriptor> file, uint64_t identity)
      : file_(std::move(file)), identity_(identity) {}

  const SchemaPtr& schema() const { return schema_; }
  const std::vector<std::string>& warnings() const { return warnings_; }
  int64_t num_rows() const { return ends_.empty() ? 0 : ends_.back(); }
  bool IsSameFile(const Descriptor& other) const;

  /// As in RowStore. The rows are cast to `schema`, which has the wanted columns.
  Result<BatchPtr> Take(RowList rows, const SchemaPtr& schema, const ReadContext& context) const;
  int64_t Bytes(int64_t first, int64_t count) const;

 private:
  struct Layout;
  class Taking;

  Status ReadFooter();
  Status Fill(int64_t offset, int64_t size, void* out) const;
  Result<BufferPtr> ReadUnchecked(int64_t offset, int64_t size) const;
  Result<BufferPtr> ReadChecked(const row_file::Extent& extent) const;
  Result<std::shared_ptr<const Layout>> LayoutAt(const row_file::Extent& extent) const;

  std::unique_ptr<Descriptor> file_;
  uint64_t identity_;
  int64_t size_ = 0;
  SchemaPtr schema_;
  std::vector<std::string> warnings_;
  std::vector<row_file::Chunk> chunks_;
  std::vector<int64_t> ends_;  ///< The row at which each chunk ends.

  mutable std::mutex mutex_;
  mutable std::map<int64_t, std::shared_ptr<const Layout>> layouts_;  ///< By their offsets.
  mutable int64_t layout_bytes_ = 0;
};

}  // namespace feedrail::internal
