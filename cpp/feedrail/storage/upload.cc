#include "feedrail/storage/upload.h"

#include <arrow/buffer_builder.h>
#include <arrow/io/file.h>

#include <algorithm>
#include <cstdint>
#include <deque>
#include <utility>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/thread_pool.h"
#include "feedrail/storage/io.h"
#include "feedrail/storage/session.h"

namespace feedrail::internal {
namespace {

constexpr size_t kPartsAtOnce = 3;
constexpr Nanos kAbortTakes = 10 * kSecond;
constexpr Nanos kAbortAfterStop = 500 * kMillisecond;

/// S3 takes 10,000 parts, and some stores only parts of one size. So they grow only past 40 GiB.
int64_t BytesOfPart(int64_t part) {
  return int64_t{8} << (20 + std::clamp<int64_t>((part - 4500) / 500, 0, 9));
}

/// A file that fits one part is one request.
class UploadStream final : public arrow::io::OutputStream {
 public:
  UploadStream(const Transfer& transfer, std::string path,
               std::shared_ptr<UnsettledUploads> unsettled)
      : io_(transfer.shared_storage(), transfer.meter(), nullptr),
        path_(std::move(path)),
        unsettled_(std::move(unsettled)),
        part_(BufferPool()) {}

  ~UploadStream() override { ARROW_UNUSED(GiveUp()); }
  UploadStream(const UploadStream&) = delete;
  UploadStream& operator=(const UploadStream&) = delete;

  using OutputStream::Write;
  Status Write(const void* data, int64_t size) override {
    ARROW_RETURN_NOT_OK(failure_);
    position_ += size;
    for (const auto* next = static_cast<const uint8_t*>(data); size > 0;) {
      if (part_.length() == BytesOfPart(parts_)) ARROW_RETURN_NOT_OK(failure_ = SendPart());
      const int64_t taken = std::min(size, BytesOfPart(parts_) - part_.length());
      ARROW_RETURN_NOT_OK(failure_ = part_.Append(next, taken));
      next += taken;
      size -= taken;
    }
    return {};
  }

  Status Close() override {
    if (std::exchange(closed_, true) || !failure_.ok()) return failure_;
    const ThreadPool::Waiting waiting;
    if (upload_ != nullptr) ARROW_RETURN_NOT_OK(SendPart());
    ARROW_RETURN_NOT_OK(AwaitParts(0));
    ++unsettled_->count;
    const Status finished = Finish();
    if (!finished.IsCancelled() && !IsTransient(finished)) --unsettled_->count;
    if (finished.ok()) upload_ = nullptr;
    part_.Reset();
    return finished;
  }

  Status Abort() override { return GiveUp(); }
  Result<int64_t> Tell() const override { return position_; }
  bool closed() const override { return closed_; }

 private:
  const Transfer& transfer() const { return io_.transfer(); }

  Status SendPart() {
    const ThreadPool::Waiting waiting;
    if (upload_ == nullptr) {
      ARROW_RETURN_NOT_OK(transfer().Retry(path_, [&](const StopCheck& stop) {
        return io_.storage().store().BeginUpload(path_, stop).Value(&upload_);
      }));
    }
    ARROW_RETURN_NOT_OK(AwaitParts(upload_->has_numbered_parts() ? kPartsAtOnce - 1 : 0));
    ARROW_ASSIGN_OR_RAISE(auto bytes, part_.Finish(/*shrink_to_fit=*/false));
    sending_.push_back(io_.Start([path = path_, upload = upload_, part = parts_++,
                                  bytes = std::move(bytes)](const Transfer& to) -> Result<bool> {
      ARROW_RETURN_NOT_OK(
          to.Retry(path, [&](const StopCheck& stop) { return upload->Send(part, *bytes, stop); }));
      return true;
    }));
    return {};
  }

  Status AwaitParts(size_t most_left) {
    for (; sending_.size() > most_left; sending_.pop_front()) {
      ARROW_RETURN_NOT_OK(io_.Wait(sending_.front()));
    }
    return {};
  }

  Status Finish() {
    if (upload_ == nullptr) return transfer().Put(path_, {part_.data(), part_.length()});
    Status finished =
        transfer().Retry(path_, [&](const StopCheck& stop) { return upload_->Finish(stop); });
    // An attempt whose reply was lost has used the upload up.
    const bool was_done =
        IsNotFound(finished) && transfer().Stat(path_).ValueOr(ObjectInfo()).size == position_;
    return was_done ? Status() : finished;
  }

  /// The parts of an upload that is left open cost money.
  Status GiveUp() {
    closed_ = true;
    if (upload_ == nullptr) return {};
    // A part that arrives later would open the upload again, or meet a closed stream.
    for (const auto& part : std::exchange(sending_, {})) {
      Status sent = io_.Wait(part).status();
      if (sent.IsCancelled() && !upload_->has_numbered_parts()) return sent;
    }
    Nanos deadline = Now() + kAbortTakes;
    return std::exchange(upload_, nullptr)->Abort([&] {
      const bool is_stopped = io_.storage().remote() && !io_.meter().session->Check().ok();
      if (is_stopped) deadline = std::min(deadline, Now() + kAbortAfterStop);
      return Now() < deadline ? Status() : Status::Cancelled("the upload is left open");
    });
  }

  Io io_;
  std::string path_;
  std::shared_ptr<UnsettledUploads> unsettled_;
  arrow::BufferBuilder part_;
  std::shared_ptr<Upload> upload_;
  std::deque<std::shared_ptr<Pending<bool>>> sending_;
  int64_t parts_ = 0;
  int64_t position_ = 0;
  Status failure_;
  bool closed_ = false;
};

}  // namespace

Result<std::shared_ptr<arrow::io::OutputStream>> CreateFile(
    const Transfer& transfer, const std::string& path,
    std::shared_ptr<UnsettledUploads> unsettled) {
  if (transfer.storage().is_disk()) return arrow::io::FileOutputStream::Open(path);
  return std::make_shared<UploadStream>(transfer, path, std::move(unsettled));
}

Status ExplainWrite(const Storage& storage, const Status& failure, const std::string& folder) {
  const bool names_no_file = failure.IsIOError() && !KindOf(failure) && storage.is_disk();
  return names_no_file ? storage.Explain(failure, folder) : failure;
}

}  // namespace feedrail::internal
