#include "feedrail/stats/library_threads.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "feedrail/stats/run_stats.h"
#include "feedrail/stats/thread_states.h"

namespace feedrail::internal {
namespace {

constexpr Nanos kFirstSampleAfter = kMillisecond;
constexpr Nanos kUsualSampleInterval = 10 * kMillisecond;
/// Sampling takes at most one part in this many of a core, however often its thread starts anew.
constexpr int64_t kSamplingPatience = 200;
/// It may save up its share of this long, for the close samples at a run's start.
constexpr Nanos kSamplingSavings = 1000 * kMillisecond;
constexpr size_t kMostSampledCalls = 8;
/// A short call is judged by the samples of at least this long.
constexpr Nanos kSampleMemory = 100 * kMillisecond;
/// On a crowded machine, a thread that wants a core may go without for about this long.
constexpr Nanos kLongestCoreWait = 500 * kMillisecond;

/// The engine's threads that run users' code. A thread that such code starts has the same name.
constexpr std::array<std::string_view, 4> kCallerThreadNames = {"feedrail-user", "feedrail-batch",
                                                                "feedrail-final", "feedrail-work"};

/// Estimates, summed over the calls of one piece of code.
struct CallSamples {
  double wall = 0;
  double blocked = 0;
  double served = 0;  ///< The part of `blocked` in which other threads worked for the call.
  double cpu = 0;     ///< Of those threads.
};

struct CodeAccount {
  CallSamples total;
  CallSamples newer;  ///< `total` at `rotated`.
  CallSamples older;  ///< And at the time before.
  Nanos rotated = Now();
  Nanos loop_total = 0;  ///< This and the next are as they were last seen.
  Nanos loop_steps = 0;
};

/// The work that some threads have done since the last sample.
struct PoolWork {
  Nanos cpu = 0;
  bool is_busy = false;
};

/// Follows the threads that are neither the engine's nor callers.
class OtherThreads {
 public:
  struct Work {
    PoolWork all;
    PoolWork started_by_calls;
  };

  /// `interval` has passed since the last look. With `loop_waited`, the loop did little in it.
  Work Look(const std::set<pid_t>& callers, Nanos interval, bool loop_waited) {
    Work work;
    has_any_ = false;
    std::map<pid_t, Known> present;
    const Nanos now = Now();
    const pid_t main = getpid();
    const pid_t self = gettid();
    for (const pid_t id : ThreadsOfProcess()) {
      if (id == main || id == self || callers.contains(id)) continue;
      Known& thread = present[id] = known_[id];
      if (thread.origin == Origin::kEngine) continue;
      const Nanos cpu = CpuTimeOfThread(id);
      const Nanos used = std::clamp<Nanos>(cpu - std::exchange(thread.cpu, cpu), 0, interval);
      if (!has_looked_) continue;
      if (used > 0) thread.last_ran = now;
      if (now - thread.last_ran > kLongestCoreWait) continue;
      // By then it has given itself a name, if it does.
      if (thread.origin == Origin::kUnknown && cpu > kMillisecond / 2) thread.origin = OriginOf(id);
      if (thread.origin == Origin::kUnknown || thread.origin == Origin::kEngine) continue;
      has_any_ = true;
      const bool is_busy = 2 * used > interval || StateOfThread(id) == ThreadState::kRunning;
      if (loop_waited) thread.works_for_calls = is_busy || 8 * used > interval;
      if (!thread.works_for_calls.value_or(thread.origin == Origin::kCall)) continue;
      const auto add = [&](PoolWork& pool) { pool = {pool.cpu + used, pool.is_busy || is_busy}; };
      add(work.all);
      if (thread.origin == Origin::kCall) add(work.started_by_calls);
    }
    known_ = std::move(present);
    has_looked_ = true;
    return work;
  }

  /// Whether the last look found one that had run of late.
  bool has_any() const { return has_any_; }

 private:
  enum class Origin : uint8_t { kUnknown, kEngine, kCall, kElsewhere };

  struct Known {
    Origin origin = Origin::kUnknown;
    Nanos cpu = 0;
    Nanos last_ran = 0;
    std::optional<bool> works_for_calls;
  };

  static Origin OriginOf(pid_t thread) {
    const std::string name = NameOfThread(thread);
    if (std::ranges::count(kCallerThreadNames, name) > 0) return Origin::kCall;
    return name.starts_with("feedrail-") ? Origin::kEngine : Origin::kElsewhere;
  }

  std::map<pid_t, Known> known_;
  bool has_looked_ = false;
  bool has_any_ = false;
};

/// Whether it has done next to nothing else since this was last asked for the account.
bool LoopHasWaited(const RunStats& stats, CodeAccount& account) {
  const IteratorReport loop = stats.Snapshot().iterator;
  const Nanos total = loop.total - std::exchange(account.loop_total, loop.total);
  const Nanos steps = loop.user - std::exchange(account.loop_steps, loop.user);
  return loop.is_job || loop.batches == 0 || 10 * steps < total;
}

}  // namespace

struct WatchedCall::Entry {
  ThreadWatch* watch;
  const RunStats* stats;
  pid_t thread;
  std::shared_ptr<CodeAccount> account;
  CallSamples before;
};

/// One for the process. Its thread runs while there are calls, and ends with the last caller's.
class ThreadWatch {
 public:
  using Entry = WatchedCall::Entry;

  /// A forked child has neither the thread nor a use for the lock, so it leaves them be.
  static ThreadWatch& Get() {
    static std::atomic<ThreadWatch*> current = nullptr;
    ThreadWatch* watch = current.load();
    if (watch != nullptr && watch->process_ == getpid()) return *watch;
    auto fresh = std::make_unique<ThreadWatch>();
    return current.compare_exchange_strong(watch, fresh.get()) ? *fresh.release() : *watch;
  }

  std::shared_ptr<Entry> Enter(const RunStats& stats, int code) {
    thread_local Caller caller;
    const std::scoped_lock lock(mutex_);
    if (std::exchange(caller.watch, this) != this) callers_.insert(caller.id = gettid());
    std::shared_ptr<CodeAccount>& account = accounts_[{stats.started(), code}];
    if (!account) account = std::make_shared<CodeAccount>();
    last_entered_ = Now();
    if (!is_sampling_) Start();
    return calls_.emplace_back(
        std::make_shared<Entry>(Entry{this, &stats, caller.id, account, account->older}));
  }

  void Leave(const std::shared_ptr<Entry>& entry) {
    if (!IsOfThisProcess()) return;
    const std::scoped_lock lock(mutex_);
    std::erase(calls_, entry);
  }

  CallSamples SamplesOf(const Entry& entry) {
    if (!IsOfThisProcess()) return {};
    const std::scoped_lock lock(mutex_);
    const CallSamples& now = entry.account->total;
    return {now.wall - entry.before.wall, now.blocked - entry.before.blocked,
            now.served - entry.before.served, now.cpu - entry.before.cpu};
  }

 private:
  struct Caller {
    ThreadWatch* watch = nullptr;
    pid_t id = 0;

    ~Caller() {
      if (watch != nullptr && watch->IsOfThisProcess()) watch->Forget(id);
    }
  };

  struct SampledCall {
    pid_t thread;
    std::shared_ptr<CodeAccount> account;
    ThreadState state = ThreadState::kOther;
  };

  bool IsOfThisProcess() const { return process_ == getpid(); }

  /// Needs the mutex, which a thread that has ended by itself does not take again.
  void Start() {
    if (thread_.joinable()) thread_.join();
    is_sampling_ = true;
    try {
      thread_ = std::thread([this, turn = turn_] { Run(turn); });
    } catch (const std::system_error&) {
      is_sampling_ = false;  // The calls can do without.
    }
  }

  void Forget(pid_t caller) {
    std::unique_lock lock(mutex_);
    callers_.erase(caller);
    if (!calls_.empty()) return;
    ++turn_;
    is_sampling_ = false;
    std::thread ending = std::move(thread_);
    lock.unlock();
    wake_.notify_all();
    if (ending.joinable()) ending.join();
  }

  void Run(int64_t turn) {
    pthread_setname_np(pthread_self(), "feedrail-watch");
    OtherThreads others;
    Nanos last = 0;
    Nanos pause = 0;
    std::unique_lock lock(mutex_);
    while (!wake_.wait_for(lock, std::chrono::nanoseconds(std::max(pause, paid_off_ - Now())),
                           [&] { return turn != turn_; })) {
      if (calls_.empty() && Now() - last_entered_ > kSampleMemory) {
        is_sampling_ = false;
        return;
      }
      const Nanos cpu = ThreadCpuTime();
      const Nanos now = Now();
      if (pause > 0) {
        Sample(others, now - last, lock);
      } else {
        lock.unlock();
        others.Look({}, 0, false);
        lock.lock();
      }
      last = now;
      paid_off_ =
          std::max(paid_off_, now - kSamplingSavings) + kSamplingPatience * (ThreadCpuTime() - cpu);
      pause = std::clamp(2 * pause, kFirstSampleAfter, kUsualSampleInterval);
    }
  }

  /// Lets go of the lock while it asks the kernel.
  void Sample(OtherThreads& others, Nanos interval, std::unique_lock<std::mutex>& lock) {
    std::vector<SampledCall> sampled;
    const size_t count = calls_.size();
    const size_t picks = std::min(count, kMostSampledCalls);
    const RunStats* asked = nullptr;
    bool loop_waited = false;
    for (size_t i = 0; i < picks; ++i) {
      const Entry& call = *calls_[(samples_ + i * count / picks) % count];
      sampled.push_back({call.thread, call.account});
      if (others.has_any() && !loop_waited && std::exchange(asked, call.stats) != call.stats) {
        loop_waited = LoopHasWaited(*call.stats, *call.account);
      }
    }
    ++samples_;
    const std::set<pid_t> callers = callers_;
    lock.unlock();
    for (SampledCall& call : sampled) call.state = StateOfThread(call.thread);
    const OtherThreads::Work work = others.Look(callers, interval, loop_waited);
    lock.lock();
    if (picks > 0) Credit(sampled, work, static_cast<double>(interval * count) / picks);
    Age();
  }

  /// Each of the calls stands for `wall` of all calls' time.
  static void Credit(const std::vector<SampledCall>& calls, const OtherThreads::Work& work,
                     double wall) {
    const bool has_waiters =
        std::ranges::count(calls, ThreadState::kAwaitsThread, &SampledCall::state) > 0;
    const PoolWork& pool = has_waiters ? work.all : work.started_by_calls;
    const auto is_served = [&](const SampledCall& call) {
      return has_waiters ? call.state == ThreadState::kAwaitsThread
                         : call.state != ThreadState::kOther;
    };
    const auto served = static_cast<double>(std::ranges::count_if(calls, is_served));
    for (const SampledCall& call : calls) {
      CallSamples& total = call.account->total;
      const bool is_blocked = call.state != ThreadState::kRunning;
      total.wall += wall;
      if (is_blocked) total.blocked += wall;
      if (!is_served(call)) continue;
      total.cpu += static_cast<double>(pool.cpu) / served;
      if (is_blocked && pool.is_busy) total.served += wall;
    }
  }

  void Age() {
    const Nanos now = Now();
    std::erase_if(accounts_, [&](const auto& item) {
      CodeAccount& account = *item.second;
      if (now - account.rotated < kSampleMemory) return false;
      const bool is_unused =
          item.second.use_count() == 1 && account.total.wall == account.older.wall;
      account.older = std::exchange(account.newer, account.total);
      account.rotated = now;
      return is_unused;
    });
  }

  const pid_t process_ = getpid();
  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<std::shared_ptr<Entry>> calls_;
  std::set<pid_t> callers_;
  std::map<std::pair<Nanos, int>, std::shared_ptr<CodeAccount>> accounts_;
  std::thread thread_;
  bool is_sampling_ = false;
  int64_t turn_ = 0;  ///< A sampling thread ends when it changes.
  size_t samples_ = 0;
  Nanos last_entered_ = 0;
  Nanos paid_off_ = 0;  ///< When the samples so far have become their share of the time.
};

WatchedCall::WatchedCall(const RunStats& stats, int code)
    : entry_(ThreadWatch::Get().Enter(stats, code)) {}

WatchedCall::~WatchedCall() { entry_->watch->Leave(entry_); }

void WatchedCall::AddLibraryThreads(Nanos wall, Nanos& cpu, Nanos& core_wait) const {
  const CallSamples seen = entry_->watch->SamplesOf(*entry_);
  if (seen.wall <= 0) return;
  const auto blocked = static_cast<double>(std::max<Nanos>(0, wall - cpu - core_wait));
  const double served = seen.blocked > 0 ? blocked * seen.served / seen.blocked : 0;
  const double computed = static_cast<double>(wall) * seen.cpu / seen.wall;
  cpu += static_cast<Nanos>(computed);
  core_wait += static_cast<Nanos>(std::max(0.0, served - computed));
}

}  // namespace feedrail::internal
