#include <nanobind/stl/pair.h>

#include "bindings/module.h"
#include "bindings/waiting.h"
#include "feedrail/jobs/materialize.h"
#include "feedrail/jobs/write.h"

namespace feedrail::internal {
namespace {

using RankPair = std::pair<int64_t, int64_t>;
using SlotPtr = std::shared_ptr<StatsSlot>;

template <typename Work>
auto RunJob(const Plan& plan, RankPair rank, const SlotPtr& slot, const Work& work) {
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
  nb::enum_<WriteMode>(m, "WriteMode")
      .value("error", WriteMode::kError)
      .value("overwrite", WriteMode::kOverwrite)
      .value("append", WriteMode::kAppend);

  m.def("count", [](const Plan& plan, RankPair rank, const SlotPtr& stats) {
    return RunJob(plan, rank, stats, CountRows);
  });
  m.def("materialize", [](const Plan& plan, RankPair rank, const SlotPtr& stats) {
    return RunJob(plan, rank, stats, Materialize);
  });
  m.def("write", [](const Plan& plan, RankPair rank, const SlotPtr& stats,
                    const std::shared_ptr<Sink>& format, const std::shared_ptr<Storage>& storage,
                    const std::string& folder, WriteMode mode,
                    const std::vector<std::string>& partition_columns, int64_t target_file_bytes,
                    int64_t most_file_rows) {
    RunJob(plan, rank, stats, [=](const Job& job) -> Result<bool> {
      ARROW_RETURN_NOT_OK(
          Write(job, format,
                {storage, folder, mode, partition_columns, target_file_bytes, most_file_rows}));
      return true;
    });
  });
}

}  // namespace feedrail::internal
