#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

namespace feedrail::internal {

/// Where a launcher has put a process. A count of 0 is one that it does not tell.
struct Launch {
  int64_t rank = 0;
  int64_t world = 0;
  /// Set if there is a launcher, but its variables give no rank. The other fields still hold.
  std::string problem;
  std::optional<int64_t> local_rank;
  int64_t local_ranks = 0;
  bool guesses_local_ranks = false;  ///< Then they are the most that there can be.

  /// With `srun torchrun` and the like, the torchruns on this machine, and which of them this is.
  int64_t agents = 1;
  int64_t agent = 0;
  int64_t granted_cpus = 0;  ///< To all the processes on this machine together.

  int64_t processes() const { return agents * (local_ranks > 0 ? local_ranks : 1); }
};

/// Gives a variable's value, or "" if it is not set.
using Variables = std::function<std::string(const char*)>;

std::string OwnVariable(const char* name);

/// By the innermost launcher. `local_ranks` is a framework's word, or 0, and only LOCAL_WORLD_SIZE
/// overrides it. `root` stands in front of /proc.
Launch FindLaunch(const Variables& variables, int64_t local_ranks = 0,
                  const std::string& root = "");

}  // namespace feedrail::internal
