#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "feedrail/exec/scan/split_feed.h"

namespace feedrail::internal {

/// The consumer's end of a `Reading`, which its own tasks keep alive. Stops it when destroyed, or
/// when `outer` is cancelled. A `Reading` has `kCutsBlocks`, `Stop()`, and `Take(part)` for a part
/// or `kAny`.
template <typename Reading>
class ReadingHandle final : public SplitFeed {
 public:
  ReadingHandle(std::shared_ptr<Reading> reading, std::shared_ptr<Cancellation> outer)
      : reading_(std::move(reading)),
        outer_(std::move(outer)),
        subscription_(*outer_, [this] { reading_->Stop(); }) {}
  ~ReadingHandle() override { reading_->Stop(); }

  bool is_cut() const override { return Reading::kCutsBlocks; }

  Result<std::optional<Block>> Take(int64_t part) override {
    ARROW_ASSIGN_OR_RAISE(std::optional<Taken> taken, reading_->Take(part));
    return taken ? std::move(taken->block) : std::nullopt;
  }

  Result<std::optional<Taken>> TakeAny() override { return reading_->Take(Reading::kAny); }

 private:
  std::shared_ptr<Reading> reading_;
  std::shared_ptr<Cancellation> outer_;
  Cancellation::Subscription subscription_;
};

}  // namespace feedrail::internal
