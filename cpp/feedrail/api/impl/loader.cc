#include "feedrail/api/loader.h"

#include <utility>

#include "feedrail/api/impl/dataset_impl.h"
#include "feedrail/core/buffer_pool.h"
#include "feedrail/loader/loader.h"

namespace feedrail {

using arrow::Result;
using arrow::Status;
using internal::BatchPtr;
using internal::Guarded;
using internal::Presented;

/// Drives the engine's loader from one pass to the next.
class Loader::Impl {
 public:
  Impl(std::shared_ptr<const internal::DatasetImpl> dataset,
       std::shared_ptr<internal::Loader> engine)
      : dataset_(std::move(dataset)), engine_(std::move(engine)), rank_(dataset_->rank()) {}

  ~Impl() { Close(); }
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;

  Result<BatchPtr> Next() {
    ARROW_RETURN_NOT_OK(failure_);
    Result<BatchPtr> batch = Presented(Guarded([&] { return Advance(); }));
    if (!batch.ok()) Close();
    failure_ = batch.status();
    if (last_run_) dataset_->callbacks.PassOnWarnings(*last_run_);
    return batch;
  }

  void EndPass() {
    failure_ = Status();
    if (!current_.pass) return;
    std::exchange(current_, {}).pass->Close();
    dataset_->callbacks.AwaitStoppedCalls();
  }

  void Close() {
    EndPass();
    buffers_.Set(0);
  }

  Status Seek(int64_t batches) {
    ARROW_RETURN_NOT_OK(engine_->Seek(batches));
    EndPass();
    return {};
  }

  Status SetEpoch(int64_t epoch) {
    ARROW_RETURN_NOT_OK(engine_->SetEpoch(epoch));
    EndPass();
    return {};
  }

  Result<std::string> Save() {
    return Presented(Guarded([&] { return engine_->Save(rank_, 0, never_); }));
  }

  Status Load(const std::vector<std::string>& states, const ResumeOptions& options) {
    ARROW_RETURN_NOT_OK(Presented(
        Guarded([&] { return engine_->Load(states, rank_, *never_, options.allow_weights); })));
    EndPass();
    return {};
  }

  Result<std::optional<int64_t>> Length() {
    return Presented(Guarded([&] { return engine_->Length(rank_, never_); }));
  }

  Result<Stats> stats() const { return internal::Access::MakeStats(last_run_); }

 private:
  Status StartPass() {
    const internal::Hooks hooks{
        .format = [](const internal::BatchRows& rows) -> Result<internal::Item> {
          return rows.block->Slice(rows.offset, rows.rows);
        },
        .is_trivial = [](const arrow::Schema& /*schema*/) { return true; }};
    ARROW_ASSIGN_OR_RAISE(current_, engine_->Start(rank_, hooks, never_));
    last_run_ = current_.pass->stats();
    dataset_->last_run->Set(last_run_);
    return {};
  }

  Result<BatchPtr> Advance() {
    while (true) {
      if (!current_.pass) ARROW_RETURN_NOT_OK(StartPass());
      while (!current_.pass->Await(internal::kSecond)) {
      }
      ARROW_ASSIGN_OR_RAISE(const auto delivered, current_.pass->Take());
      const bool was_spent = std::exchange(current_.may_be_spent, false);
      if (delivered) return std::static_pointer_cast<arrow::RecordBatch>(delivered->item);
      // Fresh memory is slow, so the next epoch gets the buffers of a finished one.
      buffers_.Set(last_run_->memory()->peak());
      EndPass();
      if (!was_spent) return nullptr;
    }
  }

  const std::shared_ptr<const internal::DatasetImpl> dataset_;
  const std::shared_ptr<internal::Loader> engine_;
  const internal::Rank rank_;
  const std::shared_ptr<internal::Cancellation> never_ = std::make_shared<internal::Cancellation>();
  internal::Loader::Started current_;  ///< Its pass is null between passes.
  std::shared_ptr<internal::RunStats> last_run_;
  internal::BufferPoolLease buffers_;
  Status failure_;
};

Result<Loader> Dataset::IterBatches(const LoaderOptions& options) const {
  ARROW_RETURN_NOT_OK(status());
  ARROW_ASSIGN_OR_RAISE(
      auto engine,
      internal::Loader::Make(*impl_->plan, {.batch_size = options.batch_size,
                                            .drop_last = options.drop_last,
                                            .prefetch_batches = options.prefetch_batches,
                                            .preserve_order = options.preserve_order,
                                            .epoch = options.epoch}));
  return Loader(std::make_unique<Loader::Impl>(impl_, std::move(engine)));
}

Loader::Loader(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Loader::Loader(Loader&& other) noexcept = default;
Loader& Loader::operator=(Loader&& other) noexcept = default;
Loader::~Loader() = default;

Result<BatchPtr> Loader::Next() { return impl_->Next(); }

Loader::Iterator Loader::begin() {
  impl_->EndPass();
  return Iterator(*this);
}

Loader::Iterator& Loader::Iterator::operator++() {
  item_ = item_.ok() ? loader_->Next() : BatchPtr();
  return *this;
}

Status Loader::SetEpoch(int64_t epoch) { return impl_->SetEpoch(epoch); }
Status Loader::Seek(int64_t batches) { return impl_->Seek(batches); }
Result<std::string> Loader::SaveState() { return impl_->Save(); }
Status Loader::LoadState(const std::string& state, const ResumeOptions& options) {
  return impl_->Load({state}, options);
}
Status Loader::LoadStates(const std::vector<std::string>& states, const ResumeOptions& options) {
  return impl_->Load(states, options);
}
void Loader::Close() { impl_->Close(); }
Result<std::optional<int64_t>> Loader::Length() { return impl_->Length(); }
Result<Stats> Loader::stats() const { return impl_->stats(); }

}  // namespace feedrail
