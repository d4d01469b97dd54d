#include "feedrail/formats/tfrecord/record_reader.h"

#include <arrow/io/interfaces.h>

#include <algorithm>
#include <utility>

#include "feedrail/formats/tfrecord/framing.h"

namespace feedrail::internal::tfrecord {

RecordReader::RecordReader(const SplitPlan& plan, const Split& split, bool may_search,
                           Ceiling record_bytes, std::shared_ptr<arrow::io::RandomAccessFile> file,
                           const Cancellation& cancellation, int64_t read_bytes)
    : plan_(plan),
      split_(split),
      may_search_(may_search && !plan.nested()),
      record_bytes_(record_bytes),
      file_(std::move(file)),
      file_size_(plan.files().files[split.file].size),
      cancellation_(cancellation),
      read_bytes_(read_bytes),
      window_(file_, file_size_, split.begin, read_bytes) {
  window_.ExpectEnd(split.end);
}

Result<std::unique_ptr<RecordReader>> RecordReader::Open(const SplitPlan& plan, int64_t split,
                                                         bool may_search, Ceiling record_bytes,
                                                         std::shared_ptr<IoMeter> io,
                                                         const Cancellation& cancellation,
                                                         int64_t read_bytes, int64_t likely_bytes) {
  const Split range = plan.at(split);
  const FileList& files = plan.files();
  ARROW_ASSIGN_OR_RAISE(auto file, files.storage->Open(files.files[range.file], std::move(io)));
  const auto announce = [&](int64_t end) {
    if (!files.storage->remote()) return Status();
    const int64_t bytes = std::min(end - range.begin, likely_bytes) + ByteWindow::kSmallRead;
    return file->WillNeed({{range.begin, bytes}});
  };
  ARROW_RETURN_NOT_OK(announce(range.end));
  auto reader = std::make_unique<RecordReader>(plan, range, may_search, record_bytes, file,
                                               cancellation, read_bytes);
  ARROW_RETURN_NOT_OK(reader->FindStart());
  if (reader->compressed()) ARROW_RETURN_NOT_OK(announce(reader->file_size_));
  reader->start_offset_ = reader->window_.offset();
  return reader;
}

Status RecordReader::FindStart() {
  if (split_.begin == 0) {
    ARROW_RETURN_NOT_OK(window_.Need(kHeaderBytes));
    if (!IsCompressed(window_.bytes())) return {};
    split_.end = INT64_MAX;
    return window_.Inflate();
  }
  done_ = true;
  ARROW_ASSIGN_OR_RAISE(const bool plain, plan_.IsPlain(split_.file, *file_));
  if (!plain) return {};
  if (may_search_) {
    ARROW_ASSIGN_OR_RAISE(const bool found, SearchHeader(window_, split_.end, cancellation_));
    if (!found) return {};
    ARROW_ASSIGN_OR_RAISE(searched_, StandsProof(window_, file_size_, record_bytes_));
    done_ = !searched_;
    if (searched_) return {};
  }
  ARROW_ASSIGN_OR_RAISE(const RecordPosition start, WalkToStart(false));
  return StartAt(start);
}

Result<RecordPosition> RecordReader::WalkToStart(bool counted) const {
  RecordChain chain(file_, file_size_, plan_.files().storage->remote(), plan_.nested(),
                    record_bytes_, cancellation_);
  return plan_.WalkTo(split_, chain, counted);
}

Status RecordReader::StartAt(const RecordPosition& position) {
  const int64_t start = std::min(position.offset, split_.end);
  done_ = start == split_.end;
  window_ = ByteWindow(file_, file_size_, start, read_bytes_);
  window_.ExpectEnd(split_.end);
  if (!position.searched_from) return {};
  // An earlier split reports the damaged header that broke the chain, but not further damage.
  ByteWindow passed(file_, file_size_, std::max(split_.begin, *position.searched_from),
                    read_bytes_);
  ARROW_ASSIGN_OR_RAISE(const bool found, SearchHeader(passed, start, cancellation_));
  if (!found) return {};
  lost_before_start_ =
      DataError(plan_.files().Show(split_.file), ", offset ", passed.offset(),
                ": the records from here to offset ", start,
                " lie between damaged places and cannot be trusted. Restore the file, or pass "
                "on_error=\"skip\" to go on without them.");
  return {};
}

Result<bool> RecordReader::IsMisled() const {
  if (!searched_) return false;
  ARROW_ASSIGN_OR_RAISE(const RecordPosition start, WalkToStart(false));
  return !start.past_damage && start.offset != start_offset_;
}

Result<bool> RecordReader::Next(Record& record, bool with_payload) {
  if (is_at_damage_) [[unlikely]]
    ARROW_RETURN_NOT_OK(GoOn());
  if (!lost_before_start_.ok()) [[unlikely]]
    return std::exchange(lost_before_start_, Status());
  if (done_) return false;
  if (Status read = window_.Need(kHeaderBytes); !read.ok()) return Lose(read);
  if (window_.bytes().empty() && (compressed() || window_.offset() == file_size_)) return false;
  const auto length =
      window_.bytes().size() < kHeaderBytes ? std::nullopt : ReadHeader(window_.bytes().data());
  if (!length) return Lose(BadHeader());
  if (window_.offset() >= split_.end) return false;
  if (*length > record_bytes_.most) [[unlikely]] {
    return Lose(record_bytes_.Exceeded("the record", *length));
  }

  const int64_t size = *length + kFramingBytes;
  const bool crosses_end = window_.offset() + size > split_.end;
  int64_t available = file_size_ - window_.offset();
  if (compressed() || (size <= available && (with_payload || crosses_end))) {
    if (Status read = window_.Need(size); !read.ok()) return Lose(read);
    available = std::ssize(window_.bytes());
  }
  record = {next_number_, window_.offset(), *length, window_.bytes().data() + kHeaderBytes};
  if (available < size) {
    if (crosses_end) ARROW_RETURN_NOT_OK(CheckSuccessors(record));
    return Lose(DataError("the file ends after ", available, " of the record's ", size, " bytes"));
  }
  // A record that lost bytes reaches into the next one, whose header is then a true one.
  if (may_search_ && crosses_end &&
      FindHeader(window_.bytes().first(size).subspan(split_.end - record.offset)) &&
      IsIntact(record.data, record.length)) {
    ARROW_RETURN_NOT_OK(CheckSuccessors(record));
  }
  ++next_number_;
  window_.Advance(size);
  return true;
}

Status RecordReader::BadHeader() const {
  const Bytes bytes = window_.bytes();
  if (bytes.size() < kHeaderBytes) return DataError("the file ends inside the record's header");
  if (IsIntact(bytes.data(), 8)) {
    return DataError("the record's length, ", Load<uint64_t>(bytes.data()),
                     " bytes, is over 1 GiB, the most that a record can have");
  }
  return DataError("the checksum of the record's length is wrong",
                   window_.offset() == 0 ? ", so this may not be a TFRecord file" : "");
}

Status RecordReader::Lose(const Status& damage) {
  done_ = true;
  if (!IsDataError(damage)) return damage;
  const Record record{.number = next_number_, .offset = window_.offset()};
  ARROW_ASSIGN_OR_RAISE(found_nesting_, IsMisled());
  if (found_nesting_) {
    return WithContext(Nesting("a payload holds"), plan_.files().Show(split_.file) + ", offset " +
                                                       std::to_string(start_offset_));
  }
  is_at_damage_ = goes_on_ && !compressed() && record.offset < split_.end;
  if (IsPastLimit(damage)) return Locate(damage, record);
  return Locate(DataError(damage.message(),
                          ". Restore the file, or pass on_error=\"skip\" to go on without the "
                          "records that this makes unreachable."),
                record);
}

Status RecordReader::GoOn() {
  is_at_damage_ = searched_ = false;
  start_offset_ = -1;  // Later records have no known number in the file.
  RecordChain chain(file_, file_size_, plan_.files().storage->remote(), plan_.nested(),
                    record_bytes_, cancellation_);
  RecordPosition position{.offset = window_.offset()};
  ARROW_RETURN_NOT_OK(chain.Follow(position, position.offset + 1));
  return StartAt(position);
}

Status RecordReader::CheckSuccessors(const Record& last) {
  if (!may_search_) return {};
  const int64_t record_end = last.offset + last.length + kFramingBytes;
  for (int64_t id = split_.id + 1; id < plan_.size(); ++id) {
    const Split next = plan_.at(id);
    if (next.file != split_.file || next.begin >= record_end) break;
    ByteWindow window(file_, file_size_, next.begin, read_bytes_);
    ARROW_ASSIGN_OR_RAISE(const bool found,
                          SearchHeader(window, std::min(next.end, record_end), cancellation_));
    if (!found) continue;
    ARROW_ASSIGN_OR_RAISE(found_nesting_, StandsProof(window, file_size_, record_bytes_));
    if (found_nesting_) return Locate(Nesting("the payload seems to hold"), last);
  }
  return {};
}

// Not a DataError: skipping it would let false rows stand.
Status RecordReader::Nesting(const char* subject) const {
  return Status::Invalid(subject,
                         " TFRecord records, which a reader that starts inside it would take for "
                         "rows. Pass infer=\"all\", which notices this beforehand, or "
                         "override_num_blocks=",
                         plan_.files().files.size(), " to read each file from its start.");
}

Status RecordReader::Verify(const Record& record) {
  if (IsIntact(record.data, record.length)) return {};
  return DataError(
      "the checksum of the record's payload is wrong. Restore the file, or pass on_error=\"skip\" "
      "to go on without this record.");
}

Status RecordReader::Locate(const Status& failure, const Record& record) const {
  std::string where = plan_.files().Show(split_.file);
  // The number is a courtesy: failing to find it must not hide the failure.
  const Result<RecordPosition> start = WalkToStart(true);
  if (start.ok() && !start->past_damage && start->offset == start_offset_) {
    where += ", record " + std::to_string(start->number + record.number);
  } else {
    where += ", a record past earlier damage";
  }
  where += " at offset " + std::to_string(record.offset);
  return WithContext(failure, compressed() ? where + " of the decompressed data" : where);
}

int64_t RecordReader::RemainingBytes() const {
  if (!compressed()) return std::max<int64_t>(0, split_.end - window_.offset());
  const auto unread = static_cast<double>(window_.inflater()->unread_file_bytes());
  return std::ssize(window_.bytes()) + static_cast<int64_t>(unread * compression_ratio());
}

}  // namespace feedrail::internal::tfrecord
