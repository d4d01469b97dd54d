#include <nanobind/stl/pair.h>

#include "bindings/arguments.h"
#include "bindings/waiting.h"
#include "feedrail/jobs/materialize.h"
#include "feedrail/jobs/write.h"

namespace feedrail::internal {
namespace {

using RankPair = std::pair<int64_t, int64_t>;
using StatsSlotPtr = std::shared_ptr<StatsSlot>;

template <typename Work>
auto RunJob(const Plan& plan, RankPair rank, const StatsSlotPtr& slot, const Work& work) {
  auto result = Interruptibly(
      [=](const CancellationPtr& cancellation) {
        return work(Job{plan, {rank.first, rank.second}, slot, cancellation});
      },
      [&] { return slot->Get(); });
  if (const auto stats = slot->Get()) PassOnWarnings(*stats);
  return result;
}

}  // namespace

void BindJobs(nb::module_& m) {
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
    RunJob(plan, rank, stats, [=](const Job& job) -> Result<bool> {
      ARROW_RETURN_NOT_OK(Write(job, format, storage, folder, options));
      return true;
    });
  });
}

}  // namespace feedrail::internal
