#include "bindings/gil.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <map>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "bindings/current_gpu.h"
#include "bindings/errors.h"
#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/thread_group.h"

namespace feedrail::internal {
namespace {

std::atomic<bool> exiting = false;
std::atomic<bool> shutting_down = false;
std::atomic<int> entering = 0;  ///< Threads that passed the check and do not have the GIL yet.
const int kResetsAfterFork = pthread_atfork(nullptr, nullptr, [] { entering = 0; });

/// A finalising interpreter ends other threads by unwinding them when they ask for the GIL, which
/// would run our destructors without it. This stops the unwinding in the innermost frame.
template <typename Call>
void ParkIfKilled(const Call& call) {
  struct Park {
    bool returned = false;
    ~Park() {
      while (!returned) pause();
    }
  } park;
  call();
  park.returned = true;
}

struct Dropped {
  PyObject* object;
  Dropped* next;
};
std::atomic<Dropped*> dropped = nullptr;

/// Python ignores what is raised in a finaliser, so a Ctrl-C that is handled there would be lost.
/// This handles signals before each object, and returns -1 with what a handler raised.
int ReleaseDropped(void* /*unused*/ = nullptr) {
  std::optional<nb::python_error> interrupt;
  for (Dropped* node = dropped.exchange(nullptr); node != nullptr;) {
    if (!interrupt && PyErr_CheckSignals() != 0) interrupt.emplace();
    ParkIfKilled([&] { Py_DECREF(node->object); });
    delete std::exchange(node, node->next);
  }
  if (!interrupt) return 0;
  interrupt->restore();
  return -1;
}

/// The main thread, which alone handles signals, leaves it to the pending call, which can raise.
void ReleaseOffMainThread() {
  if (dropped.load(std::memory_order_relaxed) != nullptr && gettid() != getpid()) ReleaseDropped();
}

void Drop(void* pointer) {
  if (shutting_down) return;
  auto* object = static_cast<PyObject*>(pointer);
  if (PyGILState_Check() != 0) return ParkIfKilled([&] { Py_DECREF(object); });
  Dropped* first = dropped.load();
  auto* node = new Dropped{object, first};
  while (!dropped.compare_exchange_weak(first, node)) node->next = first;
  if (first == nullptr) Py_AddPendingCall(ReleaseDropped, nullptr);
}

void KeepThreadState() {
  thread_local bool kept = false;
  if (std::exchange(kept, true)) return;
  const bool is_ours = ThreadGroup::AtThreadEnd([] {
    const Gil gil;
    if (gil.Check().ok()) PyGILState_Release(PyGILState_LOCKED);
  });
  if (!is_ours) return;
  PyGILState_Ensure();
  AdoptInheritedGpu();
}

struct Stopper {
  int generation;
  std::function<void()> stop;
};

/// Guarded by the GIL.
std::map<const StopAtExit*, Stopper>& Stoppers() {
  static auto* stoppers = new std::map<const StopAtExit*, Stopper>();
  return *stoppers;
}

}  // namespace

Gil::Gil() {
  ++entering;
  refused_ = shutting_down;
  acquired_ = !refused_ && PyGILState_Check() == 0;
  if (acquired_) ParkIfKilled([&] { state_ = PyGILState_Ensure(); });
  --entering;
  if (!acquired_) return;
  KeepThreadState();
  ReleaseOffMainThread();
}

Gil::~Gil() {
  if (acquired_) ParkIfKilled([&] { PyGILState_Release(state_); });
}

Status Gil::Check() const {
  return refused_ ? Status::Cancelled("the interpreter is shutting down") : Status();
}

NoGil::~NoGil() {
  ParkIfKilled([&] { PyEval_RestoreThread(state_); });
  ReleaseOffMainThread();
}

PyRef Keep(nb::object object) { return {object.release().ptr(), Drop}; }

Result<nb::object> CallPython(nb::handle callable, std::initializer_list<nb::handle> arguments) {
  std::vector<PyObject*> pointers;
  for (const nb::handle argument : arguments) pointers.push_back(argument.ptr());
  PyObject* result = nullptr;
  ParkIfKilled([&] {
    result = PyObject_Vectorcall(callable.ptr(), pointers.data(), pointers.size(), nullptr);
  });
  if (result == nullptr) return StatusOf(nb::python_error());
  return nb::steal(result);
}

Result<nb::object> WeakCallable::operator()(std::initializer_list<nb::handle> arguments) const {
  ARROW_ASSIGN_OR_RAISE(const nb::object callable, CallPython(Peek(ref_), {}));
  if (callable.is_none()) return Status::Cancelled("the dataset is gone");
  return CallPython(callable, arguments);
}

StopAtExit::StopAtExit(std::function<void()> stop) {
  Stoppers()[this] = {ForkGeneration(), std::move(stop)};
}

StopAtExit::~StopAtExit() { Stoppers().erase(this); }

bool IsExiting() { return exiting; }

void ShutDown() {
  exiting = true;
  std::vector<std::function<void()>> stops;
  for (const auto& [owner, stopper] : Stoppers()) {
    if (stopper.generation == ForkGeneration()) stops.push_back(stopper.stop);
  }
  const NoGil unlocked;
  for (const auto& stop : stops) stop();
  shutting_down = true;
  while (entering > 0) std::this_thread::yield();
}

}  // namespace feedrail::internal
