#include "feedrail/core/thread_group.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <utility>
#include <vector>

#include "feedrail/core/thread_gpu.h"

namespace feedrail::internal {

namespace {

thread_local std::vector<std::function<void()>>* thread_cleanups = nullptr;

}  // namespace

bool ThreadGroup::AtThreadEnd(std::function<void()> cleanup) {
  if (thread_cleanups != nullptr) thread_cleanups->push_back(std::move(cleanup));
  return thread_cleanups != nullptr;
}

ThreadGroup::~ThreadGroup() {
  for (std::thread& thread : finished_) thread.detach();
}

void ThreadGroup::Spawn(std::string name, std::function<void()> body) {
  std::list<std::thread> finished;
  {
    const std::scoped_lock lock(mutex_);
    std::list<std::thread> fresh(1);
    fresh.front() =
        std::thread([self = shared_from_this(), slot = fresh.begin(), gpu = ThreadGpu::Index(),
                     name = std::move(name), body = std::move(body)]() mutable {
          pthread_setname_np(pthread_self(), name.substr(0, 15).c_str());
          const ThreadGpu inherited(gpu);
          std::vector<std::function<void()>> cleanups;
          thread_cleanups = &cleanups;
          body();
          body = nullptr;
          thread_cleanups = nullptr;
          for (const auto& cleanup : cleanups) cleanup();
          const std::scoped_lock ending(self->mutex_);
          self->finished_.splice(self->finished_.end(), self->running_, slot);
          self->ended_.notify_all();
        });
    running_.splice(running_.end(), fresh);
    finished.swap(finished_);
  }
  for (std::thread& thread : finished) thread.join();
}

bool ThreadGroup::Join(Nanos patience) {
  std::unique_lock lock(mutex_);
  // A user's function may close its own loader, on one of these threads.
  const auto is_caller = [](const std::thread& thread) {
    return thread.get_id() == std::this_thread::get_id();
  };
  const bool ended = ended_.wait_for(lock, std::chrono::nanoseconds(patience),
                                     [&] { return std::ranges::all_of(running_, is_caller); });
  std::list<std::thread> finished = std::move(finished_);
  finished_.clear();
  lock.unlock();
  for (std::thread& thread : finished) thread.join();
  return ended;
}

}  // namespace feedrail::internal
