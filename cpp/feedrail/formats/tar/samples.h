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

/// The samples whose first header lies in a range of an archive.
struct Split {
  size_t file = 0;
  int64_t begin = 0;
  int64_t end = INT64_MAX;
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

  Samples(std::unique_ptr<Archive> archive, std::string path, int64_t end, Ceiling record_bytes)
      : archive_(std::move(archive)),
        path_(std::move(path)),
        end_(end),
        record_bytes_(record_bytes) {}

  /// Gets a member and its suffix in lower case, and may read it from `archive()`.
  using Visit = std::function<Status(const Member&, const std::string& suffix)>;

  /// Visits the next sample's members. Nothing at the end. A DataError names the file and the
  /// offset; it ends the archive, and the sample may lack members.
  Result<std::optional<Sample>> Next(const Visit& visit);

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
  uint64_t BitOf(const std::string& suffix);
  Result<std::optional<Sample>> Collect(const Visit& visit);

  std::unique_ptr<Archive> archive_;
  std::string path_;
  int64_t end_;
  Ceiling record_bytes_;
  bool started_ = false;
  std::optional<KeyedMember> next_;
  std::unordered_map<uint64_t, uint64_t> seen_;  ///< Hashes of keys, and bits for their suffixes.
  std::unordered_map<std::string, uint64_t> suffix_bits_;
};

/// Adds a sample to a block's weight. True, with the weight back at 0, if it is the block's last.
bool ClosesBlock(int64_t& weight, const Sample& sample, int64_t block_bytes);

}  // namespace feedrail::internal::tar
