// Both ends of a cluster: a back end written in Python, and what its workers call.

#include <arrow/buffer.h>
#include <nanobind/stl/tuple.h>

#include <chrono>
#include <condition_variable>
#include <mutex>

#include "bindings/bytes.h"
#include "bindings/function.h"
#include "bindings/module.h"
#include "bindings/waiting.h"
#include "feedrail/exec/remote/host.h"
#include "feedrail/exec/remote/remote_executor.h"
#include "feedrail/exec/remote/writing.h"

namespace feedrail::internal {
namespace {

nb::object ToObject(const Handle& handle) { return handle ? nb::borrow(Peek(handle)) : nb::none(); }

/// A pyarrow buffer's memory, which any thread may drop without waiting for the GIL.
class Borrowed final : public arrow::Buffer {
 public:
  static BufferPtr From(nb::handle buffer) {
    return std::make_shared<Borrowed>(*nb::cast<BufferPtr>(buffer), Keep(nb::borrow(buffer)));
  }

  Borrowed(const arrow::Buffer& memory, PyRef owner)
      : Buffer(memory.data(), memory.size()), owner_(std::move(owner)) {}

 private:
  PyRef owner_;
};

/// Lets a back end's thread sleep until it is woken or its run is stopped.
class Waiter {
 public:
  void Wake(bool cancel) {
    const std::scoped_lock lock(mutex_);
    (cancel ? cancelled_ : woken_) = true;
    changed_.notify_all();
  }

  /// Returns whether the run goes on.
  bool Wait(double seconds) {
    const NoGil unlocked;
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, std::chrono::duration<double>(seconds),
                      [&] { return woken_ || cancelled_; });
    woken_ = false;
    return !cancelled_;
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  bool woken_ = false;
  bool cancelled_ = false;
};

class PyBackend final : public Backend {
 public:
  explicit PyBackend(nb::object backend) : backend_(Keep(std::move(backend))) {}

  Result<Capacity> Prepare() override {
    return InPython([&]() -> Result<Capacity> {
      ARROW_ASSIGN_OR_RAISE(const nb::object reply, Call("prepare", {}));
      const auto [cores, store_bytes] = nb::cast<std::tuple<int, int64_t>>(reply);
      return Capacity{cores, store_bytes};
    });
  }

  Result<int> WidthFor(const Function& function) override {
    return InPython([&]() -> Result<int> {
      ARROW_ASSIGN_OR_RAISE(const nb::object width, Call("width_for", {RunnerOf(function)}));
      return nb::cast<int>(width);
    });
  }

  Result<Outcome> Run(const Task& task, Cancellation& cancellation) override {
    return Waiting<Outcome>(cancellation, [&](nb::handle waiter) -> Result<Outcome> {
      nb::list inputs;
      for (const PackedRows& input : task.inputs) {
        inputs.append(input.here ? nb::cast(input.here) : ToObject(input.remote));
      }
      const nb::object runner = task.function != nullptr ? RunnerOf(*task.function) : nb::none();
      const nb::object fields = nb::make_tuple(ToStr(task.name), ToBytes(task.request), runner,
                                               task.writes, task.may_pause);
      ARROW_ASSIGN_OR_RAISE(
          const nb::object reply,
          Call("run", {fields, inputs, ToObject(task.paused), nb::bool_(task.fetches), waiter}));
      return Translate(reply, task.fetches);
    });
  }

  Result<BufferPtr> Fetch(const Handle& remote, Cancellation& cancellation) override {
    return Waiting<BufferPtr>(cancellation, [&](nb::handle waiter) {
      return Call("fetch", {Peek(remote), waiter}).Map(Borrowed::From);
    });
  }

 private:
  Result<nb::object> Call(const char* method, std::initializer_list<nb::handle> arguments) const {
    return CallPython(Peek(backend_).attr(method), arguments);
  }

  template <typename T, typename Work>
  static Result<T> Waiting(Cancellation& cancellation, const Work& work) {
    const auto waiter = std::make_shared<Waiter>();
    const Cancellation::Subscription subscription(cancellation, [&] { waiter->Wake(true); });
    ARROW_RETURN_NOT_OK(cancellation.Check());
    Result<T> result = InPython([&]() -> Result<T> { return work(nb::cast(waiter)); });
    ARROW_RETURN_NOT_OK(cancellation.Check());
    return result;
  }

  static Outcome Translate(const nb::object& reply, bool fetched) {
    Outcome outcome{.result = FromBytes(nb::cast<nb::bytes>(reply.attr("result"))),
                    .node = nb::cast<std::string>(reply.attr("node")),
                    .is_local = nb::cast<bool>(reply.attr("is_local")),
                    .finished = nb::cast<Nanos>(reply.attr("finished_ns"))};
    for (const nb::handle error : reply.attr("errors")) outcome.errors.push_back(StatusOf(error));
    for (const nb::handle output : reply.attr("outputs")) {
      outcome.outputs.push_back(fetched ? PackedRows{.here = Borrowed::From(output)}
                                        : PackedRows{.remote = Keep(nb::borrow(output))});
    }
    nb::object paused = reply.attr("paused");
    if (!paused.is_none()) outcome.paused = Keep(std::move(paused));
    return outcome;
  }

  PyRef backend_;
};

nb::object ExceptionOf(const Status& status) {
  try {
    Raise(status);
  } catch (const nb::python_error& error) {
    return nb::borrow(error.value());
  }
}

/// Dropping it ends the work.
class PyAssignment {
 public:
  explicit PyAssignment(std::shared_ptr<Assignment> work) : work_(std::move(work)) {}
  ~PyAssignment() { Close(); }
  PyAssignment(const PyAssignment&) = delete;
  PyAssignment& operator=(const PyAssignment&) = delete;

  auto Advance() {
    const Assignment::Delivery delivery =
        Interruptibly([work = work_](const CancellationPtr& stop) { return work->Advance(*stop); });
    std::vector<nb::object> errors;
    errors.reserve(delivery.errors.size());
    for (const Status& error : delivery.errors) errors.push_back(ExceptionOf(error));
    return std::tuple(ToBytes(delivery.result), errors, delivery.outputs, delivery.layout,
                      delivery.is_paused);
  }

  void Close() {
    if (std::exchange(closed_, true)) return;
    const NoGil unlocked;
    work_->Stop();
    work_->context().run->Close();
  }

 private:
  std::shared_ptr<Assignment> work_;
  bool closed_ = false;
};

using Buffers = std::vector<nb::object>;

std::vector<BufferPtr> BorrowAll(const Buffers& buffers) {
  std::vector<BufferPtr> borrowed;
  borrowed.reserve(buffers.size());
  for (const nb::handle buffer : buffers) borrowed.push_back(Borrowed::From(buffer));
  return borrowed;
}

}  // namespace

void BindCluster(nb::module_& m) {
  nb::class_<Waiter>(m, "Waiter")
      .def("wake", [](Waiter& self) { self.Wake(false); })
      .def("wait", &Waiter::Wait, "seconds"_a, "Returns False once the run has been stopped.");

  m.def(
      "on_cluster",
      [](const Plan& plan, nb::object backend) {
        return plan.On(MakeRemoteExecutor(std::make_shared<PyBackend>(std::move(backend))));
      },
      "plan"_a, "backend"_a);

  nb::class_<PyAssignment>(m, "Assignment")
      .def("advance", &PyAssignment::Advance,
           "The result, its errors, the outputs, their layout, and whether the work has paused.")
      .def("close", &PyAssignment::Close);

  nb::class_<Host>(m, "Host")
      .def(nb::new_([](const Plan& plan) { return std::make_shared<Host>(plan); }), "plan"_a)
      .def(
          "begin",
          [](const std::shared_ptr<Host>& self, const nb::bytes& request, const Buffers& inputs) {
            return std::make_shared<PyAssignment>(Interruptibly(
                [self, encoded = FromBytes(request), buffers = BorrowAll(inputs)](
                    const CancellationPtr& stop) { return self->Begin(encoded, buffers, *stop); }));
          },
          "request"_a, "inputs"_a);

  m.def(
      "begin_writing",
      [](const nb::bytes& request, const Buffers& inputs, const std::shared_ptr<Sink>& sink,
         const std::shared_ptr<Storage>& storage) {
        return std::make_shared<PyAssignment>(
            Unwrap(BeginWriting(FromBytes(request), BorrowAll(inputs), sink, storage)));
      },
      "request"_a, "inputs"_a, "sink"_a, "storage"_a);
}

}  // namespace feedrail::internal
