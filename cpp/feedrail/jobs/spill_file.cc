#include "feedrail/jobs/spill_file.h"

#include <arrow/buffer.h>
#include <arrow/io/file.h>
#include <arrow/io/memory.h>
#include <arrow/ipc/reader.h>
#include <arrow/ipc/writer.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <string>

#include "feedrail/jobs/staging_folder.h"
#include "feedrail/storage/failure.h"

namespace feedrail::internal {
namespace {

/// Part of a file, of which only the pages that are touched get read.
class Mapping final : public arrow::Buffer {
 public:
  Mapping(void* start, int64_t size)
      : Buffer(static_cast<const uint8_t*>(start), size), start_(start) {}
  ~Mapping() override { munmap(start_, size_); }

  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;

 private:
  void* start_;
};

}  // namespace

Result<SpillFile::Extent> SpillFile::Append(const arrow::RecordBatch& rows) {
  auto extent = Write(rows);
  if (extent.ok()) return extent;
  return Status::IOError("cannot spill to ", TemporaryFolder(), ": ", CauseOf(extent.status()),
                         ". Point TMPDIR at a disk with room, or raise memory_limit.");
}

Result<BatchPtr> SpillFile::View(Extent extent) const {
  const int64_t lead = extent.offset % sysconf(_SC_PAGESIZE);
  void* start = mmap(nullptr, lead + extent.size, PROT_READ, MAP_PRIVATE,
                     output_->file_descriptor(), extent.offset - lead);
  if (start == MAP_FAILED) {
    return Status::IOError("cannot read the spilled rows: ", std::strerror(errno));
  }
  const auto bytes = arrow::SliceBuffer(std::make_shared<Mapping>(start, lead + extent.size), lead);
  ARROW_ASSIGN_OR_RAISE(const auto reader, arrow::ipc::RecordBatchStreamReader::Open(
                                               std::make_shared<arrow::io::BufferReader>(bytes)));
  return reader->Next();
}

Result<SpillFile::Extent> SpillFile::Write(const arrow::RecordBatch& rows) {
  if (!output_) {
    std::string path = TemporaryFolder() + "/feedrail-spill-XXXXXX";
    const int descriptor = mkostemp(path.data(), O_CLOEXEC);
    if (descriptor < 0) return Status::IOError(std::strerror(errno));
    if (unlink(path.c_str()) != 0) {  // The rows would outlive the process.
      const int error = errno;
      close(descriptor);
      return Status::IOError(std::strerror(error));
    }
    ARROW_ASSIGN_OR_RAISE(output_, arrow::io::FileOutputStream::Open(descriptor));
  }
  ARROW_ASSIGN_OR_RAISE(const int64_t begin, output_->Tell());
  ARROW_ASSIGN_OR_RAISE(const auto writer, arrow::ipc::MakeStreamWriter(output_, rows.schema()));
  ARROW_RETURN_NOT_OK(writer->WriteRecordBatch(rows));
  ARROW_RETURN_NOT_OK(writer->Close());
  ARROW_ASSIGN_OR_RAISE(const int64_t end, output_->Tell());
  return Extent{begin, end - begin};
}

}  // namespace feedrail::internal
