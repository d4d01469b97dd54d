#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "feedrail/core/launch.h"

namespace feedrail::internal {

/// What confines a process.
struct Confinement {
  std::vector<int> cpus;  ///< Ascending. Empty if they cannot be read.
  /// The folders of its cgroups and of all their ancestors, whose limits bind it too.
  std::vector<std::string> cgroups;
};

/// `process` is a number or "self". `root` stands in front of /proc and /sys.
Confinement ConfinementOf(const std::string& process, const std::string& root);

/// "" if there is none, or it is hidden.
std::string ParentProcess(const std::string& process, const std::string& root);

/// Of the other ranks that this process's launcher started on this machine, as far as /proc shows
/// them. It does not show ranks that set their variables themselves. May be two seconds old.
std::vector<Confinement> NeighboursOf(const Launch& launch, const std::string& root);

}  // namespace feedrail::internal
