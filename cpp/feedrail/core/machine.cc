#include "feedrail/core/machine.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <thread>
#include <vector>

namespace feedrail::internal {
namespace {

int AffinityCores() {
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof(set), &set) == 0) return CPU_COUNT(&set);
  return static_cast<int>(std::max(1U, std::thread::hardware_concurrency()));
}

/// The number at the start of a file; 0 if there is none, as in "max".
int64_t ReadNumberFromFile(const std::string& path) {
  int64_t value = 0;
  std::ifstream(path) >> value;
  return value;
}

/// The folders of this process's cgroups and of all their ancestors, whose limits bind it too.
std::vector<std::string> CgroupFolders(const std::string& root) {
  std::vector<std::string> folders;
  std::ifstream memberships(root + "/proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string mount = root + "/sys/fs/cgroup/" + line.substr(first + 1, second - first - 1);
    for (std::string path = line.substr(second + 1); path.find('/') != std::string::npos;
         path.resize(path.rfind('/'))) {
      folders.push_back(mount + path);
    }
    folders.push_back(mount);
  }
  return folders;
}

}  // namespace

Machine MachineShare(const std::string& root) {
  int64_t cores = AffinityCores();
  int64_t memory = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const std::string& folder : CgroupFolders(root)) {
    int64_t quota = 0;
    int64_t period = 0;
    if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
      quota = ReadNumberFromFile(folder + "/cpu.cfs_quota_us");
      period = ReadNumberFromFile(folder + "/cpu.cfs_period_us");
    }
    if (quota > 0 && period > 0) cores = std::min(cores, (quota + period - 1) / period);
    for (const char* name : {"/memory.max", "/memory.limit_in_bytes"}) {
      if (const int64_t limit = ReadNumberFromFile(folder + name); limit > 0) {
        memory = std::min(memory, limit);
      }
    }
  }
  const char* ranks_text = std::getenv("LOCAL_WORLD_SIZE");
  const int64_t ranks =
      ranks_text != nullptr ? std::max<int64_t>(1, std::strtoll(ranks_text, nullptr, 10)) : 1;
  return {.cores = static_cast<int>(std::max<int64_t>(1, cores / ranks)),
          .memory_bytes = memory / ranks};
}

}  // namespace feedrail::internal
