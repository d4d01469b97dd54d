#pragma once

// Megatron's .idx file. A header is followed by the length of each sequence, by where each begins
// in the .bin, by the sequence at which each document begins and the last one ends, and in a
// multimodal dataset by a byte for each sequence. Errors name no file.

#include <arrow/io/type_fwd.h>

#include <cstdint>
#include <string_view>
#include <vector>

#include "feedrail/core/status.h"
#include "feedrail/formats/tokens/element.h"

namespace feedrail::internal::tok {

constexpr std::string_view kMegatronMagic{"MMIDIDX\0\0", 9};

/// Holds only the header, since a corpus may have more documents than memory has room for. The
/// rest is checked as it is read.
class MegatronIndex {
 public:
  using File = arrow::io::RandomAccessFile;

  /// Also checks that the sequences end where the .bin does.
  static Result<MegatronIndex> Read(File& file, int64_t size, int64_t bin_bytes);

  Element type() const { return type_; }

  /// Where no document was ever ended, each sequence is one. Otherwise the sequences after the
  /// last end are one more.
  int64_t documents() const { return documents_; }

  /// The token at which each of `count` documents begins, and the one at which the last ends.
  Result<std::vector<int64_t>> Bounds(File& file, int64_t first, int64_t count) const;

 private:
  Status CheckEnds(File& file, int code);
  /// The same in sequences.
  Result<std::vector<int64_t>> SequenceBounds(File& file, int64_t first, int64_t count) const;

  int64_t lengths_at() const;
  int64_t pointers_at() const { return lengths_at() + 4 * sequences_; }
  int64_t marks_at() const { return lengths_at() + 12 * sequences_; }

  Element type_;
  int64_t bin_bytes_ = 0;
  int64_t sequences_ = 0;
  int64_t marks_ = 0;  ///< The entries in the table of documents.
  int64_t documents_ = 0;
};

}  // namespace feedrail::internal::tok
