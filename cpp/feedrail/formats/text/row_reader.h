#pragma once

#include <memory>
#include <optional>

#include "feedrail/formats/index/row_tally.h"
#include "feedrail/formats/text/files.h"

namespace feedrail::internal::text {

/// The rows whose first byte lies in a range of a file's text. Of a file that cannot be cut, the
/// range that begins at 0 has all rows and any other has none.
struct Range {
  size_t file = 0;
  int64_t begin = 0;
  int64_t end = 0;
  int64_t look_back = 0;         ///< See TextFiles::RowStartBefore.
  std::optional<int64_t> first;  ///< Where its first row begins, if that is known.
  int64_t step = Content::kStep;
};

/// Reads the rows of a range as text, a block's worth at a time.
class RowReader {
 public:
  /// When a block is full.
  struct BlockRule {
    int64_t bytes = 0;
    int64_t least_row_bytes = 0;  ///< What a row counts for, however short its text is.
  };

  /// `files` and `context` must outlive the reader. With `checks_cut`, it fails if the reader of
  /// the next range would begin inside a row.
  static Result<std::unique_ptr<RowReader>> Open(const TextFiles& files, Range range,
                                                 bool checks_cut, const ReadContext& context);

  /// Goes to the end of the next block, and returns the number of its rows, bad ones included.
  /// Those from `first_row` on are added to `chunk`. So is damage that ends the range early.
  Result<int64_t> Read(const BlockRule& rule, int64_t first_row, Chunk& chunk);

  /// Goes to the range's end, and adds all its rows. Fails for damage that ends it early.
  Status Tally(RowTally& tally);

  bool done() const { return content_ == nullptr; }
  const FileForm& form() const { return *form_; }
  /// Where it began to look for rows.
  int64_t start() const { return start_; }
  /// Of the rows read so far that span lines.
  int64_t longest_spanning_row() const { return longest_spanning_row_; }
  /// The bytes of the file that the rows so far took.
  double file_bytes() const { return file_bytes_; }
  int64_t HeldBytes() const { return content_ != nullptr ? content_->HeldBytes() : 0; }

  /// The error with its file and line. A `hurried` caller gets no line number from the file's
  /// start if that takes long to count.
  Status Locate(const Chunk::Fault& fault, bool hurried) const;

  RowReader(const TextFiles& files, Range range, const ReadContext& context)
      : files_(files), range_(range), context_(context) {}

 private:
  /// An incomplete frame means that the range has ended.
  Result<Frame> NextFrame();
  Status CheckCut(const Frame& frame);

  const TextFiles& files_;
  Range range_;
  const ReadContext& context_;
  std::shared_ptr<const FileForm> form_;
  std::unique_ptr<Content> content_;
  std::unique_ptr<Framer> framer_;
  RowTally* tally_ = nullptr;
  bool checks_cut_ = false;
  std::optional<int64_t> next_start_;  ///< Where the next range's reader begins.
  int64_t start_ = 0;
  int64_t line_ = 0;
  int64_t row_ = 0;
  int64_t longest_spanning_row_ = 0;
  double file_bytes_ = 0;
};

}  // namespace feedrail::internal::text
