#pragma once

// What the kernel tells about the other threads of this process.

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

#include "feedrail/core/clock.h"

namespace feedrail::internal {

enum class ThreadState : uint8_t {
  kRunning,         ///< Or ready to.
  kAwaitsThread,    ///< With no time limit, as a native library's caller waits for its pool.
  kAwaitsInPython,  ///< The same on one of Python's locks, which as often stands for I/O.
  kOther,           ///< In a sleep, a read, a poll or a timed wait; gone; or not told.
};

std::vector<pid_t> ThreadsOfProcess();
ThreadState StateOfThread(pid_t thread);
/// A new thread has that of the one which started it. Empty if it is gone.
std::string NameOfThread(pid_t thread);
/// 0 if it is gone.
Nanos CpuTimeOfThread(pid_t thread);

}  // namespace feedrail::internal
