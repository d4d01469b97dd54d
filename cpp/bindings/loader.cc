#include "feedrail/loader/loader.h"

#include <arrow/table.h>
#include <nanobind/stl/pair.h>

#include <algorithm>

#include "bindings/current_gpu.h"
#include "bindings/gil_watch.h"
#include "bindings/module.h"
#include "bindings/padding.h"
#include "bindings/to_numpy.h"
#include "bindings/waiting.h"
#include "feedrail/core/buffer_pool.h"

namespace feedrail::internal {
namespace {

using RankPair = std::pair<int64_t, int64_t>;
using LoaderPtr = std::shared_ptr<Loader>;
using Callable = std::optional<nb::handle>;

Rank ToRank(RankPair rank) { return {rank.first, rank.second}; }

/// What the engine makes of a batch's rows, for Python to convert further or pass on.
enum class BaseFormat : uint8_t { kNumpy, kNumpyOrArrow, kTable, kRecordBatch };

bool MakesArrays(BaseFormat base) {
  return base == BaseFormat::kNumpy || base == BaseFormat::kNumpyOrArrow;
}

Hooks::Step Hook(const Callable& callable, const char* name) {
  if (!callable) return nullptr;
  return [call = WeakCallable(*callable), name](const Item& item, uint64_t draw_key) {
    return InPython([&]() -> Result<Item> {
      Result<nb::object> result = call({Peek(item), nb::int_(draw_key)});
      ARROW_RETURN_NOT_OK(WithContext(result.status(), name));
      return Keep(*std::move(result));
    });
  };
}

/// Makes the item of a batch's rows, on any thread.
struct RowsFormatter {
  BaseFormat base;
  std::shared_ptr<NumpyFormatter> numpy;
  std::shared_ptr<Padder> padder;  ///< May be null.
  std::optional<WeakCallable> convert;

  Result<Item> operator()(const BatchRows& rows) const {
    const auto outline = padder ? padder->OutlineOf(rows) : nullptr;
    std::vector<PaddedColumn> padded;
    if (outline) {
      std::optional<NoGil> unlocked;
      if (outline->has_work() && PyGILState_Check() != 0) unlocked.emplace();
      ARROW_ASSIGN_OR_RAISE(padded, outline->Apply(rows));
    }
    return InPython([&]() -> Result<Item> {
      nb::object batch = outline ? FormatPadded(*numpy, rows, *outline, padded) : Plain(rows);
      if (convert) {
        ARROW_ASSIGN_OR_RAISE(batch, (*convert)({batch}));
      }
      return Keep(std::move(batch));
    });
  }

  nb::object Plain(const BatchRows& rows) const {
    if (MakesArrays(base)) return numpy->Format(rows.block, rows.offset, rows.rows);
    const BatchPtr batch = rows.block->Slice(rows.offset, rows.rows);
    if (base == BaseFormat::kRecordBatch) return nb::cast(batch);
    return nb::cast(arrow::Table::Make(batch->schema(), batch->columns(), batch->num_rows()));
  }
};

/// Has the pool keep, between a loader's passes, as many freed buffers as any of them needed.
class BufferLease {
 public:
  void Cover(const RunStats& run) { lease_.Set(bytes_ = std::max(bytes_, run.memory()->peak())); }
  void End() { lease_.Set(bytes_ = 0); }

 private:
  BufferPoolLease lease_;
  int64_t bytes_ = 0;
};

/// A pass as a Python iterator. Dropping it ends the pass.
class Batches {
 public:
  Batches(Loader::Started started, std::shared_ptr<NumpyFormatter> numpy)
      : started_(std::move(started)),
        numpy_(std::move(numpy)),
        at_exit_([pass = started_.pass] { pass->Close(); }) {}

  ~Batches() {
    if (generation_ == ForkGeneration()) {
      Close();
    } else {
      // Its locks may have been held, and its threads are not here.
      [[maybe_unused]] const auto* leaked = new (std::nothrow) std::shared_ptr<Pass>(started_.pass);
    }
  }

  Batches(const Batches&) = delete;
  Batches& operator=(const Batches&) = delete;

  nb::object Next() {
    if (generation_ != ForkGeneration()) {
      Raise(Status::Invalid(
          "this iteration began before the process forked, and its threads stayed in the "
          "parent. Iterate over the loader anew in the child."));
    }
    const ThreadGpu gpu(gpu_);  // Taking a batch may start threads.
    Pass& pass = *started_.pass;
    const bool was_ready = pass.Await(0);
    for (bool ready = was_ready; !ready;) {
      ready = watch_.Await(pass.stats(), [&](Nanos patience) { return pass.Await(patience); });
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
    }
    auto taken = pass.Take();
    PassOnWarnings(*pass.stats());
    if (closed_) throw nb::stop_iteration();
    const std::optional<Pass::Delivered> batch = Unwrap(std::move(taken));
    if (!batch) throw nb::stop_iteration();
    started_.may_be_spent = false;
    prefetched_bytes_ = batch->prefetched_bytes;
    if (was_ready) watch_.Glance(*pass.stats());
    return nb::borrow(Peek(batch->item));
  }

  void Close() {
    if (generation_ != ForkGeneration() || std::exchange(closed_, true)) return;
    {
      const NoGil unlocked;
      started_.pass->Close();
    }
    numpy_->Forget();
  }

  bool closed() const { return closed_; }
  bool was_spent() const { return started_.may_be_spent && !closed_; }
  int64_t prefetched_bytes() const { return prefetched_bytes_; }
  std::optional<SchemaPtr> empty_schema() const {
    SchemaPtr schema = started_.pass->empty_schema();
    return schema ? std::optional(std::move(schema)) : std::nullopt;
  }
  std::shared_ptr<RunStats> stats() const { return started_.pass->stats(); }

 private:
  Loader::Started started_;
  std::shared_ptr<NumpyFormatter> numpy_;
  StopAtExit at_exit_;
  GilWatch watch_;
  int generation_ = ForkGeneration();
  int gpu_ = ThreadGpu::Index();
  int64_t prefetched_bytes_ = 0;
  bool closed_ = false;
};

std::shared_ptr<Batches> Start(const LoaderPtr& loader, RankPair rank, BaseFormat base,
                               nb::handle paddings, const Callable& convert,
                               bool convert_is_trivial, const Callable& collate,
                               const Callable& finalize, bool finalize_only_copies) {
  const ThreadGpu gpu(CurrentGpu());
  const auto numpy = std::make_shared<NumpyFormatter>(
      NumpyOptions{.keeps_arrow = base == BaseFormat::kNumpyOrArrow,
                   .plain_masks = base == BaseFormat::kNumpyOrArrow});
  Hooks hooks{.collate = Hook(collate, "collate_fn"), .finalize = Hook(finalize, "finalize_fn")};
  const std::shared_ptr<Padder> padder = MakePadder(paddings);
  hooks.format = RowsFormatter{base, numpy, padder,
                               convert ? std::optional(WeakCallable(*convert)) : std::nullopt};
  hooks.is_trivial = [=, trivial = !convert || convert_is_trivial](const arrow::Schema& schema) {
    const auto is_plain = [&](const FieldPtr& field) {
      return NeedsNoObjects(*field) || (padder && padder->Takes(*field));
    };
    return trivial && (!MakesArrays(base) || std::ranges::all_of(schema.fields(), is_plain));
  };
  if (padder) {
    hooks.copied_bytes = [padder](const BatchRows& rows) { return padder->BytesFor(rows); };
    hooks.reads_parts = [padder](const arrow::Field& field) { return padder->Takes(field); };
  }

  // After Ctrl-C, nobody takes the pass, and it must still end.
  struct Unclaimed {
    Loader::Started started;
    ~Unclaimed() {
      if (started.pass) started.pass->Stop();
    }
  };
  const auto result = std::make_shared<Unclaimed>();
  Interruptibly([=](const CancellationPtr& cancellation) {
    return loader->Start(ToRank(rank), hooks, cancellation).Value(&result->started);
  });
  result->started.pass->stats()->Update([&](Report& report) {
    report.iterator.makes_tensors = padder != nullptr;
    report.iterator.finalize_only_copies = finalize_only_copies;
  });
  return std::make_shared<Batches>(std::exchange(result->started, {}), numpy);
}

}  // namespace

void BindLoader(nb::module_& m) {
  BindPadding(m);
  m.attr("REMEMBERED_BATCHES") = Pass::kRemembered;

  nb::enum_<BaseFormat>(m, "BaseFormat")
      .value("numpy", BaseFormat::kNumpy)
      .value("numpy_or_arrow", BaseFormat::kNumpyOrArrow)
      .value("table", BaseFormat::kTable)
      .value("record_batch", BaseFormat::kRecordBatch);

  nb::class_<BufferLease>(m, "BufferLease")
      .def(nb::init<>())
      .def("cover", &BufferLease::Cover)
      .def("end", &BufferLease::End);

  nb::class_<Batches>(m, "Batches", nb::is_weak_referenceable())
      .def(
          "__iter__", [](Batches& self) -> Batches& { return self; }, nb::rv_policy::none)
      .def("__next__", &Batches::Next)
      .def("close", &Batches::Close)
      .def_prop_ro("closed", &Batches::closed)
      .def_prop_ro("was_spent", &Batches::was_spent)
      .def_prop_ro("prefetched_bytes", &Batches::prefetched_bytes)
      .def_prop_ro("empty_schema", &Batches::empty_schema)
      .def_prop_ro("stats", &Batches::stats);

  nb::class_<Loader>(m, "Loader")
      .def(nb::new_([](const Plan& plan, std::optional<int64_t> batch_size, bool drop_last,
                       std::optional<int> prefetch_batches, bool preserve_order, bool read_ahead,
                       int64_t epoch, bool ranks_agree) {
             return Unwrap(Loader::Make(plan, {batch_size, drop_last, prefetch_batches,
                                               preserve_order, read_ahead, epoch, ranks_agree}));
           }),
           "plan"_a, "batch_size"_a.none(), "drop_last"_a, "prefetch_batches"_a.none(),
           "preserve_order"_a, "read_ahead"_a, "epoch"_a, "ranks_agree"_a)
      .def("start", Start, "rank"_a, "base"_a, "paddings"_a.none(), "convert"_a.none(),
           "convert_is_trivial"_a, "collate"_a.none(), "finalize"_a.none(),
           "finalize_only_copies"_a,
           "The pass refers to the callables weakly. `collate` and `finalize` also get a key for "
           "their random draws.")
      .def("set_epoch", [](Loader& self, int64_t epoch) { Unwrap(self.SetEpoch(epoch)); })
      .def("seek", [](Loader& self, int64_t batches) { Unwrap(self.Seek(batches)); })
      .def("length",
           [](const LoaderPtr& self, RankPair rank) {
             return Interruptibly(
                 [=](const CancellationPtr& stop) { return self->Length(ToRank(rank), stop); });
           })
      .def("remaining",
           [](const LoaderPtr& self, RankPair rank) {
             return Interruptibly(
                 [=](const CancellationPtr& stop) { return self->Remaining(ToRank(rank), stop); });
           })
      .def("save",
           [](const LoaderPtr& self, RankPair rank, int batches_ago) {
             return Interruptibly([=](const CancellationPtr& stop) {
               return self->Save(ToRank(rank), batches_ago, stop);
             });
           })
      .def(
          "load",
          [](const LoaderPtr& self, const std::vector<std::string>& states,
             std::optional<RankPair> rank, bool allows_weights) {
            Interruptibly([=](const CancellationPtr& stop) {
              return self->Load(states, rank ? std::optional(ToRank(*rank)) : std::nullopt, *stop,
                                allows_weights);
            });
          },
          "states"_a, "rank"_a.none(), "allows_weights"_a);
}

}  // namespace feedrail::internal
