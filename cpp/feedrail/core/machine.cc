#include "feedrail/core/machine.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <thread>
#include <utility>
#include <vector>

#include "feedrail/core/launch.h"
#include "feedrail/core/neighbours.h"

namespace feedrail::internal {
namespace {

std::atomic<int64_t> hinted_local_ranks = 0;
std::atomic<int64_t> hinted_cores = 0;
std::atomic<int64_t> hinted_memory_bytes = 0;

std::vector<int> AffinityCpus() {
  cpu_set_t set;
  const bool is_known = sched_getaffinity(0, sizeof(set), &set) == 0;
  const int count =
      is_known ? CPU_SETSIZE : static_cast<int>(std::max(1U, std::thread::hardware_concurrency()));
  std::vector<int> cpus;
  for (int cpu = 0; cpu < count; ++cpu) {
    if (!is_known || CPU_ISSET(cpu, &set)) cpus.push_back(cpu);
  }
  return cpus;
}

/// The number at the start of a file; 0 if there is none, as in "max".
int64_t ReadNumberFromFile(const std::string& path) {
  int64_t value = 0;
  std::ifstream(path) >> value;
  return value;
}

/// Divides what this process may use among the ranks that may use it too.
class MachineSharers {
 public:
  MachineSharers(Launch launch, const std::string& root)
      : launch_(std::move(launch)), all_(launch_.processes()), root_(root) {
    if (all_ > 1) neighbours_ = NeighboursOf(launch_, root);
  }

  int64_t all() const { return all_; }

  int64_t CoresOf(const std::vector<int>& cpus) const {
    const int64_t own = std::ssize(cpus);
    if (all_ == 1) return own;
    if (neighbours_.empty()) {
      // The ranks are taken to be spread evenly over the CPUs that they were all given.
      const int64_t pool = std::max(own, PoolOfCpus());
      return std::min(own, pool / all_);
    }
    double cores = 0;
    for (const int cpu : cpus) {
      cores += 1 / With([&](const Confinement& other) {
                 return std::ranges::binary_search(other.cpus, cpu);
               });
    }
    return RoundedDown(cores);
  }

  int64_t PartOf(int64_t limit, const std::string& cgroup) const {
    if (neighbours_.empty()) {
      const bool is_of_a_task =
          cgroup.find("/step_") != std::string::npos && cgroup.find("/task_") != std::string::npos;
      if (!is_of_a_task) return limit / all_;
      return OwnVariable("TORCHELASTIC_RUN_ID").empty() ? limit : limit / (all_ / launch_.agents);
    }
    return RoundedDown(static_cast<double>(limit) / With([&](const Confinement& other) {
                         return std::ranges::count(other.cgroups, cgroup) > 0;
                       }));
  }

 private:
  static int64_t RoundedDown(double value) { return static_cast<int64_t>(value + 1e-6); }

  /// This rank and those that have something too. Those unseen are taken to be like the rest.
  template <typename Has>
  double With(Has has) const {
    const auto seen = static_cast<double>(std::ranges::count_if(neighbours_, has));
    return 1 + seen * static_cast<double>(all_ - 1) / static_cast<double>(neighbours_.size());
  }

  int64_t PoolOfCpus() const {
    if (launch_.granted_cpus > 0) return launch_.granted_cpus;
    // Ranks that only a framework knows of began with the CPUs of the process that started them.
    if (hinted_local_ranks == 0) return 0;
    return std::ssize(ConfinementOf(ParentProcess("self", root_), root_).cpus);
  }

  Launch launch_;
  int64_t all_;
  std::string root_;
  std::vector<Confinement> neighbours_;
};

}  // namespace

void SetMachineHints(const MachineHints& hints) {
  hinted_local_ranks = hints.local_ranks;
  hinted_cores = hints.reserved_cores;
  hinted_memory_bytes = hints.reserved_memory_bytes;
}

Machine MachineShare(const std::string& root) {
  const MachineSharers sharers(FindLaunch(OwnVariable, hinted_local_ranks, root), root);
  const Confinement own = ConfinementOf("self", root);
  const int64_t physical = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  int64_t cores = sharers.CoresOf(root.empty() || own.cpus.empty() ? AffinityCpus() : own.cpus);
  int64_t memory = physical / sharers.all();
  for (const std::string& folder : own.cgroups) {
    int64_t quota = 0;
    int64_t period = 0;
    if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
      quota = ReadNumberFromFile(folder + "/cpu.cfs_quota_us");
      period = ReadNumberFromFile(folder + "/cpu.cfs_period_us");
    }
    if (quota > 0 && period > 0) {
      cores = std::min(cores, sharers.PartOf((quota + period - 1) / period, folder));
    }
    for (const char* name : {"/memory.max", "/memory.limit_in_bytes"}) {
      if (const int64_t limit = ReadNumberFromFile(folder + name); limit > 0 && limit < physical) {
        memory = std::min(memory, sharers.PartOf(limit, folder));
      }
    }
  }
  if (const int64_t reserved = hinted_cores; reserved > 0) cores = std::min(cores, reserved);
  if (const int64_t bytes = hinted_memory_bytes; bytes > 0) memory = std::min(memory, bytes);
  return {.cores = static_cast<int>(std::max<int64_t>(1, cores)), .memory_bytes = memory};
}

}  // namespace feedrail::internal
