#pragma once

// What is learnt about shards before a run.

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "feedrail/formats/source.h"
#include "feedrail/formats/tar/samples.h"

namespace feedrail::internal::tar {

struct ShardSummary {
  std::map<std::string, int64_t> bytes_by_suffix;  ///< Over the samples seen.
  int64_t samples = 0;
  int64_t weight = 0;
  int64_t estimated_samples = 0;  ///< In all the shards.
  bool holds_archives = false;    ///< A member of a plain shard is itself an archive.
  bool is_compressed = false;     ///< All the shards that were seen are.
};

/// Looks at the start of some shards, spread over all. Damage ends the look at that shard.
Result<ShardSummary> InspectShards(const FileList& files, const OpenContext& context);

/// For each shard, whether it is likely to be plain.
std::vector<bool> GuessPlainShards(const FileList& files, const ShardSummary& summary);

/// A split for each shard. If more are wanted, walks the headers of plain shards to cut them.
Result<std::vector<Split>> CutShards(const FileList& files, const OpenContext& context);

}  // namespace feedrail::internal::tar
