#pragma once

// Where the records of a plain file begin. A payload may itself hold TFRecord data, whose headers
// look like true ones. Only the chain of headers, each giving the place of the next, tells them
// apart.

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "feedrail/core/cancellation.h"
#include "feedrail/core/limits.h"
#include "feedrail/formats/tfrecord/byte_window.h"

namespace feedrail::internal::tfrecord {

/// A header found by searching is believed if intact records follow it for this many bytes.
constexpr int64_t kProofBytes = int64_t{256} << 10;

/// Moves to the next header that starts before `end`; false if there is none.
Result<bool> SearchHeader(ByteWindow& window, int64_t end, const Cancellation& cancellation);

/// Whether intact records lead from here to the file's end, or for kProofBytes to another header.
/// A record too large to be read is taken at its word.
Result<bool> StandsProof(ByteWindow& window, int64_t file_size, Ceiling record_bytes);

/// An intact header, or else the file's end or a place beyond it.
struct RecordPosition {
  int64_t offset = 0;
  int64_t number = 0;        ///< Within the file, if `counted` and not `past_damage`.
  bool counted = true;       ///< The chain was followed from the file's start.
  bool past_damage = false;  ///< The chain broke on the way.
  /// Where the search began that found it, if the chain broke just before it.
  std::optional<int64_t> searched_from;
};

/// Follows the headers of one file, and reads as little else as pays. For one thread.
class RecordChain {
 public:
  /// With `nested`, payloads are known to hold record framing, so the chain ends at damage that
  /// only a search could get past. `cancellation` must outlive it.
  RecordChain(std::shared_ptr<arrow::io::RandomAccessFile> file, int64_t file_size, bool remote,
              bool nested, Ceiling record_bytes, const Cancellation& cancellation);

  /// Moves to the first record at or after `offset`.
  Status Follow(RecordPosition& position, int64_t offset);

  /// A chain that begins inside a payload has left it after so many bytes.
  int64_t reach() const;

  /// The first header from `offset` on that stands the proof.
  Result<int64_t> Search(int64_t offset) const;

 private:
  /// The header's bytes, or null if the file ends first. Valid until the next call.
  Result<const uint8_t*> HeaderAt(int64_t offset);
  Status PassDamage(RecordPosition& position);

  std::shared_ptr<arrow::io::RandomAccessFile> file_;
  int64_t file_size_;
  bool remote_;
  bool nested_;
  Ceiling record_bytes_;
  const Cancellation& cancellation_;
  std::vector<uint8_t> buffer_;
  int64_t begin_ = 0;  ///< The part of the file that `buffer_` holds.
  int64_t end_ = 0;
  int64_t last_length_ = INT64_MAX;
  bool had_to_wait_ = false;  ///< For the last read of a header alone.
};

}  // namespace feedrail::internal::tfrecord
