#include "feedrail/storage/scattered_read.h"

#include <sys/stat.h>

#include <cerrno>

#include "feedrail/storage/descriptor.h"
#include "feedrail/storage/failure.h"

namespace feedrail::internal {
namespace {

Status ReadFromDisk(const FileEntry& listed, const MappedFile* mapped,
                    std::span<const int64_t> offsets, int64_t bytes, uint8_t* out, IoMeter& meter,
                    ObjectInfo& found) {
  const Descriptor file(listed.path, O_RDONLY);
  if (!file) {
    return errno == ENOENT ? NotFound("the file was removed after the dataset listed it.")
                           : FromErrno();
  }
  if (mapped != nullptr && mapped->Copy(offsets, bytes, out)) {
    ++meter.requests;
    meter.bytes += std::ssize(offsets) * bytes;
    offsets = {};
  }
  bool is_whole = true;
  for (size_t first = 0, end = 0; first < offsets.size() && is_whole; first = end) {
    for (++end; end < offsets.size() && offsets[end] == offsets[end - 1] + bytes;) ++end;
    const int64_t length = static_cast<int64_t>(end - first) * bytes;
    const int64_t read = file.ReadAt(offsets[first], length, out + first * bytes);
    if (read < 0) return FromErrno();
    is_whole = read == length;
    ++meter.requests;
    meter.bytes += read;
  }
  // A write in place sets the time before it changes any byte.
  struct stat now{};
  if (fstat(file.get(), &now) != 0) return FromErrno();
  found = LocalInfo(listed.path, now);
  ARROW_RETURN_NOT_OK(CheckUnchanged(listed.info(), found));
  return is_whole ? Status() : Changed();
}

}  // namespace

Status ReadScattered(const Storage& storage, const FileEntry& file, const MappedFile* mapped,
                     std::span<const int64_t> offsets, int64_t bytes, uint8_t* out,
                     IoMeter& meter) {
  const Nanos start = Now();
  ObjectInfo found;
  const Status status = ReadFromDisk(file, mapped, offsets, bytes, out, meter, found);
  meter.waited += Now() - start;
  if (!status.ok()) return WithContext(status, storage.Show(file.path));
  return file.version.empty() ? storage.Pin(file.path, &found) : Status();
}

}  // namespace feedrail::internal
