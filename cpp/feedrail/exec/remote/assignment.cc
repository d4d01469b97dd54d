#include "feedrail/exec/remote/assignment.h"

#include <arrow/buffer.h>
#include <arrow/record_batch.h>

#include <algorithm>
#include <utility>

namespace feedrail::internal {

std::shared_ptr<Assignment> Assignment::Start(TaskRequest request,
                                              const std::vector<OperatorInfo>& operators,
                                              int64_t memory_limit, Body body) {
  const auto run = std::make_shared<Run>(Settings{request.seed, 1, memory_limit, request.cache,
                                                  request.limits, FindOrdering(request.ordering)},
                                         operators, Now());
  auto self = std::make_shared<Assignment>(std::move(request), run);
  run->stats->ForwardSkips(
      [weak = self->weak_from_this()](int op, const Status& error, const std::string& what) {
        if (const auto held = weak.lock()) {
          const std::scoped_lock lock(held->mutex_);
          held->skips_.push_back({op, error, what});
        }
      });
  run->threads->Spawn("feedrail-work", [self, body = std::move(body)] {
    self->result_.status = Guarded([&] { return body(*self); });
    if (!self->gave_up_) self->Settle();
    self->result_.warnings = self->context_.run->stats->TakeWarnings();
    self->Deliver(/*is_paused=*/false);
  });
  return self;
}

Assignment::Assignment(TaskRequest request, const std::shared_ptr<Run>& run)
    : request_(std::move(request)),
      context_{.run = run,
               .cancellation = run->cancellation,
               .epoch_key = request_.epoch_key,
               .equal_counts = request_.equal_counts,
               .wraps = request_.wraps} {}

Result<Assignment::Delivery> Assignment::Advance(Cancellation& cancellation) {
  const Cancellation::Subscription subscription(cancellation, [this] { Stop(); });
  std::unique_lock lock(mutex_);
  is_wanted_ = !delivery_;
  changed_.notify_all();
  changed_.wait(lock, [&] { return delivery_ || context_.cancellation->cancelled(); });
  ARROW_RETURN_NOT_OK(context_.cancellation->Check());
  return *std::exchange(delivery_, std::nullopt);
}

void Assignment::Stop() {
  context_.run->Stop();
  const std::scoped_lock lock(mutex_);
  changed_.notify_all();
}

Status Assignment::Add(const BatchPtr& rows, uint64_t key, bool is_last) {
  ARROW_ASSIGN_OR_RAISE(BufferPtr packed, Pack(*rows));
  spent_ += packed->size();
  outputs_.push_back(std::move(packed));
  result_.outputs.push_back({key, rows->num_rows(), BytesOf(*rows), rows->schema(), is_last});
  return {};
}

std::vector<TaskResult::Skip> Assignment::TakeSkips() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(skips_, {});
}

void Assignment::Settle() {
  context_.run->stats->Update([&](Report& report) {
    for (int id = 0; id < std::ssize(report.operators); ++id) {
      OperatorReport& op = report.operators[id];
      if (op.wall.count == 0 && op.wall.total == 0) continue;
      auto work = std::ranges::lower_bound(result_.work, id, {}, &TaskResult::Work::op);
      if (work == result_.work.end() || work->op != id) work = result_.work.insert(work, {id});
      work->wall.Merge(std::exchange(op.wall, {}));
      work->cpu.Merge(std::exchange(op.cpu, {}));
      work->rows.Merge(std::exchange(op.rows, {}));
      work->bytes.Merge(std::exchange(op.bytes, {}));
      work->storage += std::exchange(op.storage, 0);
      work->core_wait += std::exchange(op.core_wait, 0);
    }
    result_.io.Merge(std::exchange(report.io, {}));
  });
  for (TaskResult::Skip& skip : TakeSkips()) result_.skips.push_back(std::move(skip));
}

Result<bool> Assignment::Proceed() {
  if (spent_ < request_.byte_budget) return true;
  if (!request_.may_pause) {
    gave_up_ = true;
    return false;
  }
  Deliver(/*is_paused=*/true);
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return is_wanted_ || context_.cancellation->cancelled(); });
  ARROW_RETURN_NOT_OK(context_.cancellation->Check());
  return true;
}

void Assignment::GiveUpFrom(size_t output) {
  outputs_.resize(output);
  result_.outputs.resize(output);
  gave_up_ = true;
}

void Assignment::Deliver(bool is_paused) {
  Delivery delivery{
      .outputs = std::exchange(outputs_, {}), .layout = result_.Layout(), .is_paused = is_paused};
  const Status encoded = Guarded([&] {
    delivery.result = Encode(std::exchange(result_, {}), delivery.errors);
    return Status();
  });
  if (!encoded.ok()) delivery.result = Encode(TaskResult{.status = encoded}, delivery.errors);
  spent_ = 0;
  const std::scoped_lock lock(mutex_);
  delivery_ = std::move(delivery);
  is_wanted_ = false;
  changed_.notify_all();
}

}  // namespace feedrail::internal
