#pragma once

#include <cstdint>
#include <memory>

#include "feedrail/formats/source.h"
#include "feedrail/formats/tfrecord/byte_window.h"
#include "feedrail/formats/tfrecord/split_plan.h"

namespace feedrail::internal::tfrecord {

struct Record {
  int64_t number = 0;  ///< Within the split.
  int64_t offset = 0;
  int64_t length = 0;
  /// Followed by the checksum and kPadding, and valid until the next record is read.
  const uint8_t* data = nullptr;

  Bytes payload() const { return {data, static_cast<size_t>(length)}; }
};

/// Finds the records of one split.
///
/// A split in mid-file starts where the chain of headers says, which takes reading those before it.
/// One that `may_search` takes the first header that stands the proof instead, and follows the
/// chain only if there is none. Such a reader vouches for its successors: it checks that nothing
/// inside its last record would stand their proof. Every reader checks the header after that
/// record, which they would pass without a word if it were damaged.
class RecordReader {
 public:
  /// `plan` and `cancellation` must outlive the reader. Remote storage is asked ahead for the
  /// split, or for its first `likely_bytes` if the caller will stop there.
  static Result<std::unique_ptr<RecordReader>> Open(const SplitPlan& plan, int64_t split,
                                                    bool may_search, Ceiling record_bytes,
                                                    std::shared_ptr<IoMeter> io,
                                                    const Cancellation& cancellation,
                                                    int64_t read_bytes = int64_t{1} << 20,
                                                    int64_t likely_bytes = INT64_MAX);

  RecordReader(const SplitPlan& plan, const Split& split, bool may_search, Ceiling record_bytes,
               std::shared_ptr<arrow::io::RandomAccessFile> file, const Cancellation& cancellation,
               int64_t read_bytes);

  /// Has damage to a plain file's framing cost only the records that the chain of headers cannot
  /// reach, and not the rest of the split. The rows then do not depend on the cut.
  void GoOnAfterDamage() { goes_on_ = true; }

  /// For one that did not search, where the readers of later splits may.
  void VouchForSuccessors() { may_search_ = !plan_.nested(); }

  /// Reads the next record; false at the end. Without `with_payload` its data may be missing. A
  /// DataError reports a stretch of lost records, and may be followed by further calls.
  Result<bool> Next(Record& record, bool with_payload);

  /// Compares the payload with its checksum. The error names no position.
  static Status Verify(const Record& record);

  /// Puts the path, the record's number in the file and its offset in front of a failure.
  Status Locate(const Status& failure, const Record& record) const;

  /// Whether searching has put the start inside a payload. Follows the chain to find out.
  Result<bool> IsMisled() const;

  /// Whether Next failed because a payload holds framing that misleads a search.
  bool found_nesting() const { return found_nesting_; }
  bool compressed() const { return window_.inflater() != nullptr; }
  /// Content bytes for each byte of the file, so far.
  double compression_ratio() const { return compressed() ? window_.inflater()->ratio() : 1; }
  /// About how much of the split's content is still to come.
  int64_t RemainingBytes() const;
  /// Where the next record begins.
  int64_t offset() const { return window_.offset(); }
  int64_t HeldBytes() const { return window_.HeldBytes(); }

 private:
  Status FindStart();
  Status StartAt(const RecordPosition& position);
  Result<RecordPosition> WalkToStart(bool counted) const;
  /// Ends the split at damage to the next record.
  Status Lose(const Status& damage);
  /// Moves to the first record after the damage.
  Status GoOn();
  Status BadHeader() const;
  Status CheckSuccessors(const Record& last);
  Status Nesting(const char* subject) const;

  const SplitPlan& plan_;
  Split split_;
  bool may_search_;
  Ceiling record_bytes_;
  std::shared_ptr<arrow::io::RandomAccessFile> file_;
  int64_t file_size_;
  const Cancellation& cancellation_;
  int64_t read_bytes_;
  ByteWindow window_;
  int64_t start_offset_ = 0;
  int64_t next_number_ = 0;
  Status lost_before_start_;
  bool searched_ = false;
  bool done_ = false;
  bool goes_on_ = false;
  bool is_at_damage_ = false;
  bool found_nesting_ = false;
};

}  // namespace feedrail::internal::tfrecord
