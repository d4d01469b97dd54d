#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "feedrail/formats/index/row_tally.h"
#include "feedrail/formats/index/store.h"

namespace feedrail::internal {

/// The part of a file that one entry describes, where reading can begin anywhere. So threads and
/// ranks divide a large file among them, and a limit reads little of it.
constexpr int64_t kIndexSegmentBytes = int64_t{16} << 20;

/// The rows that begin in a range of a file.
struct IndexedRange {
  /// Nothing if the index cannot tell: the range is not made of cells, an entry is absent, or the
  /// file is damaged there.
  std::optional<int64_t> rows;
  /// The offset of the first. Nothing if there is none, or the file must be read from its start.
  std::optional<int64_t> first;
  Status damage;  ///< What making an entry has met.
};

/// Row counts and offsets of files whose rows lie end to end, for any cut at the ends of cells.
/// Entries are looked up when they are first needed. Thread-safe.
class RowIndex {
 public:
  /// Reads the tally's part of a file and adds its rows. Fails for all that a reader could not get
  /// past, since the rows after that depend on the cut.
  using Tallier = std::function<Status(size_t file, RowTally&, const ReadContext&)>;

  /// `kind` is as for IndexStore. `segment_bytes` is a multiple of kIndexCellBytes.
  RowIndex(std::shared_ptr<const FileList> files, const OpenContext& context, std::string kind,
           int64_t segment_bytes, Tallier tallier);

  /// Makes the entries that are absent.
  Result<IndexedRange> Make(size_t file, int64_t begin, int64_t end,
                            const ReadContext& context) const {
    return Look(file, begin, end, true, context);
  }

  /// Reads nothing of the file.
  Result<IndexedRange> Find(size_t file, int64_t begin, int64_t end,
                            const ReadContext& context) const {
    return Look(file, begin, end, false, context);
  }

 private:
  struct Entry {
    std::shared_ptr<const RowTally> tally;  ///< Null if it is absent.
    Status damage;
    bool is_stored = false;  ///< So forgetting it costs little.
  };
  using Segment = std::pair<size_t, int64_t>;  ///< The file, and the offset in it.

  Result<IndexedRange> Look(size_t file, int64_t begin, int64_t end, bool makes,
                            const ReadContext& context) const;
  /// One thread at a time loads a segment, and the others wait for it.
  Result<Entry> EntryOf(Segment segment, bool makes, const ReadContext& context) const;
  Result<Entry> Load(Segment segment, bool makes, const ReadContext& context) const;

  std::shared_ptr<const FileList> files_;
  IndexStore store_;
  std::string kind_;
  int64_t segment_bytes_;
  Tallier tallier_;
  mutable std::mutex mutex_;
  mutable std::condition_variable loaded_;
  mutable std::set<Segment> loading_;
  mutable std::map<Segment, Entry> entries_;
  mutable int64_t stored_bytes_ = 0;  ///< Of the entries in memory that are stored too.
};

/// For Source::CountBlocks, where only the sum has to be right.
inline std::vector<int64_t> AsOneBlock(int64_t rows) {
  return rows > 0 ? std::vector{rows} : std::vector<int64_t>();
}

}  // namespace feedrail::internal
