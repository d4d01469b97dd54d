#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "feedrail/storage/positioned_file.h"
#include "feedrail/storage/storage.h"

namespace feedrail::internal::pq {

/// A file that remembers how its storage failed. Parquet's library reports damage as I/O errors
/// too, and its exceptions keep only the text of a failure, so the two cannot be told apart later.
class Input final : public PositionedFile {
 public:
  /// `files` must outlive it.
  Input(const FileList& files, size_t file);

  /// Call it before reading. A second call does nothing.
  Status Open(std::shared_ptr<IoMeter> meter);

  /// For the outcome of work on this file: the storage's own failure if there was one, and else a
  /// DataError, at the file and `where`, for any failure that is not the run's.
  Status Classify(const Status& status, const std::string& where = "") const;

  /// Keeps the longest read that reaches the file's end. What lies just before a footer then costs
  /// no request. The file must be read by one thread.
  void KeepTail() { keeps_tail_ = true; }

  Status WillNeed(const std::vector<arrow::io::ReadRange>& ranges) override;
  Status Close() override { return closed() ? Status() : Remember(opened_->Close()); }
  bool closed() const override { return opened_ == nullptr || opened_->closed(); }

 private:
  Status Fill(int64_t position, int64_t bytes, uint8_t* out) override;
  Status Remember(Status status);

  const Storage& storage_;
  const FileEntry& entry_;
  std::shared_ptr<arrow::io::RandomAccessFile> opened_;
  bool keeps_tail_ = false;
  std::vector<uint8_t> tail_;
  mutable std::mutex mutex_;
  Status failure_;
};

}  // namespace feedrail::internal::pq
