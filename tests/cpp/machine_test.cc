#include "feedrail/core/machine.h"

#include <cstdlib>
#include <map>
#include <random>
#include <vector>

#include "feedrail/core/launch.h"
#include "support.h"

namespace feedrail::internal {
namespace {

using LaunchVariables = std::map<std::string, std::string>;

LaunchVariables MpiRankOf(int rank, int ranks) {
  return {{"PMI_RANK", std::to_string(rank)},
          {"PMI_SIZE", std::to_string(ranks)},
          {"MPI_LOCALRANKID", std::to_string(rank)},
          {"MPI_LOCALNRANKS", std::to_string(ranks)}};
}

/// A made-up /proc, in which process 1 is the launcher and 100 is this one.
class MadeUpProcesses : public TempFolder {
 public:
  MadeUpProcesses(LaunchVariables own, const std::string& cpus, const std::string& cgroup = "/")
      : own_(std::move(own)) {
    for (const auto& [name, value] : own_) setenv(name.c_str(), value.c_str(), 1);
    Add(1, 0, {}, "0-63");
    Add(100, 1, own_, cpus, cgroup);
    std::filesystem::create_directory_symlink("100", path() + "/proc/self");
  }
  ~MadeUpProcesses() {
    for (const auto& [name, value] : own_) unsetenv(name.c_str());
  }

  void Add(int id, int parent, const LaunchVariables& variables, const std::string& cpus,
           const std::string& cgroup = "/") {
    const std::string name = std::to_string(id);
    const std::string above = std::to_string(parent);
    std::string environment;
    for (const auto& [key, value] : variables) {
      environment.append(key).append("=").append(value).push_back('\0');
    }
    Write("proc/" + name + "/environ", environment);
    Write("proc/" + name + "/cgroup", "0::" + cgroup + "\n");
    Write("proc/" + name + "/status",
          "Pid:\t" + name + "\nPPid:\t" + above + "\nCpus_allowed_list:\t" + cpus + "\n");
    Write("proc/" + above + "/task/" + above + "/children", children_[parent] += name + " ");
  }

  Machine Share() const { return MachineShare(path()); }

 private:
  LaunchVariables own_;
  std::map<int, std::string> children_;
};

/// Of the first rank. "" is a rank that /proc does not show.
int CoresWhenBoundTo(const std::vector<std::string>& cpus) {
  const int ranks = static_cast<int>(cpus.size());
  MadeUpProcesses machine(MpiRankOf(0, ranks), cpus[0]);
  for (int rank = 1; rank < ranks; ++rank) {
    if (!cpus[rank].empty()) machine.Add(100 + rank, 1, MpiRankOf(rank, ranks), cpus[rank]);
  }
  return machine.Share().cores;
}

}  // namespace

TEST_CASE("CPUs are divided only among the ranks that may run on them") {
  CHECK(CoresWhenBoundTo({"0-63", "0-63", "0-63"}) == 21);
  CHECK(CoresWhenBoundTo({"0-7,32-39", "8-15,40-47", "16-23,48-55", "24-31,56-63"}) == 16);
  CHECK(CoresWhenBoundTo({"0-31", "32-63", "0-31", "32-63"}) == 16);
  CHECK(CoresWhenBoundTo({"0-29", "0-29", "0-29", "30-59"}) == 10);
  CHECK(CoresWhenBoundTo({"4-11", "4-11"}) == 4);  // a container's cpuset
  CHECK(CoresWhenBoundTo({"0-7", "4-11"}) == 6);
  CHECK(CoresWhenBoundTo({"3", "3"}) == 1);
}

TEST_CASE("ranks that cannot be seen are like the rest, or else share every CPU") {
  CHECK(CoresWhenBoundTo({"0-15", "16-31", "", ""}) == 16);
  CHECK(CoresWhenBoundTo({"0-15", "0-15", "", ""}) == 4);
  CHECK(CoresWhenBoundTo({"0-15", "", "", ""}) == 4);
}

TEST_CASE("a rank is bound as the program that its script starts, and other jobs do not count") {
  MadeUpProcesses machine(MpiRankOf(0, 2), "0-31");
  machine.Add(101, 1, MpiRankOf(1, 2), "0-63");
  machine.Add(102, 101, MpiRankOf(1, 2), "32-63");
  machine.Add(103, 1, MpiRankOf(2, 3), "0-31");
  machine.Add(104, 100, MpiRankOf(0, 2), "0-31");
  CHECK(machine.Share().cores == 32);
}

TEST_CASE("a cgroup's limit is divided among the ranks in it") {
  MadeUpProcesses machine(MpiRankOf(0, 2), "0-63", "/job/first");
  machine.Add(101, 1, MpiRankOf(1, 2), "0-63", "/job/second");
  machine.Write("sys/fs/cgroup/job/first/memory.max", "3000");
  machine.Write("sys/fs/cgroup/job/first/cpu.max", "600000 100000");
  CHECK(machine.Share().cores == 6);
  CHECK(machine.Share().memory_bytes == 3000);
  machine.Write("sys/fs/cgroup/job/memory.max", "4000");
  machine.Write("sys/fs/cgroup/job/cpu.max", "800000 100000");
  CHECK(machine.Share().cores == 4);
  CHECK(machine.Share().memory_bytes == 2000);
}

TEST_CASE("SLURM's variables and cgroups tell the share where the other tasks are hidden") {
  const LaunchVariables task{{"SLURM_PROCID", "1"},
                             {"SLURM_LOCALID", "1"},
                             {"SLURM_STEP_NUM_TASKS", "4"},
                             {"SLURM_STEP_TASKS_PER_NODE", "4"},
                             {"SLURM_CPUS_ON_NODE", "32"}};
  for (const char* cpus : {"8-15", "0-15", "0-31"}) {
    const MadeUpProcesses machine(task, cpus, "/job_7/step_0/user/task_1");
    machine.Write("sys/fs/cgroup/job_7/memory.max", "8000");
    CHECK(machine.Share().cores == 8);
    CHECK(machine.Share().memory_bytes == 2000);
    machine.Write("sys/fs/cgroup/job_7/step_0/user/task_1/memory.max", "1000");
    CHECK(machine.Share().memory_bytes == 1000);
  }
}

TEST_CASE("a framework's count of ranks and its reservation narrow the share") {
  for (const char* cpus : {"0-63", "16-31"}) {
    const MadeUpProcesses machine({}, cpus);
    SetMachineHints({.local_ranks = 4});
    const Machine divided = machine.Share();
    SetMachineHints({.local_ranks = 4, .reserved_cores = 3, .reserved_memory_bytes = 5000});
    const Machine reserved = machine.Share();
    SetMachineHints({});
    CHECK(divided.cores == 16);
    CHECK(reserved.cores == 3);
    CHECK(reserved.memory_bytes == 5000);
  }
}

TEST_CASE("any variables give a rank within its world, or a reason") {
  const std::vector<std::string> pieces{"0", "1", "2", "7", "(x", ")", ",", "-", "1073741824", " "};
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (int round = 0; round < 20000; ++round) {
    LaunchVariables drawn;
    const Launch launch = FindLaunch(
        [&](const char* name) {
          const auto [value, is_new] = drawn.try_emplace(name);
          const size_t length = is_new && random() % 2 == 0 ? 1 + random() % 2 * (random() % 6) : 0;
          for (size_t i = 0; i < length; ++i) value->second += pieces[random() % pieces.size()];
          return value->second;
        },
        0, "/nowhere");
    REQUIRE((!launch.problem.empty() || launch.rank < std::max<int64_t>(1, launch.world)));
    REQUIRE(launch.processes() >= 1);
  }
}

TEST_CASE("the tightest cgroup v2 limit among the ancestors applies") {
  const TempFolder root;
  root.Write("proc/self/cgroup", "0::/pod/job\n");
  root.Write("sys/fs/cgroup/pod/job/cpu.max", "max 100000\n");
  root.Write("sys/fs/cgroup/pod/job/memory.max", "max\n");
  root.Write("sys/fs/cgroup/pod/cpu.max", "50000 100000\n");
  root.Write("sys/fs/cgroup/pod/memory.max", "268435456\n");
  const Machine machine = MachineShare(root.path());
  CHECK(machine.cores == 1);
  CHECK(machine.memory_bytes == 268435456);
}

TEST_CASE("cgroup v1 limits apply, also when the container sees only its own folder") {
  const TempFolder root;
  root.Write("proc/self/cgroup", "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n");
  root.Write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "100000\n");
  root.Write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  root.Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "134217728\n");
  const Machine machine = MachineShare(root.path());
  CHECK(machine.cores == 1);
  CHECK(machine.memory_bytes == 134217728);
}

TEST_CASE("an unlimited cgroup leaves the machine's size") {
  const TempFolder root;
  const Machine whole = MachineShare(root.path());
  root.Write("proc/self/cgroup", "3:cpu:/\n");
  root.Write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  root.Write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  CHECK(MachineShare(root.path()).cores == whole.cores);
}

}  // namespace feedrail::internal
