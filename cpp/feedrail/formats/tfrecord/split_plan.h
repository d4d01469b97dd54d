#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "feedrail/core/ordering.h"
#include "feedrail/formats/tfrecord/record_chain.h"
#include "feedrail/storage/storage.h"

namespace feedrail::internal::tfrecord {

/// The records whose first byte lies in a range of a plain file. Of a compressed file, the split
/// that begins at 0 has all records and any other has none.
struct Split {
  int64_t id = 0;
  size_t file = 0;
  int64_t begin = 0;
  int64_t end = 0;
};

/// The shortest piece of a file that is worth a request, and finding its first row. The order of
/// rows depends on it.
constexpr int64_t kSmallestPiece = int64_t{128} << 10;

/// Files, cut into byte ranges. Thread-safe.
class SplitPlan {
 public:
  /// Cuts each file into its number of equal `parts`. With `nested`, payloads are known to hold
  /// record framing, so that searching for a header proves nothing. With `at_cells`, parts of two
  /// cells or more end where an index's cells do.
  SplitPlan(std::shared_ptr<const FileList> files, const std::vector<int64_t>& parts, bool nested,
            bool at_cells = false);

  /// The files in the segments of an index.
  static std::shared_ptr<const SplitPlan> InSegments(std::shared_ptr<const FileList> files,
                                                     bool nested);

  const FileList& files() const { return *files_; }
  bool nested() const { return nested_; }
  int64_t size() const { return first_split_.back(); }
  Split at(int64_t id) const;
  int64_t FirstOf(size_t file) const { return first_split_[file]; }
  uint64_t Fingerprint() const;

  /// The share of `all_rows` that a range's bytes have. At least 1, unless it has none.
  int64_t EstimateRows(int64_t bytes, int64_t all_rows) const;

  /// The same files in ranges of about `records` records, within bounds; null if that is no finer.
  /// Under OrderingPolicy::draws_pieces a range may be as short as `smallest_piece`.
  std::shared_ptr<const SplitPlan> Refined(const std::vector<bool>& may_be_plain,
                                           int64_t mean_record_bytes, int64_t records,
                                           int64_t smallest_piece,
                                           const OrderingPolicy& ordering) const;

  /// Looks at the start of a file, once.
  Result<bool> IsPlain(size_t index, arrow::io::RandomAccessFile& file) const;

  /// The first record at or after the beginning of a split in the middle of a plain file. It
  /// follows the headers from the nearest such record that an earlier call found, or the file's
  /// start. Unless the record must be `counted`, it goes back no further than the chain's reach.
  Result<RecordPosition> WalkTo(const Split& split, RecordChain& chain, bool counted) const;

  /// Spares WalkTo the way to a split whose first record is known.
  void NoteStart(int64_t id, int64_t offset) const;

 private:
  int64_t EdgeOf(size_t file, int64_t part) const;

  std::shared_ptr<const FileList> files_;
  std::vector<int64_t> first_split_;  ///< Of each file, and one more for the end.
  bool nested_;
  bool at_cells_;
  bool in_segments_ = false;
  int64_t all_bytes_ = 0;
  enum class Content : uint8_t { kUnknown, kPlain, kCompressed };
  mutable std::vector<std::atomic<Content>> content_;
  mutable std::mutex mutex_;
  mutable std::map<int64_t, RecordPosition> walked_;
  /// The latest, whose records the next loader need not find again.
  mutable std::shared_ptr<const SplitPlan> refined_;
};

/// How many parts to cut each file into. `wanted` is the user's total, or 0.
std::vector<int64_t> ChooseParts(const FileList& files, const std::vector<bool>& may_be_plain,
                                 int64_t mean_record_bytes, int64_t wanted,
                                 const OrderingPolicy::ByteRanges& policy);

}  // namespace feedrail::internal::tfrecord
