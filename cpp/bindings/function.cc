#include "feedrail/operators/function.h"

#include <arrow/record_batch.h>

#include <vector>

#include "bindings/function.h"
#include "bindings/module.h"
#include "bindings/tokenizer.h"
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
  /// The bytes of rows at which a row function hands over a part.
  int64_t part_bytes() const {
    return Live().ordering->cuts_by_bytes ? Live().block_bytes : INT64_MAX;
  }
  bool cancelled() const { return Live().cancellation->cancelled(); }

  /// With `reclaim`, the function is done with its input, whose buffers the output may then keep.
  void Emit(const BatchPtr& output, bool reclaim) {
    Unlocked([&](const Call& call) {
      return AsUsualWork([&] { return call.yield_borrowed(output, reclaim ? input_ : nullptr); });
    });
  }

  /// For output in memory that is about to be overwritten, dictionaries and all.
  void EmitCopy(const BatchPtr& output) {
    Unlocked([&](const Call& call) -> Status {
      ARROW_ASSIGN_OR_RAISE(BatchPtr own, DeepCopy(output));
      return AsUsualWork([&] { return call.yield(std::move(own)); });
    });
  }

  void Flush() {
    if (!Live().has_full_block()) return;
    Unlocked([&](const Call& call) { return AsUsualWork(call.flush); });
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

  template <typename Work>
  void Unlocked(const Work& work) {
    const Call& call = Live();
    {
      const NoGil unlocked;
      failure_ = Guarded([&]() -> Status {
        ARROW_RETURN_NOT_OK(call.cancellation->Check());
        return work(call);
      });
    }
    StopIfFailed();
  }

  /// The operators that follow, and waiting for room, are not the runner's activity.
  template <typename Hand>
  Status AsUsualWork(const Hand& hand) const {
    std::optional<TaskClock::Scope> usual;
    if (activity_) usual.emplace(Activity::kWork);
    return hand();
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

/// Roughly what a snapshot takes in Python's memory. It follows from the values alone.
int64_t SnapshotBytes(nb::handle value, nb::handle other) {
  constexpr int64_t kObjectBytes = 32;
  PyObject* object = value.ptr();
  if (PyLong_CheckExact(object) || PyFloat_CheckExact(object) || PyBool_Check(object) ||
      value.is_none()) {
    return kObjectBytes;
  }
  if (PyUnicode_Check(object)) return kObjectBytes + PyUnicode_GetLength(object);
  if (PyBytes_Check(object)) return kObjectBytes + PyBytes_GET_SIZE(object);
  int64_t bytes = kObjectBytes;
  if (PyDict_CheckExact(object)) {
    for (const auto [key, item] : nb::borrow<nb::dict>(value)) bytes += SnapshotBytes(item, other);
  } else if (PyList_CheckExact(object) || PyTuple_CheckExact(object)) {
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(object); ++i) {
      bytes += SnapshotBytes(PySequence_Fast_GET_ITEM(object, i), other);
    }
  } else {
    bytes += nb::cast<int64_t>(other(value));
  }
  return bytes;
}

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

  m.def("snapshot_bytes", SnapshotBytes, "value"_a.none(), "other"_a,
        "`other` measures all but plain values, dicts, lists and tuples.");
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
      .def_prop_ro("part_bytes", &PyCall::part_bytes)
      .def("flush", &PyCall::Flush)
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
  BindTokenizer(m);
}

}  // namespace feedrail::internal
