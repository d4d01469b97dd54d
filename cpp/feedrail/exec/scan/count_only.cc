#include <algorithm>
#include <deque>
#include <map>
#include <utility>

#include "feedrail/exec/scan/split_feed.h"

namespace feedrail::internal {
namespace {

class CountFeed final : public SplitFeed {
 public:
  CountFeed(SourceStep step, NextRange next_part, StreamContext context)
      : step_(std::move(step)), next_part_(std::move(next_part)), context_(std::move(context)) {}

  bool is_cut() const override { return false; }

  Result<std::optional<Block>> Take(int64_t part) override {
    ARROW_RETURN_NOT_OK(context_.cancellation->Check());
    while (next_number_ <= part) ARROW_RETURN_NOT_OK(Add(next_part_().value()));
    std::deque<Block>& blocks = parts_.at(part);
    if (blocks.empty()) {
      parts_.erase(part);
      return std::nullopt;
    }
    Block block = std::move(blocks.front());
    blocks.pop_front();
    return block;
  }

  Result<std::optional<Taken>> TakeAny() override {
    return Status::Invalid("a dry run needs a fixed order");
  }

 private:
  Status Add(const SplitRange& part) {
    const ReadContext context =
        CountingContext(*context_.cancellation, step_.errors, context_.run->io);
    ARROW_ASSIGN_OR_RAISE(const auto counts, step_.scan->CountBlocks(part.split, context));
    const auto origin = std::make_shared<Origin>();
    std::deque<Block>& blocks = parts_[next_number_++];
    int64_t start = 0;
    for (const int64_t count : counts) {
      const int64_t begin = std::max(start, part.row);
      start += count;
      const int64_t end = std::min(start, part.end);
      if (begin >= end) continue;
      blocks.push_back({.rows = BareRows(end - begin), .position = {0, begin}, .origin = origin});
    }
    return {};
  }

  SourceStep step_;
  NextRange next_part_;
  StreamContext context_;
  std::map<int64_t, std::deque<Block>> parts_;
  int64_t next_number_ = 0;
};

}  // namespace

std::unique_ptr<SplitFeed> CountOnly(ReadWork work, const StreamContext& context) {
  return std::make_unique<CountFeed>(std::move(work.step), std::move(work.next_range), context);
}

}  // namespace feedrail::internal
