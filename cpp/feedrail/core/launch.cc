#include "feedrail/core/launch.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <initializer_list>
#include <sstream>
#include <string_view>

namespace feedrail::internal {
namespace {

/// Keeps products of counts far from overflow.
constexpr int64_t kMostLaunched = int64_t{1} << 30;

std::optional<int64_t> LaunchNumber(std::string_view text) {
  int64_t value = 0;
  const char* last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data(), last, value);
  if (error != std::errc() || end != last || value < 0 || value > kMostLaunched) return {};
  return value;
}

/// The first of the variables that holds a number.
std::optional<int64_t> LaunchNumber(const Variables& get,
                                    std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const auto value = LaunchNumber(get(name))) return value;
  }
  return {};
}

Launch LaunchRankedBy(const Variables& get, const char* rank_name, const char* world_name) {
  const auto rank = LaunchNumber(get(rank_name));
  const auto world = LaunchNumber(get(world_name));
  if (rank && world && *rank < *world) return {.rank = *rank, .world = *world};
  const auto shown = [&](const char* name) {
    return get(name).empty() ? "not set" : "'" + get(name) + "'";
  };
  return {.problem = std::string(rank_name) + " must be a number below " + world_name +
                     ", but they are " + shown(rank_name) + " and " + shown(world_name) + "."};
}

std::optional<Launch> MpiLaunch(const Variables& get) {
  // The rank, the world size, the local rank and the local ranks.
  static constexpr std::array<std::array<const char*, 4>, 3> kNames{{
      {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
       "OMPI_COMM_WORLD_LOCAL_SIZE"},
      {"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_RANK",
       "MV2_COMM_WORLD_LOCAL_SIZE"},
      {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
  }};
  for (const auto& [rank, world, local_rank, local_ranks] : kNames) {
    if (get(rank).empty()) continue;
    Launch launch = LaunchRankedBy(get, rank, world);
    launch.local_rank = LaunchNumber(get, {local_rank, "PMI_LOCAL_RANK"});
    launch.local_ranks = LaunchNumber(get, {local_ranks, "PMI_LOCAL_SIZE"}).value_or(0);
    return launch;
  }
  return {};
}

/// In a list such as "2(x3),1", which has two tasks on each of three nodes, and one on a fourth.
int64_t SlurmTasksOnNode(const std::string& list, int64_t node) {
  std::istringstream items(list);
  for (std::string item; std::getline(items, item, ',');) {
    const size_t mark = item.ends_with(')') ? item.find("(x") : std::string::npos;
    const auto tasks = LaunchNumber(item.substr(0, mark));
    const auto nodes =
        mark == std::string::npos ? 1 : LaunchNumber(item.substr(mark + 2, item.size() - mark - 3));
    if (!tasks || !nodes) return 0;
    if (node < *nodes) return *tasks;
    node -= *nodes;
  }
  return 0;
}

/// `srun -n 4 --pty bash` starts four shells, of which three find no input and end.
bool IsInteractiveShell(const std::string& process) {
  static constexpr std::array<std::string_view, 8> kShells{"sh",   "bash", "zsh", "fish",
                                                           "dash", "ksh",  "csh", "tcsh"};
  std::ifstream command(process + "/cmdline");
  std::string word;
  std::getline(command, word, '\0');
  if (std::ranges::count(kShells, word.substr(word.find_last_of("/-") + 1)) == 0) return false;
  while (std::getline(command, word, '\0')) {
    if (!word.starts_with('-')) return false;
  }
  return true;
}

/// A batch script and salloc's shell have SLURM_NTASKS and may have SLURM_PROCID, yet run once.
bool IsSlurmTask(const Variables& get, const std::string& root) {
  const std::string rank = get("SLURM_PROCID");
  if (rank != "0") return !rank.empty();
  if (const auto task = LaunchNumber(get("SLURM_TASK_PID"));
      task && IsInteractiveShell(root + "/proc/" + std::to_string(*task))) {
    return false;
  }
  // The steps that srun did not start are numbered from just below 2^32.
  if (const std::string step = get("SLURM_STEP_ID"); !step.empty()) {
    return LaunchNumber(step).has_value();
  }
  return !get("SLURM_STEP_NUM_TASKS").empty() || !get("SLURM_STEP_TASKS_PER_NODE").empty();
}

std::optional<Launch> SlurmLaunch(const Variables& get, const std::string& root) {
  if (!IsSlurmTask(get, root)) return {};
  const auto either = [&](const char* step, const char* job) {
    return get(step).empty() ? job : step;
  };
  Launch launch =
      LaunchRankedBy(get, "SLURM_PROCID", either("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"));
  launch.local_rank = LaunchNumber(get("SLURM_LOCALID"));
  launch.local_ranks =
      SlurmTasksOnNode(get(either("SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE")),
                       LaunchNumber(get("SLURM_NODEID")).value_or(0));
  launch.granted_cpus =
      LaunchNumber(get("SLURM_CPUS_ON_NODE"))
          .value_or(LaunchNumber(get("SLURM_CPUS_PER_TASK")).value_or(0) * launch.local_ranks);
  return launch;
}

/// `srun --mpi=pmi2`, or a script that copies SLURM_PROCID to RANK, names one launch twice.
Launch LaunchWithin(Launch inner, const std::optional<Launch>& outer) {
  if (!outer || outer->rank != inner.rank || outer->world != inner.world) return inner;
  if (!inner.local_rank) inner.local_rank = outer->local_rank;
  if (inner.local_ranks == 0) inner.local_ranks = outer->local_ranks;
  inner.granted_cpus = outer->granted_cpus;
  return inner;
}

std::optional<Launch> ClusterLaunch(const Variables& get, const std::string& root) {
  const std::optional<Launch> mpi = MpiLaunch(get);
  const std::optional<Launch> slurm = SlurmLaunch(get, root);
  return mpi ? LaunchWithin(*mpi, slurm) : slurm;
}

/// Of torchrun, and of all that follow it: Accelerate, DeepSpeed, Ray Train and Kubeflow.
Launch TorchLaunch(const Variables& get, const std::optional<Launch>& cluster) {
  Launch launch = LaunchRankedBy(get, "RANK", "WORLD_SIZE");
  launch.local_ranks = LaunchNumber(get("LOCAL_SIZE")).value_or(0);
  if (!cluster || get("TORCHELASTIC_RUN_ID").empty()) return LaunchWithin(launch, cluster);
  launch.agents = std::max<int64_t>(1, cluster->local_ranks);
  launch.agent = cluster->local_rank.value_or(0);
  launch.granted_cpus = cluster->granted_cpus;
  return launch;
}

/// Lightning tells neither the rank nor the number of nodes. Its nodes have equally many ranks.
Launch LightningLaunch(const Variables& get, int64_t local_ranks) {
  Launch launch = LaunchRankedBy(get, "LOCAL_RANK", "WORLD_SIZE");
  if (launch.world == 0) return launch;
  const auto node = LaunchNumber(get("NODE_RANK"));
  if (node && local_ranks == 0) {
    launch.local_ranks = launch.world / (*node + 1);
    launch.guesses_local_ranks = true;
  }
  if (node && (*node == 0 || local_ranks > 0)) {
    launch.rank += *node * local_ranks;
    if (launch.rank < launch.world) return launch;
  }
  launch.problem = "NODE_RANK '" + get("NODE_RANK") + "' and LOCAL_RANK '" + get("LOCAL_RANK") +
                   "' do not tell which of " + get("WORLD_SIZE") +
                   " ranks this is, without RANK or the right LOCAL_WORLD_SIZE.";
  return launch;
}

Launch InnermostLaunch(const Variables& get, int64_t local_ranks, const std::string& root) {
  const std::optional<Launch> cluster = ClusterLaunch(get, root);
  if (!get("RANK").empty()) return TorchLaunch(get, cluster);
  if (get("WORLD_SIZE").empty()) return cluster.value_or(Launch());
  if (cluster && cluster->world == LaunchNumber(get("WORLD_SIZE"))) return *cluster;
  if (get("NODE_RANK").empty()) return LaunchRankedBy(get, "RANK", "WORLD_SIZE");
  // Without LOCAL_RANK, Lightning has yet to start this node's ranks.
  return get("LOCAL_RANK").empty() ? Launch() : LightningLaunch(get, local_ranks);
}

}  // namespace

std::string OwnVariable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

Launch FindLaunch(const Variables& variables, int64_t local_ranks, const std::string& root) {
  if (const auto given = LaunchNumber(variables("LOCAL_WORLD_SIZE")); given > 0) {
    local_ranks = given.value_or(0);
  }
  Launch launch = InnermostLaunch(variables, local_ranks, root);
  if (local_ranks > 0) launch.local_ranks = local_ranks;
  if (const auto given = LaunchNumber(variables("LOCAL_RANK"))) launch.local_rank = given;
  return launch;
}

}  // namespace feedrail::internal
