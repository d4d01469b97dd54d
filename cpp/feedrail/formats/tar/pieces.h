#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "feedrail/formats/index/row_index.h"
#include "feedrail/formats/tar/inference.h"

namespace feedrail::internal::tar {

/// Finds where to enter a shard for the samples in a range of its bytes. Thread-safe.
///
/// The index tells, which takes one walk over the shard's headers. In an object store that fetches
/// the whole shard, so for a large dataset it searches for a header before the range. A member that
/// is itself an archive could mislead the search, so each reader checks where the next one begins.
///
/// Of a shard that is compressed, damaged or has samples in halves, the range that begins at 0 has
/// all the samples.
class ShardEntrances {
 public:
  /// A sample with fewer than `usual_members` may be half of one.
  ShardEntrances(std::shared_ptr<const FileList> files, const ShardSummary& summary,
                 int64_t usual_members, const OpenContext& context);

  const RowIndex& index() const { return index_; }
  /// What a sample takes in a plain shard.
  int64_t mean_bytes() const { return mean_bytes_; }

  /// The split to read for a range of cells, or nothing if it has no samples. This object and
  /// `context` must outlive its reader.
  Result<std::optional<Split>> Enter(const Split& range, const ReadContext& context) const;

 private:
  /// The first sample at or after `offset`, or else the file's size. Nothing if it takes the walk
  /// to tell.
  Result<std::optional<int64_t>> Search(size_t file, int64_t offset,
                                        const ReadContext& context) const;
  /// The same, going by the headers from `from` on.
  Result<std::optional<int64_t>> SearchFrom(size_t file, int64_t from, int64_t offset,
                                            const ReadContext& context) const;
  /// Fails unless the walk agrees with a search for the first sample at or after `offset`.
  Status Confirm(size_t file, int64_t offset, int64_t found, const ReadContext& context) const;
  bool WasSearched(size_t file) const;
  Result<bool> IsPlain(size_t file, const ReadContext& context) const;
  /// Sets what is read at a time.
  Split Sized(Split split) const;

  std::shared_ptr<const FileList> files_;
  Ceiling record_bytes_;
  RowIndex index_;
  int64_t mean_bytes_ = 0;
  int64_t usual_members_;
  bool may_search_ = false;
  mutable std::mutex mutex_;
  mutable std::map<size_t, bool> is_plain_;  ///< Of the shards that were searched.
  mutable std::map<std::pair<size_t, int64_t>, int64_t> found_;  ///< Until both readers have asked.
};

}  // namespace feedrail::internal::tar
