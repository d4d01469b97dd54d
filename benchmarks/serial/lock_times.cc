// Preloaded into a process, adds up the CPU time for which each mutex is held.
// Reading the clock is a system call. What it adds with a warm cache is taken off, so the figures
// are upper bounds.

#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <ctime>

namespace {

/// Only the holder of a mutex writes its times.
struct Entry {
  std::atomic<pthread_mutex_t*> mutex;
  int64_t since;
  int64_t held;
};

std::array<Entry, 1 << 20> entries;
std::atomic<bool> counting = false;
int64_t clock_nanos = 0;

int64_t CpuNanos() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

Entry& EntryOf(pthread_mutex_t* mutex) {
  for (size_t at = reinterpret_cast<uintptr_t>(mutex) * 0x9E3779B97F4A7C15 >> 44;; ++at) {
    Entry& entry = entries[at % entries.size()];
    pthread_mutex_t* found = nullptr;
    if (entry.mutex == mutex || entry.mutex.compare_exchange_strong(found, mutex)) return entry;
  }
}

void Taken(pthread_mutex_t* mutex) {
  if (counting) EntryOf(mutex).since = CpuNanos();
}

void Releasing(pthread_mutex_t* mutex) {
  if (!counting) return;
  Entry& entry = EntryOf(mutex);
  if (entry.since > 0) entry.held += CpuNanos() - entry.since - clock_nanos;
  entry.since = 0;
}

template <typename... Arguments>
int Forward(void* function, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

template <typename... Rest>
int Wait(void* function, pthread_cond_t* condition, pthread_mutex_t* mutex, Rest... rest) {
  Releasing(mutex);
  const int result = Forward(function, condition, mutex, rest...);
  Taken(mutex);
  return result;
}

}  // namespace

extern "C" {

void start_counting() {
  std::array<int64_t, 1000> readings{};
  for (int64_t& reading : readings) {
    const int64_t before = CpuNanos();
    reading = CpuNanos() - before;
  }
  std::ranges::sort(readings);
  clock_nanos = readings[readings.size() / 10];  // The very least is sometimes 0.
  counting = true;
}

/// Stops counting, and returns the time of the mutex that was held longest.
int64_t longest_held_nanos() {
  counting = false;
  return std::ranges::max_element(entries, {}, &Entry::held)->held;
}

int pthread_mutex_lock(pthread_mutex_t* mutex) {
  static void* const next = dlsym(RTLD_NEXT, "pthread_mutex_lock");
  const int result = Forward(next, mutex);
  Taken(mutex);
  return result;
}

int pthread_mutex_unlock(pthread_mutex_t* mutex) {
  static void* const next = dlsym(RTLD_NEXT, "pthread_mutex_unlock");
  Releasing(mutex);
  return Forward(next, mutex);
}

int pthread_cond_wait(pthread_cond_t* condition, pthread_mutex_t* mutex) {
  static void* const next = dlsym(RTLD_NEXT, "pthread_cond_wait");
  return Wait(next, condition, mutex);
}

int pthread_cond_timedwait(pthread_cond_t* condition, pthread_mutex_t* mutex, const timespec* end) {
  static void* const next = dlsym(RTLD_NEXT, "pthread_cond_timedwait");
  return Wait(next, condition, mutex, end);
}

int pthread_cond_clockwait(pthread_cond_t* condition, pthread_mutex_t* mutex, clockid_t clock,
                           const timespec* end) {
  static void* const next = dlsym(RTLD_NEXT, "pthread_cond_clockwait");
  return Wait(next, condition, mutex, clock, end);
}

}  // extern "C"
