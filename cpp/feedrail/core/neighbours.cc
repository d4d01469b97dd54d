#include "feedrail/core/neighbours.h"

#include <chrono>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <sstream>
#include <tuple>
#include <utility>

namespace feedrail::internal {
namespace {

/// Between a launcher and its ranks are at most a few scripts, or another launcher.
constexpr int kMostGenerations = 6;
constexpr int kMostCpusListed = 1 << 16;

std::string ProcessStatusField(const std::string& process, const std::string& name,
                               const std::string& root) {
  std::ifstream status(root + "/proc/" + process + "/status");
  for (std::string line; std::getline(status, line);) {
    if (!line.starts_with(name)) continue;
    std::string value;
    std::istringstream(line.substr(name.size())) >> value;
    return value;
  }
  return "";
}

/// Of a list such as "0-3,8".
std::vector<int> CpusInList(const std::string& list) {
  std::vector<int> cpus;
  std::istringstream ranges(list);
  for (int first = 0; ranges >> first; ranges.ignore()) {
    int last = first;
    if (ranges.peek() == '-') ranges.ignore() >> last;
    if (first < 0 || last >= kMostCpusListed) return {};
    for (int cpu = first; cpu <= last; ++cpu) cpus.push_back(cpu);
  }
  return cpus;
}

/// Of a list such as "cpu,cpuacct". Version 2 of cgroups names none, and has all.
bool LimitsCpuOrMemory(const std::string& controllers) {
  std::istringstream names(controllers);
  for (std::string name; std::getline(names, name, ',');) {
    if (name == "cpu" || name == "memory") return true;
  }
  return controllers.empty();
}

std::vector<std::string> CgroupFolders(const std::string& process, const std::string& root) {
  std::vector<std::string> folders;
  std::ifstream memberships(root + "/proc/" + process + "/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (!LimitsCpuOrMemory(controllers)) continue;
    if (line.ends_with('/')) line.pop_back();
    std::string mount = root + "/sys/fs/cgroup/";
    mount += controllers;
    for (std::string path = line.substr(second + 1); path.find('/') != std::string::npos;
         path.resize(path.rfind('/'))) {
      folders.push_back(mount + path);
    }
    folders.push_back(mount);
  }
  return folders;
}

/// By the variables that it was started with.
Launch LaunchOfProcess(const std::string& process, const std::string& root) {
  std::string all(1, '\0');
  std::ifstream file(root + "/proc/" + process + "/environ");
  for (std::string entry; std::getline(file, entry, '\0');) all.append(entry).push_back('\0');
  const auto get = [&](const char* name) -> std::string {
    const std::string key = '\0' + std::string(name) + '=';
    const size_t at = all.find(key);
    return at == std::string::npos ? "" : &all[at + key.size()];
  };
  return FindLaunch(get, 0, root);
}

/// A launcher may fork on any thread. A rank has too many threads to look at them all.
void AddChildProcesses(const std::string& process, bool of_all_threads, const std::string& root,
                       std::vector<std::string>& children) {
  const auto add = [&](const std::filesystem::path& thread) {
    std::ifstream list(thread / "children");
    for (std::string child; list >> child;) children.push_back(child);
  };
  const std::filesystem::path threads = root + "/proc/" + process + "/task";
  if (!of_all_threads) {
    add(threads / process);
    return;
  }
  std::error_code error;
  for (std::filesystem::directory_iterator each(threads, error), end; !error && each != end;
       each.increment(error)) {
    add(each->path());
  }
}

std::vector<Confinement> LookForNeighbours(const Launch& own, const std::string& root) {
  // Up to the launcher, which is the first that is no rank itself.
  std::string launcher = ProcessStatusField("self", "Pid:", root);
  for (int up = 0; up < kMostGenerations && LaunchOfProcess(launcher, root).local_rank; ++up) {
    launcher = ParentProcess(launcher, root);
  }
  if (launcher.empty()) return {};

  // A script may bind the program that it starts, so the youngest process speaks for its rank.
  std::map<std::pair<int64_t, int64_t>, std::string> ranks;
  std::vector<std::string> generation{launcher};
  for (int down = 0; down < kMostGenerations; ++down) {
    std::vector<std::string> children;
    for (const std::string& each : generation) AddChildProcesses(each, down == 0, root, children);
    generation.clear();
    for (const std::string& child : children) {
      const Launch other = LaunchOfProcess(child, root);
      if (!other.local_rank || (other.agent == own.agent && other.local_rank == own.local_rank &&
                                other.world == own.world && other.agents == own.agents)) {
        continue;
      }
      generation.push_back(child);
      if (other.world == own.world && other.agents == own.agents) {
        ranks[{other.agent, *other.local_rank}] = child;
      }
    }
  }
  std::vector<Confinement> neighbours;
  for (const auto& [seat, process] : ranks) {
    Confinement found = ConfinementOf(process, root);
    if (!found.cpus.empty()) neighbours.push_back(std::move(found));
  }
  return neighbours;
}

}  // namespace

Confinement ConfinementOf(const std::string& process, const std::string& root) {
  return {CpusInList(ProcessStatusField(process, "Cpus_allowed_list:", root)),
          CgroupFolders(process, root)};
}

std::string ParentProcess(const std::string& process, const std::string& root) {
  const std::string parent = ProcessStatusField(process, "PPid:", root);
  return parent == "0" ? "" : parent;
}

std::vector<Confinement> NeighboursOf(const Launch& launch, const std::string& root) {
  if (!launch.local_rank) return {};
  struct Latest {
    std::mutex mutex;
    std::tuple<int64_t, int64_t, int64_t> key;
    std::chrono::steady_clock::time_point expires;
    std::vector<Confinement> neighbours;
  };
  static auto* const latest = new Latest;  // Threads may outlive static objects.
  // Never waited for: a fork may have left it locked.
  const std::unique_lock lock(latest->mutex, std::try_to_lock);
  if (!lock || !root.empty()) return LookForNeighbours(launch, root);
  const std::tuple key(launch.world, *launch.local_rank, launch.processes());
  if (const auto now = std::chrono::steady_clock::now();
      key != latest->key || now > latest->expires) {
    latest->neighbours = LookForNeighbours(launch, root);
    latest->key = key;
    latest->expires = now + std::chrono::seconds(2);
  }
  return latest->neighbours;
}

}  // namespace feedrail::internal
