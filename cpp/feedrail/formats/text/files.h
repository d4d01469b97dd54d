#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "feedrail/formats/source.h"
#include "feedrail/formats/text/content.h"
#include "feedrail/formats/text/format.h"
#include "feedrail/storage/storage.h"

namespace feedrail::internal::text {

/// What the beginning of a file tells.
struct FileForm {
  Compression compression = Compression::kNone;
  Encoding encoding;
  std::shared_ptr<const Layout> layout;
  LineEnds line_ends = LineEnds::kLf;
  int64_t preamble_lines = 0;

  bool can_be_cut() const {
    return compression == Compression::kNone && !encoding.converts_file() && layout->can_be_cut;
  }
};

/// Text files, and what has been found out about them. Offsets count the bytes of a file's text
/// (see Content). Thread-safe.
class TextFiles {
 public:
  TextFiles(std::shared_ptr<const FileList> list, std::shared_ptr<const Format> format,
            Encoding encoding, const OpenContext& context);

  const FileList& list() const { return *list_; }
  const Format& format() const { return *format_; }
  const OrderingPolicy& ordering() const { return *ordering_; }
  const Ceiling& line_bytes() const { return line_bytes_; }

  /// A DataError names the file.
  Result<std::shared_ptr<const FileForm>> FormOf(size_t file, const ReadContext& context) const;

  Result<std::unique_ptr<Content>> Open(size_t file, const FileForm& form,
                                        const ReadContext& context,
                                        int64_t step = Content::kStep) const;

  /// Where a row begins shortly before `offset`, or at it, in a file that can be cut. If no quote
  /// nearby tells whether that place is inside a value, it looks for one as far back as `look_back`
  /// or reach(). Only a quoted value longer than both can mislead it.
  Result<int64_t> RowStartBefore(size_t file, const FileForm& form, int64_t offset,
                                 int64_t look_back, const ReadContext& context) const;

  int64_t reach() const { return reach_; }
  /// Not while others use this object.
  void SetReach(int64_t reach);

  /// A `look_back` as long as any row that can be read. Remote bytes are dear, so less for those.
  int64_t FullLookBack() const;

  /// The line ends before a row, unless that takes reading more than `budget` bytes.
  Result<std::optional<int64_t>> LinesBefore(size_t file, const FileForm& form, int64_t offset,
                                             int64_t budget, const ReadContext& context) const;

 private:
  using FileOffset = std::pair<size_t, int64_t>;

  Result<FileForm> Inspect(size_t file, const ReadContext& context) const;

  /// RowStartBefore without its memory.
  Result<int64_t> FindRowStart(size_t file, const FileForm& form, int64_t offset, int64_t look_back,
                               const ReadContext& context) const;
  /// The same, by going through the rows from the last place that is known to begin one.
  Result<int64_t> FollowRows(size_t file, const FileForm& form, int64_t offset, int64_t look_back,
                             const ReadContext& context) const;
  /// Layout::LastQuote for the `look_back` bytes before `offset`. Bytes without one are read once.
  Result<std::optional<int64_t>> LastQuoteBefore(size_t file, const FileForm& form, int64_t offset,
                                                 int64_t look_back,
                                                 const ReadContext& context) const;
  Status LineTooLong(size_t file, int64_t offset) const;

  std::shared_ptr<const FileList> list_;
  std::shared_ptr<const Format> format_;
  Encoding encoding_;
  Ceiling line_bytes_;
  const OrderingPolicy* ordering_;
  int64_t reach_;
  mutable std::mutex mutex_;
  mutable std::vector<std::shared_ptr<const FileForm>> forms_;
  mutable std::deque<size_t> inspected_;  ///< The files whose forms are kept, oldest first.
  mutable std::map<int64_t, std::map<FileOffset, int64_t>> row_starts_;  ///< For each look-back.
  mutable std::map<size_t, std::vector<bool>> quoteless_;  ///< For each file's tiles, if known.
  mutable std::map<FileOffset, int64_t> lines_before_;
};

}  // namespace feedrail::internal::text
