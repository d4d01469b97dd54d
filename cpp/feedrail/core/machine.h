#pragma once

#include <cstdint>
#include <string>

namespace feedrail::internal {

/// The cores and memory that a process may use.
struct Machine {
  int cores = 1;
  int64_t memory_bytes = 0;
};

/// What a framework knows of this process, and its variables do not tell. 0 is for not known.
struct MachineHints {
  int64_t local_ranks = 0;
  int64_t reserved_cores = 0;
  int64_t reserved_memory_bytes = 0;
};

/// Holds for the whole process, and for those forked from it.
void SetMachineHints(const MachineHints& hints);

/// This process's share: of its CPUs, of physical memory and of each cgroup limit (versions 1 and
/// 2), the part that is left by the other ranks that have the same. `root` stands in front of /proc
/// and /sys.
Machine MachineShare(const std::string& root = "");

}  // namespace feedrail::internal
