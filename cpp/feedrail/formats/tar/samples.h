#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>

#include "feedrail/core/limits.h"
#include "feedrail/formats/tar/archive.h"
#include "feedrail/storage/storage.h"

namespace feedrail::internal::tar {

constexpr const char* kNameIsNoText = "is not UTF-8. Make the archive anew, with UTF-8 names.";

/// What is left to check of a split that was found by searching. See ShardEntrances.
struct Searched {
  std::optional<int64_t> next;  ///< Where the next split's reader begins, unless at the end.
  int64_t usual_members = 0;
  std::function<Status()> check_shard;  ///< Called for a sample with fewer members than that.
};

Status MisledSearch(const std::string& path, int64_t offset);

/// The samples whose first header lies in a range of an archive.
struct Split {
  size_t file = 0;
  int64_t begin = 0;
  int64_t end = INT64_MAX;
  int64_t read_bytes = 0;  ///< At a time. 0 for what suits the storage.
  std::optional<Searched> searched;
};

struct Sample {
  std::string key;
  int64_t offset = 0;
  /// What it adds to a block, whichever members are read. Part of the ordering.
  int64_t weight = 0;
  /// Its key came before, with none of its members: the two are halves of one sample.
  bool is_stray = false;
};

/// Groups an archive's members as WebDataset does: neighbours whose names agree up to the first
/// dot of the base name are a sample, and the rest of each name is its suffix. Hidden files and
/// those without a suffix belong to none.
class Samples {
 public:
  static Result<Samples> Open(const FileList& files, const Split& split, Ceiling record_bytes,
                              std::shared_ptr<IoMeter> meter, const Cancellation& cancellation);

  Samples(std::unique_ptr<Archive> archive, std::string path, const Split& split,
          Ceiling record_bytes)
      : archive_(std::move(archive)),
        path_(std::move(path)),
        end_(split.end),
        searched_(split.searched),
        record_bytes_(record_bytes) {}

  /// Gets a member and its suffix in lower case, and may read it from `archive()`.
  using Visit = std::function<Status(const Member&, const std::string& suffix)>;

  /// Visits the next sample's members. Nothing at the end. A DataError names the file and the
  /// offset; it ends the archive, and the sample may lack members.
  Result<std::optional<Sample>> Next(const Visit& visit);

  /// The same, and reads no member.
  Result<std::optional<Sample>> Pass();

  /// Of the sample that would come next, in this split or a later one. Call Next first.
  std::optional<int64_t> next_offset() const {
    return next_ ? std::optional(next_->member.offset) : std::nullopt;
  }

  Status StrayError(const Sample& sample) const;

  Archive& archive() { return *archive_; }
  const Archive& archive() const { return *archive_; }
  const std::string& path() const { return path_; }
  int64_t HeldBytes() const;

 private:
  struct KeyedMember {
    Member member;
    std::string key;
    std::string suffix;
  };

  /// Even to pass over a member of a compressed archive takes decompressing all of it.
  Status CheckPassable(const Member& member) const;
  Status Advance();
  bool HasEnded() const { return !next_ || next_->member.offset >= end_; }
  /// Fails if the split has ended, and the next one begins elsewhere.
  Status CheckEnd() const;
  uint64_t BitOf(const std::string& suffix);
  Result<std::optional<Sample>> Collect(const Visit& visit);

  std::unique_ptr<Archive> archive_;
  std::string path_;
  int64_t end_;
  std::optional<Searched> searched_;
  Ceiling record_bytes_;
  bool started_ = false;
  bool may_be_half_ = false;  ///< The last sample, where its other half would go unseen.
  std::optional<KeyedMember> next_;
  std::unordered_map<uint64_t, uint64_t> seen_;  ///< Hashes of keys, and bits for their suffixes.
  std::unordered_map<std::string, uint64_t> suffix_bits_;
};

/// Adds a sample to a block's weight. True, with the weight back at 0, if it is the block's last.
bool ClosesBlock(int64_t& weight, const Sample& sample, int64_t block_bytes);

}  // namespace feedrail::internal::tar
