#pragma once

#include <cstdint>
#include <ctime>

namespace feedrail::internal {

/// A moment on the monotonic clock, or a duration.
using Nanos = int64_t;

constexpr Nanos kMillisecond = 1'000'000;
constexpr Nanos kSecond = 1'000'000'000;

constexpr int64_t kSecondsPerDay = 86'400;

inline Nanos ReadClock(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return time.tv_sec * kSecond + time.tv_nsec;
}

inline Nanos Now() { return ReadClock(CLOCK_MONOTONIC); }

/// Processor time of the calling thread. A system call: fine per block, too slow per batch.
inline Nanos ThreadCpuTime() { return ReadClock(CLOCK_THREAD_CPUTIME_ID); }

inline double Seconds(Nanos duration) { return static_cast<double>(duration) * 1e-9; }

}  // namespace feedrail::internal
