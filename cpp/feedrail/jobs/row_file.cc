#include "feedrail/jobs/row_file.h"

#include <arrow/buffer.h>
#include <arrow/io/memory.h>
#include <arrow/ipc/dictionary.h>
#include <arrow/ipc/reader.h>
#include <arrow/ipc/writer.h>
#include <arrow/record_batch.h>
#include <arrow/util/string.h>
#include <sys/stat.h>

#include <algorithm>
#include <utility>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/cast.h"
#include "feedrail/core/crc32c.h"
#include "feedrail/core/gather.h"
#include "feedrail/core/nesting.h"
#include "feedrail/core/packing.h"
#include "feedrail/core/random.h"
#include "feedrail/operators/projection.h"
#include "feedrail/storage/failure.h"

namespace feedrail::internal {
namespace row_file {
namespace {

constexpr int64_t kChunkBytes = int64_t{2} << 20;
/// Reading a page of this size costs about what decoding its header does, which grows with the
/// columns.
constexpr int64_t kPageBytes = int64_t{6} << 10;
constexpr int64_t kPageBytesPerColumn = 256;
/// What the objects of a decoded column take beside its values.
constexpr int64_t kColumnOverhead = 256;
constexpr int64_t kMostLayoutBytes = int64_t{16} << 20;

struct Trailer {
  Extent chunks;
  Extent schema;    ///< A layout.
  Extent warnings;  ///< A line each.
  uint64_t magic = HashText("feedrail rows 1");
};

template <typename T>
std::string_view AsBytes(std::span<const T> items) {
  return {reinterpret_cast<const char*>(items.data()), items.size_bytes()};
}

uint64_t ChecksumAt(uint64_t identity, int64_t offset, std::string_view bytes) {
  return Hash(identity, offset, bytes.size(),
              Crc32c(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()));
}

Status Damaged() { return DataError("the file is damaged."); }

/// Arrow writes a slice of such a column with all the values that it was cut from.
bool HasViews(const arrow::Schema& schema) {
  return std::ranges::any_of(schema.fields(), [](const FieldPtr& field) {
    return AnyType(field->type(), [](const arrow::DataType& type) {
      return arrow::is_binary_view_like(type.id()) || arrow::is_list_view(type.id());
    });
  });
}

}  // namespace
}  // namespace row_file

Status RowFileWriter::Append(const BatchPtr& rows) {
  if (rows->num_rows() == 0) return {};
  ARROW_ASSIGN_OR_RAISE(schema_, CommonSchema(schema_ ? schema_ : rows->schema(), rows->schema()));
  const int64_t bytes = BytesOf(*rows) + row_file::kColumnOverhead * (rows->num_columns() + 1);
  const bool is_large = 8 * bytes >= row_file::kChunkBytes;
  if (is_large) {
    ARROW_RETURN_NOT_OK(Flush());
    return WriteChunk(rows);
  }
  // A few rows may be a slice, which would keep all of its block.
  ARROW_ASSIGN_OR_RAISE(waiting_.emplace_back(), Copy(rows));
  waiting_bytes_ += bytes;
  return 2 * waiting_bytes_ >= row_file::kChunkBytes ? Flush() : Status();
}

Status RowFileWriter::Flush() {
  if (waiting_.empty()) return {};
  waiting_bytes_ = 0;
  ARROW_ASSIGN_OR_RAISE(const BatchPtr rows, Concatenate(std::exchange(waiting_, {})));
  return WriteChunk(rows);
}

Status RowFileWriter::WriteChunk(const BatchPtr& rows) {
  using namespace row_file;
  Chunk chunk{.rows = rows->num_rows(), .bytes = std::max(BytesOf(*rows), rows->num_rows())};
  if (chunk.bytes > kChunkBytes && chunk.rows > 1) {
    ARROW_RETURN_NOT_OK(WriteChunk(rows->Slice(0, chunk.rows / 2)));
    return WriteChunk(rows->Slice(chunk.rows / 2));
  }
  ARROW_ASSIGN_OR_RAISE(chunk.layout, WriteLayout(rows));
  const int64_t page_bytes = kPageBytes + kPageBytesPerColumn * rows->num_columns();
  chunk.page_rows = std::clamp<int64_t>(page_bytes * chunk.rows / chunk.bytes, 1, chunk.rows);

  auto options = arrow::ipc::IpcWriteOptions::Defaults();
  options.allow_64bit = true;
  options.use_threads = false;
  ARROW_ASSIGN_OR_RAISE(const auto out, arrow::io::BufferOutputStream::Create(
                                            chunk.bytes + kChunkBytes / 4, BufferPool()));
  const bool has_views = HasViews(*rows->schema());
  std::vector<Extent> pages;
  for (int64_t row = 0, at = 0; row < chunk.rows; row += chunk.page_rows) {
    BatchPtr page = rows->Slice(row, chunk.page_rows);
    if (has_views) ARROW_RETURN_NOT_OK(Copy(page).Value(&page));
    ARROW_RETURN_NOT_OK(arrow::ipc::SerializeRecordBatch(*page, options, out.get()));
    ARROW_ASSIGN_OR_RAISE(const int64_t end, out->Tell());
    pages.push_back({size_ + at, end - at});
    at = end;
  }
  ARROW_ASSIGN_OR_RAISE(const BufferPtr bytes, out->Finish());
  for (Extent& page : pages) {
    page.checksum = ChecksumAt(identity_, page.offset,
                               std::string_view(*bytes).substr(page.offset - size_, page.size));
  }
  if (!file_.WriteAt(size_, bytes->size(), bytes->data())) return FromErrno();
  chunk.table = size_ += bytes->size();
  chunks_.push_back(chunk);
  return Write(AsBytes<Extent>(pages)).status();
}

Result<row_file::Extent> RowFileWriter::WriteLayout(const BatchPtr& rows) {
  ARROW_ASSIGN_OR_RAISE(const BatchPtr none, Copy(rows->Slice(0, 0)));
  ARROW_ASSIGN_OR_RAISE(const BufferPtr packed, Pack(*none));
  row_file::Extent& extent = layouts_[std::hash<std::string_view>()(std::string_view(*packed))];
  if (extent.size == 0) ARROW_RETURN_NOT_OK(Write(std::string_view(*packed)).Value(&extent));
  return extent;
}

Result<row_file::Extent> RowFileWriter::Write(std::string_view bytes) {
  const row_file::Extent extent{size_, std::ssize(bytes),
                                row_file::ChecksumAt(identity_, size_, bytes)};
  if (!file_.WriteAt(extent.offset, extent.size, bytes.data())) return FromErrno();
  size_ += extent.size;
  return extent;
}

Status RowFileWriter::Finish(const SchemaPtr& schema, const std::vector<std::string>& warnings) {
  using namespace row_file;
  ARROW_RETURN_NOT_OK(Flush());
  Trailer trailer;
  ARROW_ASSIGN_OR_RAISE(const BatchPtr none, EmptyBatch(schema_ ? schema_ : schema));
  ARROW_ASSIGN_OR_RAISE(trailer.schema, WriteLayout(none));
  ARROW_ASSIGN_OR_RAISE(trailer.chunks, Write(AsBytes<Chunk>(chunks_)));
  ARROW_ASSIGN_OR_RAISE(trailer.warnings, Write(arrow::internal::JoinStrings(warnings, "\n")));
  return Write(AsBytes<Trailer>({&trailer, 1})).status();
}

struct RowFile::Layout {
  SchemaPtr schema;
  arrow::ipc::DictionaryMemo dictionaries;
};

/// One call of Take. It reads the pages in the file's order, and holds a few MiB of them at a time.
class RowFile::Taking {
 public:
  Taking(const RowFile& file, RowList rows, SchemaPtr schema, const ReadContext& context)
      : file_(file), schema_(std::move(schema)), context_(context), places_(rows.size()) {
    wanted_.reserve(rows.size());
    for (const int64_t row : rows) wanted_.emplace_back(row, wanted_.size());
    if (!std::ranges::is_sorted(rows)) std::ranges::sort(wanted_);
    options_.use_threads = false;
  }

  Result<BatchPtr> Run() {
    while (next_ < wanted_.size()) {
      ARROW_RETURN_NOT_OK(context_.cancellation->Check());
      const size_t chunk = PartWithRow(file_.ends_, wanted_[next_].first);
      const row_file::Extent& layout = file_.chunks_[chunk].layout;
      if (!layout_ || layout.offset != layout_offset_ || held_bytes_ >= 2 * row_file::kChunkBytes) {
        ARROW_RETURN_NOT_OK(CopyOut());
        ARROW_ASSIGN_OR_RAISE(layout_, file_.LayoutAt(layout));
        layout_offset_ = layout.offset;
      }
      ARROW_RETURN_NOT_OK(ReadPages(chunk));
    }
    if (parts_.empty()) return GatherPages(places_);
    ARROW_RETURN_NOT_OK(CopyOut());
    ARROW_RETURN_NOT_OK(Unify(parts_));
    return Gather(parts_, places_);
  }

 private:
  /// Reads the page with the next row, and the wanted ones that follow it directly.
  Status ReadPages(size_t number) {
    using namespace row_file;
    const Chunk& chunk = file_.chunks_[number];
    const int64_t start = file_.ends_[number] - chunk.rows;
    const int64_t first = (wanted_[next_].first - start) / chunk.page_rows;
    int64_t last = first;
    for (; next_ < wanted_.size() && wanted_[next_].first < file_.ends_[number]; ++next_) {
      const int64_t row = wanted_[next_].first - start;
      if (row >= (last + 2) * chunk.page_rows) break;
      if (row >= (last + 1) * chunk.page_rows) ++last;
      places_[wanted_[next_].second] = {static_cast<uint32_t>(pages_.size() + last - first),
                                        static_cast<uint32_t>(row - last * chunk.page_rows)};
    }

    const Nanos began = Now();
    std::vector<Extent> table(last + 1 - first);
    constexpr int64_t kEntryBytes = sizeof(Extent);
    ARROW_RETURN_NOT_OK(file_.Fill(chunk.table + first * kEntryBytes,
                                   std::ssize(table) * kEntryBytes, table.data()));
    // The table has no checksum of its own: a wrong entry fails that of its page.
    const int64_t begin = table[0].offset;
    int64_t end = begin;
    for (const Extent& page : table) {
      if (page.offset != end || end < 0 || page.size <= 0 || page.size > chunk.table - end) {
        return Damaged();
      }
      end += page.size;
    }
    if (number > 0 && begin < file_.chunks_[number - 1].table) return Damaged();
    ARROW_ASSIGN_OR_RAISE(const BufferPtr bytes, file_.ReadUnchecked(begin, end - begin));
    context_.io->waited += Now() - began;
    context_.io->requests += 2;
    context_.io->bytes += bytes->size();

    arrow::io::BufferReader reader(bytes);
    for (int64_t row = first * chunk.page_rows; const Extent& page : table) {
      const auto own = std::string_view(*bytes).substr(page.offset - begin, page.size);
      if (page.checksum != ChecksumAt(file_.identity_, page.offset, own)) return Damaged();
      auto rows =
          arrow::ipc::ReadRecordBatch(layout_->schema, &layout_->dictionaries, options_, &reader);
      if (!rows.ok() || (*rows)->num_rows() != std::min(chunk.page_rows, chunk.rows - row)) {
        return Damaged();
      }
      row += chunk.page_rows;
      held_bytes_ += page.size + kColumnOverhead * (*rows)->num_columns();
      pages_.push_back(*std::move(rows));
    }
    return {};
  }

  Result<BatchPtr> GatherPages(std::span<const RowRef> places) {
    if (schema_->num_fields() < layout_->schema->num_fields()) {
      const std::vector<std::string> names = schema_->field_names();
      for (BatchPtr& page : pages_) ARROW_RETURN_NOT_OK(Project(*page, names).Value(&page));
    }
    ARROW_ASSIGN_OR_RAISE(const BatchPtr rows, Gather(pages_, places));
    return Conform(rows, schema_);
  }

  /// Copies the wanted rows of the pages that are held into a new part, and drops the pages.
  Status CopyOut() {
    if (pages_.empty()) return {};
    std::vector<RowRef> places;
    for (; copied_ < next_; ++copied_) {
      const RowRef in_part{static_cast<uint32_t>(parts_.size()),
                           static_cast<uint32_t>(places.size())};
      places.push_back(std::exchange(places_[wanted_[copied_].second], in_part));
    }
    ARROW_ASSIGN_OR_RAISE(parts_.emplace_back(), GatherPages(places));
    pages_.clear();
    held_bytes_ = 0;
    return {};
  }

  const RowFile& file_;
  SchemaPtr schema_;
  const ReadContext& context_;
  arrow::ipc::IpcReadOptions options_ = arrow::ipc::IpcReadOptions::Defaults();
  std::vector<std::pair<int64_t, size_t>> wanted_;  ///< Each row with its place in the result.
  size_t next_ = 0;                                 ///< The first whose page has not been read.
  size_t copied_ = 0;                               ///< Those before it are in `parts_`.
  std::vector<RowRef> places_;                      ///< In `parts_`, or else in `pages_`.
  std::shared_ptr<const Layout> layout_;
  int64_t layout_offset_ = 0;
  std::vector<BatchPtr> pages_;
  int64_t held_bytes_ = 0;
  std::vector<BatchPtr> parts_;
};

Result<std::shared_ptr<const RowFile>> RowFile::Open(std::unique_ptr<Descriptor> file,
                                                     uint64_t identity) {
  auto opened = std::make_shared<RowFile>(std::move(file), identity);
  ARROW_RETURN_NOT_OK(opened->ReadFooter());
  return opened;
}

Status RowFile::ReadFooter() {
  using namespace row_file;
  struct stat found{};
  if (fstat(file_->get(), &found) != 0) return FromErrno();
  size_ = found.st_size;
  Trailer trailer;
  constexpr int64_t kTrailerBytes = sizeof trailer;
  ARROW_RETURN_NOT_OK(Fill(size_ - kTrailerBytes, kTrailerBytes, &trailer));
  // A wrong size could be that of the whole file, so those that nothing else bounds must add up.
  const int64_t end = size_ - kTrailerBytes;
  const auto ends_at = [](const Extent& extent, int64_t offset) {
    return extent.offset >= 0 && extent.offset <= offset && extent.size == offset - extent.offset;
  };
  if (trailer.magic != Trailer().magic || !ends_at(trailer.warnings, end) ||
      !ends_at(trailer.chunks, trailer.warnings.offset) ||
      trailer.chunks.size % sizeof(Chunk) != 0) {
    return Damaged();
  }
  ARROW_ASSIGN_OR_RAISE(const BufferPtr chunks, ReadChecked(trailer.chunks));
  const auto listed = chunks->span_as<Chunk>();
  chunks_.assign(listed.begin(), listed.end());
  for (const Chunk& chunk : chunks_) {
    if (chunk.page_rows < 1 || chunk.page_rows > chunk.rows || chunk.rows > kChunkBytes ||
        chunk.bytes < 0 || chunk.bytes / 64 > size_ + kChunkBytes || chunk.table < 0 ||
        chunk.table > size_) {
      return Damaged();
    }
    ends_.push_back(num_rows() + chunk.rows);
  }
  ARROW_ASSIGN_OR_RAISE(const auto layout, LayoutAt(trailer.schema));
  schema_ = layout->schema;
  ARROW_ASSIGN_OR_RAISE(const BufferPtr warnings, ReadChecked(trailer.warnings));
  for (const auto line : arrow::internal::SplitString(std::string_view(*warnings), '\n')) {
    if (!line.empty()) warnings_.emplace_back(line);
  }
  return {};
}

bool RowFile::IsSameFile(const Descriptor& other) const {
  struct stat own{};
  struct stat theirs{};
  return fstat(file_->get(), &own) == 0 && fstat(other.get(), &theirs) == 0 &&
         own.st_dev == theirs.st_dev && own.st_ino == theirs.st_ino;
}

Status RowFile::Fill(int64_t offset, int64_t size, void* out) const {
  if (offset < 0) return row_file::Damaged();
  const int64_t read = file_->ReadAt(offset, size, out);
  // Whatever keeps it from being read, such as a stale NFS handle, making it again may cure.
  if (read < 0) return DataError(FromErrno().message());
  return read == size ? Status() : row_file::Damaged();
}

Result<BufferPtr> RowFile::ReadUnchecked(int64_t offset, int64_t size) const {
  if (offset < 0 || size < 0 || size > size_ - offset) return row_file::Damaged();
  ARROW_ASSIGN_OR_RAISE(BufferPtr bytes, NewBuffer(size));
  ARROW_RETURN_NOT_OK(Fill(offset, size, bytes->mutable_data()));
  return bytes;
}

Result<BufferPtr> RowFile::ReadChecked(const row_file::Extent& extent) const {
  ARROW_ASSIGN_OR_RAISE(BufferPtr bytes, ReadUnchecked(extent.offset, extent.size));
  if (extent.checksum != row_file::ChecksumAt(identity_, extent.offset, std::string_view(*bytes))) {
    return row_file::Damaged();
  }
  return bytes;
}

Result<std::shared_ptr<const RowFile::Layout>> RowFile::LayoutAt(
    const row_file::Extent& extent) const {
  std::unique_lock lock(mutex_);
  if (const auto found = layouts_.find(extent.offset); found != layouts_.end())
    return found->second;
  lock.unlock();
  ARROW_ASSIGN_OR_RAISE(const BufferPtr packed, ReadChecked(extent));
  const Result<BatchPtr> none = Unpack(packed);
  auto layout = std::make_shared<Layout>();
  if (!none.ok() ||
      !arrow::ipc::internal::CollectDictionaries(**none, &layout->dictionaries).ok()) {
    return row_file::Damaged();
  }
  layout->schema = (*none)->schema();
  lock.lock();
  if (layouts_.size() < 2 || layout_bytes_ + extent.size <= row_file::kMostLayoutBytes) {
    if (layouts_.emplace(extent.offset, layout).second) layout_bytes_ += 8 * extent.size;
  }
  return layout;
}

Result<BatchPtr> RowFile::Take(RowList rows, const SchemaPtr& schema,
                               const ReadContext& context) const {
  if (schema->num_fields() == 0) return BareRows(std::ssize(rows));
  return Taking(*this, rows, schema, context).Run();
}

int64_t RowFile::Bytes(int64_t first, int64_t count) const {
  int64_t bytes = 0;
  for (size_t number = PartWithRow(ends_, first); count > 0; ++number) {
    const int64_t rows = std::min(count, ends_[number] - first);
    const row_file::Chunk& chunk = chunks_[number];
    bytes += static_cast<int64_t>(static_cast<__int128_t>(chunk.bytes) * rows / chunk.rows);
    first += rows;
    count -= rows;
  }
  return bytes;
}

}  // namespace feedrail::internal
