#include "feedrail/api/impl/dataset_impl.h"

#include <cstdio>

namespace feedrail::internal {

void Callbacks::PassOnWarnings(RunStats& stats) const {
  if (!stats.has_warnings()) return;
  for (const std::string& message : stats.TakeWarnings()) {
    if (on_warning) {
      on_warning(message);
    } else {
      std::fprintf(stderr, "feedrail: %s\n", message.c_str());
    }
  }
}

void Callbacks::AwaitStoppedCalls() const {
  for (const auto& function : functions) function->AwaitStoppedCalls();
}

Rank DatasetImpl::rank() const {
  const std::optional<Sharding>& sharding = plan->scope().sharding;
  return sharding ? Rank{*sharding->rank, *sharding->world} : Rank{};
}

Result<Stats> Access::MakeStats(std::shared_ptr<const RunStats> run) {
  if (run) return Stats(std::move(run));
  return Status::Invalid(
      "there are no statistics yet. They belong to the loader or the dataset that was run.");
}

}  // namespace feedrail::internal
