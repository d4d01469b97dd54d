#include "feedrail/stats/thread_states.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <cstring>

namespace feedrail::internal {
namespace {

std::string ReadTaskFile(pid_t thread, const char* name) {
  const std::string path = "/proc/self/task/" + std::to_string(thread) + "/" + name;
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return "";
  std::array<char, 256> text{};
  const ssize_t size = read(file, text.data(), text.size());
  close(file);
  return {text.data(), static_cast<size_t>(std::max<ssize_t>(size - 1, 0))};
}

/// Python's locks are semaphores, whose first word is 0 and whose second counts the waiters. The
/// kernel does the reading, since the memory may have been freed by now.
bool IsAwaitedSemaphore(uint64_t address) {
  if (address % sizeof(uint64_t) != 0) return false;
  std::array<uint32_t, 2> words{};
  const iovec into{words.data(), sizeof words};
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const iovec from{reinterpret_cast<void*>(address), sizeof words};
  return process_vm_readv(getpid(), &into, 1, &from, 1, 0) < 0 || (words[0] == 0 && words[1] > 0);
}

}  // namespace

std::vector<pid_t> ThreadsOfProcess() {
  std::vector<pid_t> threads;
  DIR* folder = opendir("/proc/self/task");
  if (folder == nullptr) return threads;
  while (const dirent* entry = readdir(folder)) {  // NOLINT(concurrency-mt-unsafe)
    pid_t thread = 0;
    std::from_chars(entry->d_name, entry->d_name + std::strlen(entry->d_name), thread);
    if (thread != 0) threads.push_back(thread);
  }
  closedir(folder);
  return threads;
}

ThreadState StateOfThread(pid_t thread) {
  // "running", or the number of the system call that it is blocked in, and the arguments.
  std::string text = ReadTaskFile(thread, "syscall");
  if (text == "running") return ThreadState::kRunning;
  std::array<uint64_t, 5> fields{};
  char* next = text.data();
  for (uint64_t& field : fields) field = std::strtoull(next, &next, 0);
  const auto [call, address, operation, expected, timeout] = fields;
  if (call != SYS_futex || timeout != 0) return ThreadState::kOther;
  const bool is_python =
      (operation & FUTEX_CLOCK_REALTIME) != 0 && expected == 0 && IsAwaitedSemaphore(address);
  return is_python ? ThreadState::kAwaitsInPython : ThreadState::kAwaitsThread;
}

std::string NameOfThread(pid_t thread) { return ReadTaskFile(thread, "comm"); }

Nanos CpuTimeOfThread(pid_t thread) {
  // As pthread_getcpuclockid makes it, which needs a pthread_t.
  constexpr uint32_t kSchedulerClockOfThread = 6;
  return ReadClock(
      static_cast<clockid_t>((~static_cast<uint32_t>(thread) << 3) | kSchedulerClockOfThread));
}

}  // namespace feedrail::internal
