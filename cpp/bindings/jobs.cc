#include <nanobind/stl/pair.h>

#include "bindings/arguments.h"
#include "bindings/bytes.h"
#include "bindings/waiting.h"
#include "feedrail/jobs/cache.h"
#include "feedrail/jobs/materialize.h"
#include "feedrail/jobs/write.h"

namespace feedrail::internal {
namespace {

using RankPair = std::pair<int64_t, int64_t>;
using StatsSlotPtr = std::shared_ptr<StatsSlot>;

/// An interrupted write gives its tasks on a cluster 15 seconds to stop, and then the store 5 to
/// remove its files.
constexpr Nanos kCleaningAWriteTakes = 20 * kSecond;

template <typename Work>
auto RunJob(const Plan& plan, RankPair rank, const StatsSlotPtr& slot, const Work& work,
            Nanos cleaning_takes = 0) {
  auto result = Interruptibly(
      [=](const CancellationPtr& cancellation) {
        return work(Job{plan, {rank.first, rank.second}, slot, cancellation});
      },
      [&] { return slot->Get(); }, cleaning_takes);
  if (const auto stats = slot->Get()) PassOnWarnings(*stats);
  return result;
}

/// Calls a method of an object that may be gone, with the GIL held.
Result<nb::object> CallHost(const WeakCallable& host, const char* method,
                            const auto&... arguments) {
  const nb::object alive = host.Get();
  if (alive.is_none()) return Status::Cancelled("the dataset is gone.");
  return CallPython(alive.attr(method), {arguments...});
}

/// `host.watch(stats)` returns a function to call at the end. Progress is not worth a failure.
StagingObserver ObserverOf(nb::handle host) {
  return [host = WeakCallable(host)](const std::shared_ptr<RunStats>& stats) {
    const PyRef end = InPython([&] {
                        return CallHost(host, "watch", nb::cast(stats)).Map(Keep);
                      }).ValueOr(nullptr);
    return std::shared_ptr<void>(nullptr, [end](void*) {
      if (end) ARROW_UNUSED(InPython([&] { return CallPython(Peek(end), {}).status(); }));
    });
  };
}

Slot CacheSourceOf(nb::handle host, const Plan& plan, const nb::bytes& folder,
                   const nb::bytes& key) {
  const auto plan_of = [host = WeakCallable(host)](bool runs) {
    return InPython([&]() -> Result<Plan> {
      ARROW_ASSIGN_OR_RAISE(const nb::object given, CallHost(host, "plan", nb::bool_(runs)));
      return nb::cast<Plan>(given);
    });
  };
  const auto arguments = [host = WeakCallable(host)] {
    return InPython([&]() -> Result<std::string> {
      ARROW_ASSIGN_OR_RAISE(const nb::object given, CallHost(host, "arguments"));
      return nb::cast<std::string>(given);
    });
  };
  return Slot(std::make_shared<OpenSource>(
      MakeCacheSource(plan, {plan_of, plan.scope().options.seed, FromBytes(folder), FromBytes(key),
                             ObserverOf(host), arguments})));
}

}  // namespace

void BindJobs(nb::module_& m) {
  m.def(
      "staging_observer",
      [](nb::handle host) { return Slot(std::make_shared<StagingObserver>(ObserverOf(host))); },
      "host"_a, "It refers to `host` weakly.");
  m.def("cache_source", CacheSourceOf, "host"_a, "plan"_a, "folder"_a, "key"_a,
        "It refers to `host` weakly, which gives it the plan to run.");
  const nb::class_<Sink> sink(m, "Sink");
  m.def(
      "sink",
      [](const std::string& writer, const Keywords& arguments) {
        return Unwrap(Unwrap(FindFormat(writer))->new_sink(ArgumentsOf(arguments)));
      },
      "writer"_a, "arguments"_a);
  m.def("count", [](const Plan& plan, RankPair rank, const StatsSlotPtr& stats) {
    return RunJob(plan, rank, stats, CountRows);
  });
  m.def("materialize", [](const Plan& plan, RankPair rank, const StatsSlotPtr& stats) {
    return Slot(RunJob(plan, rank, stats, Materialize).open);
  });
  m.def("write", [](const Plan& plan, RankPair rank, const StatsSlotPtr& stats,
                    const std::shared_ptr<Sink>& format, const std::shared_ptr<Storage>& storage,
                    const std::string& folder, const Keywords& arguments) {
    const auto options = Unwrap(OptionsFrom<WriteOptions>(ArgumentsOf(arguments)));
    const auto write = [=](const Job& job) -> Result<bool> {
      ARROW_RETURN_NOT_OK(Write(job, format, storage, folder, options));
      return true;
    };
    RunJob(plan, rank, stats, write, kCleaningAWriteTakes);
  });
}

}  // namespace feedrail::internal
