#include "feedrail/exec/scan/pieces.h"

#include <algorithm>
#include <numeric>

#include "feedrail/core/parallel.h"
#include "feedrail/core/portions.h"
#include "feedrail/core/random.h"

namespace feedrail::internal {
namespace {

constexpr int64_t kMostTabledPieces = 64;
constexpr int kStridesTried = 96;
constexpr int64_t kMostRulerEntries = int64_t{1} << 22;
constexpr int64_t kRunsPerThread = 8;
constexpr int64_t kMostRulers = 1024;

/// The largest term in the continued fraction of stride / count, which bounds how uneven the gaps
/// between the pieces of any stretch are. kEndless if the stride does not reach every piece.
int64_t Unevenness(int64_t stride, int64_t count) {
  int64_t largest = 0;
  while (stride > 0) {
    largest = std::max(largest, count / stride);
    count = std::exchange(stride, count % stride);
  }
  return count == 1 ? largest : kEndless;
}

}  // namespace

PieceOrder::PieceOrder(int64_t count, std::optional<uint64_t> key) : count_(count) {
  if (!key) return;
  if (count <= kMostTabledPieces) {
    table_ = SpreadPermutation(count, *key);
    return;
  }
  Random random(*key);
  first_ = static_cast<int64_t>(random.Below(count));
  int64_t least = kEndless;
  for (int tried = 0; tried < kStridesTried;) {
    const auto stride = static_cast<int64_t>(random.Below(count));
    const int64_t unevenness = Unevenness(stride, count);
    tried += unevenness != kEndless ? 1 : 0;
    if (unevenness >= least) continue;
    least = unevenness;
    stride_ = stride;
  }
}

int64_t PieceOrder::operator[](int64_t position) const {
  if (!table_.empty()) return table_[position];
  return static_cast<int64_t>((__int128_t{position} * stride_ + first_) % count_);
}

Pieces::Pieces(SourceStep step, std::optional<uint64_t> key)
    : step_(std::move(step)), key_(key), size_(step_.scan->info().num_splits) {
  if (step_.scan->pruned_splits() == 0) return;
  for (int64_t split = 0; split < size_; ++split) {
    if (step_.scan->IsRead(split)) live_.push_back(split);
  }
  size_ = std::ssize(live_);
}

PieceOrder Pieces::OrderOf(const StreamContext& context) const {
  if (!key_) return {size_, std::nullopt};
  const std::scoped_lock lock(ordering_);
  if (!order_ || order_->first != context.epoch_key) {
    order_.emplace(context.epoch_key, PieceOrder(size_, Hash(*key_, context.epoch_key)));
  }
  return order_->second;
}

bool Pieces::is_free_to_count() const {
  return step_.scan->info().counting == SourceInfo::Counting::kFromMetadata;
}

std::vector<std::atomic<int64_t>>& Pieces::counts() const {
  std::call_once(sized_, [&] { counts_ = std::vector<std::atomic<int64_t>>(size_); });
  return counts_;
}

Result<int64_t> Pieces::RowsOf(int64_t piece, const ReadContext& context) const {
  std::atomic<int64_t>& known = counts()[piece];
  if (known == 0) {
    ARROW_ASSIGN_OR_RAISE(const auto blocks, step_.scan->CountBlocks(SplitOf(piece), context));
    known.store(RowsInBlocks(blocks) + 1, std::memory_order_relaxed);
  }
  return known - 1;
}

Result<int64_t> Pieces::Weigh(int64_t piece, bool exact, const StreamContext& context) const {
  if (step_.scan->info().counting == SourceInfo::Counting::kImpossible) return 1;
  if (!exact && !is_free_to_count()) {
    return std::max<int64_t>(1, step_.scan->EstimateRows(SplitOf(piece)));
  }
  if (counts()[piece] == 0) ARROW_RETURN_NOT_OK(Count({&piece, 1}, context));
  return counts()[piece] - 1;
}

Status Pieces::Count(std::span<const int64_t> pieces, const StreamContext& context) const {
  if (std::ranges::all_of(pieces, [&](int64_t piece) { return counts()[piece] > 0; })) return {};
  const Run& run = *context.run;
  const ReadContext counting = CountingContext(*context.cancellation, step_.errors, run.io);
  const auto count = [&](int64_t i) -> Status {
    ARROW_RETURN_NOT_OK(context.cancellation->Check());
    return RowsOf(pieces[i], counting).status();
  };
  const int64_t total = std::ssize(pieces);
  if (is_free_to_count() || total == 1) {
    for (int64_t i = 0; i < total; ++i) ARROW_RETURN_NOT_OK(count(i));
  } else {
    // Neighbouring pieces are counted by one read, so each thread takes a run of them.
    const int64_t runs = std::min(total, kRunsPerThread * run.settings.threads);
    ARROW_RETURN_NOT_OK(ParallelFor(runs, run.settings.threads, [&](int64_t each) -> Status {
      for (int64_t i = total * each / runs; i < total * (each + 1) / runs; ++i) {
        ARROW_RETURN_NOT_OK(count(i));
      }
      return {};
    }));
  }
  run.stats->Drain(*counting.io);
  return {};
}

/// Each rank begins elsewhere, so that those which share an index divide the work.
Status Pieces::CountAll(const StreamContext& context) const {
  std::vector<int64_t> all(size_);
  std::iota(all.begin(), all.end(), 0);
  std::ranges::rotate(all, all.begin() + PortionOf(size_, context.place.rank, context.place.world));
  return Count(all, context);
}

Result<Pieces::Ruler> Pieces::RulerOf(bool exact, const StreamContext& context) const {
  exact = exact || is_free_to_count();
  const uint64_t epoch_key = key_ ? context.epoch_key : 0;
  const std::scoped_lock lock(ruling_);
  const auto kept = std::ranges::find_if(rulers_, [&](const KeptRuler& each) {
    return each.epoch_key == epoch_key && each.exact == exact;
  });
  if (kept != rulers_.end()) return kept->ruler;

  if (exact) ARROW_RETURN_NOT_OK(CountAll(context));
  const PieceOrder order = OrderOf(context);
  std::vector<int64_t> starts(size_ + 1);
  for (int64_t position = 0; position < size_; ++position) {
    ARROW_ASSIGN_OR_RAISE(const int64_t weight, Weigh(order[position], exact, context));
    starts[position + 1] = starts[position] + weight;
  }
  if (std::ssize(rulers_) >= std::clamp<int64_t>(kMostRulerEntries / (size_ + 1), 2, kMostRulers)) {
    rulers_.pop_back();
  }
  rulers_.push_front({epoch_key, exact, std::make_shared<std::vector<int64_t>>(std::move(starts))});
  return rulers_.front().ruler;
}

}  // namespace feedrail::internal
