#include "feedrail/jobs/drain.h"

#include <arrow/record_batch.h>

#include <utility>

namespace feedrail::internal {

void StatsSlot::Set(std::shared_ptr<RunStats> stats) {
  if (outer_) outer_->Set(stats);
  const std::scoped_lock lock(mutex_);
  stats_.swap(stats);
}

std::shared_ptr<RunStats> StatsSlot::Get() const {
  const std::scoped_lock lock(mutex_);
  return stats_;
}

Result<std::unique_ptr<Drain>> Drain::Start(const Job& job, std::optional<OperatorInfo> sink) {
  const Nanos started = Now();
  ARROW_ASSIGN_OR_RAISE(auto executable, Compile(job.plan, *job.cancellation, job.purpose));
  std::vector<OperatorInfo> operators = executable->operators;
  if (sink) operators.push_back(*std::move(sink));
  const auto run = std::make_shared<Run>(executable->settings, operators, started);
  auto drain = std::make_unique<Drain>(job, std::move(executable), run);
  run->stats->Update([](Report& report) { report.iterator.is_job = true; });
  run->stats->BeginWait(started);
  ARROW_ASSIGN_OR_RAISE(drain->start_, drain->executable_->Start(job.rank, drain->context_));
  const Span opening{started, Now(), Activity::kWork, 0};
  run->stats->EndWait(opening.end, {&opening, 1}, 1, {});
  return drain;
}

Drain::Drain(const Job& job, std::shared_ptr<const Executable> executable, std::shared_ptr<Run> run)
    : executable_(std::move(executable)),
      context_(executable_->Context(std::move(run), 0, job.rank)),
      slot_(job.stats),
      outer_(job.cancellation),
      subscription_(*outer_, [this] { context_.run->Stop(); }) {}

Drain::~Drain() {
  input_.reset();
  context_.run->Close();
}

Result<std::optional<Block>> Drain::Next() {
  RunStats& stats = *context_.run->stats;
  stats.BeginWait(Now());
  if (!input_) {
    slot_->Set(context_.run->stats);
    ARROW_ASSIGN_OR_RAISE(StreamPtr stream, executable_->root->Open(start_, context_));
    input_.emplace(std::move(stream), start_, sink() - 1);
  }
  Timeline waits;
  ARROW_ASSIGN_OR_RAISE(std::optional<Block> block, input_->Take(kEndless, waits));
  stats.EndWait(
      Now(), waits, waits.size(),
      block ? RunStats::Delivery{block->num_rows(), block->bytes()} : RunStats::Delivery());
  stats.Update([&](Report& report) { report.iterator.blocks_local = input_->blocks(); });
  return block;
}

Result<std::optional<int64_t>> Drain::KnownCount() const {
  StreamContext context = context_;
  context.may_scan = false;
  context.equal_counts = false;
  ARROW_ASSIGN_OR_RAISE(const int64_t count, executable_->root->Count(start_, context));
  if (count != kUnknownCount && count != kEndless) {
    context.run->stats->Update([&](Report& report) { report.iterator.expected_rows = count; });
  }
  return count == kUnknownCount ? std::nullopt : std::optional(count);
}

Status Drain::CheckEnds() const {
  ARROW_ASSIGN_OR_RAISE(const std::optional<int64_t> count, KnownCount());
  if (count == kEndless) return Status::Invalid("the dataset repeats for ever. Add a limit().");
  return {};
}

SchemaPtr Drain::EmptySchema() const {
  if (executable_->schema) return executable_->schema;
  return input_ && input_->empty_schema() ? input_->empty_schema() : BareRows(0)->schema();
}

Result<int64_t> CountRows(Job job) {
  job.purpose = Purpose::kCount;
  ARROW_ASSIGN_OR_RAISE(const auto drain, Drain::Start(job, std::nullopt));
  ARROW_ASSIGN_OR_RAISE(const std::optional<int64_t> known, drain->KnownCount());
  if (known == kEndless)
    return Status::Invalid("the dataset repeats for ever, so it has no count.");
  if (known) return *known;
  for (int64_t rows = 0;;) {
    ARROW_ASSIGN_OR_RAISE(const std::optional<Block> block, drain->Next());
    if (!block) return rows;
    rows += block->num_rows();
  }
}

}  // namespace feedrail::internal
