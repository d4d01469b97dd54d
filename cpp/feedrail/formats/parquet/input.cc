#include "feedrail/formats/parquet/input.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "feedrail/core/limits.h"

namespace feedrail::internal::pq {

Input::Input(const FileList& files, size_t file)
    : PositionedFile(files.Show(file), files.files[file].size),
      storage_(*files.storage),
      entry_(files.files[file]) {}

Status Input::Open(std::shared_ptr<IoMeter> meter) {
  return opened_ ? Status() : Remember(storage_.Open(entry_, std::move(meter)).Value(&opened_));
}

Status Input::WillNeed(const std::vector<arrow::io::ReadRange>& ranges) {
  std::vector<arrow::io::ReadRange> unread = ranges;
  std::erase_if(unread, [&](auto range) { return range.offset >= size() - std::ssize(tail_); });
  return Remember(opened_->WillNeed(unread));
}

Status Input::Fill(int64_t position, int64_t bytes, uint8_t* out) {
  if (size() - position <= std::ssize(tail_)) {
    std::copy_n(tail_.end() - (size() - position), bytes, out);
    return {};
  }
  ARROW_RETURN_NOT_OK(
      Remember(opened_->ReadAt(position, bytes, /*allow_short_read=*/false, out).status()));
  if (keeps_tail_ && position + bytes == size()) tail_.assign(out, out + bytes);
  return {};
}

Status Input::Remember(Status status) {
  if (status.ok()) return status;
  const std::scoped_lock lock(mutex_);
  failure_ &= status;
  return status;
}

Status Input::Classify(const Status& status, const std::string& where) const {
  if (status.ok()) return status;
  if (const std::scoped_lock lock(mutex_); !failure_.ok()) return failure_;
  if (IsPastLimit(status)) return DataError(name(), where, ": ", status.message());
  if (status.IsOutOfMemory() || status.IsCancelled() || KindOf(status)) return status;
  const std::string_view cause = status.message();
  return DataError(name(), where, ": ", cause.substr(0, cause.find_last_not_of(". \n") + 1),
                   ". Pass on_error='skip' to read past damaged Parquet files.");
}

}  // namespace feedrail::internal::pq
