#include "feedrail/exec/runtime/run.h"

#include <utility>

#include "feedrail/storage/session.h"

namespace feedrail::internal {

Run::Run(Settings run_settings, const std::vector<OperatorInfo>& operators, Nanos started)
    : settings(std::move(run_settings)),
      stats(
          std::make_shared<RunStats>(operators, started, settings.threads, settings.memory_limit)),
      budget(std::make_shared<MemoryBudget>(settings.memory_limit, stats->memory())),
      io(std::make_shared<IoSession>(IoSession::Options{threads, settings.cache, budget})),
      cpu(threads, "feedrail-cpu", settings.threads) {}

void Run::Stop() {
  stats->Finish();
  cancellation->Cancel();
  io->Stop();
  cpu.Stop();
  budget->Close();
}

void Run::Close() {
  Stop();
  threads->Join(kSecond);
}

std::shared_ptr<Reservation> Run::Reserve(int op, int64_t bytes) const {
  return std::make_shared<Reservation>(budget, op == kNoOperator ? nullptr : stats->memory_of(op),
                                       bytes);
}

}  // namespace feedrail::internal
