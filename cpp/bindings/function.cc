#include "feedrail/operators/function.h"

#include <arrow/record_batch.h>

#include <vector>

#include "bindings/function.h"
#include "bindings/module.h"
#include "feedrail/core/gather.h"
#include "feedrail/core/packing.h"
#include "feedrail/stats/task_clock.h"

namespace feedrail::internal {
namespace {

/// What a runner sees of its call. Use it on the calling thread, and only during the call.
class PyCall {
 public:
  PyCall(const Call& call, BatchPtr input) : call_(&call), input_(std::move(input)) {}

  uint64_t key() const { return Live().random_key; }
  int threads() const { return Live().threads; }
  bool cancelled() const { return Live().cancellation->cancelled(); }

  /// With `reclaim`, the function is done with its input, whose buffers the output may then keep.
  void Emit(const BatchPtr& output, bool reclaim) {
    Yield([&] { return TakeOwnership(output, reclaim ? input_ : nullptr); });
  }

  /// For output in memory that is about to be overwritten, dictionaries and all.
  void EmitCopy(const BatchPtr& output) {
    Yield([&] { return DeepCopy(output); });
  }

  void Tolerate(nb::handle exception, const std::string& what) {
    failure_ = Live().tolerate(StatusOf(exception), what);
    StopIfFailed();
  }

  void LoseWorker(std::string message) {
    failure_ = MakeError(ErrorKind::kWorker, std::move(message));
    StopIfFailed();
  }

  /// Says what this thread's time goes to from now on.
  void SpendOn(Activity activity) {
    Live();
    activity_.reset();
    if (activity != Activity::kWork) activity_.emplace(activity);
  }

  /// Returns the engine's own reason for stopping the call, if it had one.
  Status End() {
    activity_.reset();
    call_ = nullptr;
    input_.reset();
    return std::exchange(failure_, Status());
  }

 private:
  const Call& Live() const {
    if (call_ == nullptr) Raise(Status::Invalid("the call has ended."));
    return *call_;
  }

  template <typename Take>
  void Yield(const Take& take) {
    const Call& call = Live();
    {
      const NoGil unlocked;
      failure_ = Guarded([&]() -> Status {
        ARROW_RETURN_NOT_OK(call.cancellation->Check());
        ARROW_ASSIGN_OR_RAISE(BatchPtr own, take());
        // The operators that follow, and waiting for room, are not the runner's activity.
        std::optional<TaskClock::Scope> usual;
        if (activity_) usual.emplace(Activity::kWork);
        return call.yield(std::move(own));
      });
    }
    StopIfFailed();
  }

  void StopIfFailed() const {
    if (failure_.ok()) return;
    PyErr_SetNone(nb::module_::import_("feedrail._errors").attr("CallStopped").ptr());
    throw nb::python_error();
  }

  const Call* call_;
  BatchPtr input_;
  Status failure_;
  std::optional<TaskClock::Scope> activity_;
};

class PyFunction final : public Function {
 public:
  explicit PyFunction(nb::handle runner) : runner_(runner) {}

  Status Apply(const BatchPtr& input, const Call& call) const override {
    return InPython([&] {
      const auto context = std::make_shared<PyCall>(call, input);
      const Status result = runner_({nb::cast(input), nb::cast(context)}).status();
      const Status stopped = context->End();
      return stopped.ok() ? result : stopped;
    });
  }

  nb::object runner() const { return runner_.Get(); }

 private:
  WeakCallable runner_;
};

}  // namespace

nb::object RunnerOf(const Function& function) {
  const auto* own = dynamic_cast<const PyFunction*>(&function);
  return own != nullptr ? own->runner() : nb::none();
}

void BindFunction(nb::module_& m) {
  nb::enum_<Activity>(m, "Activity")
      .value("work", Activity::kWork)
      .value("queued", Activity::kQueued)
      .value("transfer", Activity::kTransfer);

  m.def("nullable_arrays", [](const BatchPtr& batch) { return NullableArrays(*batch); }, "batch"_a);
  m.def(
      "make_nullable",
      [](const BatchPtr& batch, const std::vector<size_t>& places) {
        Unwrap(MakeNullable(*batch, places));
      },
      "batch"_a, "places"_a, "Changes the batch in place.");

  nb::class_<PyCall>(m, "Call")
      .def_prop_ro("threads", &PyCall::threads)
      .def_prop_ro("key", &PyCall::key)
      .def_prop_ro("cancelled", &PyCall::cancelled)
      .def("emit", &PyCall::Emit, "batch"_a, "reclaim"_a)
      .def("tolerate", &PyCall::Tolerate, "exception"_a, "what"_a)
      .def("emit_copy", &PyCall::EmitCopy, "batch"_a)
      .def("lose_worker", &PyCall::LoseWorker, "message"_a)
      .def("spend_on", &PyCall::SpendOn, "activity"_a)
      .def(
          "add_cpu",
          [](PyCall& /*self*/, Nanos cpu) {
            if (TaskClock* clock = TaskClock::Current()) clock->AddCpu(cpu);
          },
          "nanoseconds"_a);

  m.def(
      "function",
      [](nb::handle runner) {
        return Slot(std::shared_ptr<const Function>(std::make_shared<PyFunction>(runner)));
      },
      "runner"_a, "It refers to `runner` weakly.");
}

}  // namespace feedrail::internal
