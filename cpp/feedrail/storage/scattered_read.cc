#include "feedrail/storage/scattered_read.h"

#include <sys/stat.h>

#include <cerrno>

#include "feedrail/storage/descriptor.h"
#include "feedrail/storage/failure.h"

namespace feedrail::internal {

Status ReadUnchanged(const Storage& storage, const FileEntry& listed, IoMeter& meter,
                     const std::function<Result<bool>(const Descriptor&)>& read) {
  const Nanos start = Now();
  ObjectInfo found;
  const Status status = [&]() -> Status {
    const Descriptor file(listed.path, O_RDONLY);
    if (!file) {
      return errno == ENOENT ? NotFound("the file was removed after the dataset listed it.")
                             : FromErrno();
    }
    ARROW_ASSIGN_OR_RAISE(const bool is_whole, read(file));
    // A write in place sets the time before it changes any byte.
    struct stat now{};
    if (fstat(file.get(), &now) != 0) return FromErrno();
    found = LocalInfo(listed.path, now);
    ARROW_RETURN_NOT_OK(CheckUnchanged(listed.info(), found));
    return is_whole ? Status() : Changed();
  }();
  meter.waited += Now() - start;
  if (!status.ok()) return WithContext(status, storage.Show(listed.path));
  return listed.version.empty() ? storage.Pin(listed.path, &found) : Status();
}

Status ReadScattered(const Storage& storage, const FileEntry& file, const MappedFile* mapped,
                     std::span<const int64_t> offsets, int64_t bytes, uint8_t* out,
                     IoMeter& meter) {
  return ReadUnchanged(storage, file, meter, [&](const Descriptor& opened) -> Result<bool> {
    if (mapped != nullptr && mapped->Copy(offsets, bytes, out)) {
      ++meter.requests;
      meter.bytes += std::ssize(offsets) * bytes;
      return true;
    }
    for (size_t first = 0, end = 0; first < offsets.size(); first = end) {
      for (++end; end < offsets.size() && offsets[end] == offsets[end - 1] + bytes;) ++end;
      const int64_t length = static_cast<int64_t>(end - first) * bytes;
      const int64_t read = opened.ReadAt(offsets[first], length, out + first * bytes);
      if (read < 0) return FromErrno();
      ++meter.requests;
      meter.bytes += read;
      if (read != length) return false;
    }
    return true;
  });
}

}  // namespace feedrail::internal
