#include "feedrail/exec/scan/source_node.h"

#include <map>
#include <utility>

#include "feedrail/exec/scan/recutter.h"

namespace feedrail::internal {
namespace {

class UnorderedStream final : public Stream {
 public:
  UnorderedStream(std::unique_ptr<SplitFeed> feed, BlockShape shape, std::shared_ptr<Run> run,
                  int op)
      : feed_(std::move(feed)), shape_(shape), run_(std::move(run)), op_(op) {}

  Result<std::optional<Block>> Next() override {
    while (true) {
      if (current_ != nullptr) {
        ARROW_ASSIGN_OR_RAISE(std::optional<Block> block, current_->Pop(*run_, op_));
        if (block) return block;
        if (ended_part_) cutters_.erase(*ended_part_);
      }
      ARROW_ASSIGN_OR_RAISE(std::optional<SplitFeed::Taken> taken, feed_->TakeAny());
      if (!taken) return std::nullopt;
      ended_part_ = taken->block ? std::nullopt : std::optional(taken->part);
      current_ = &cutters_.try_emplace(taken->part, shape_, 0).first->second;
      current_->Push(std::move(taken->block));
    }
  }

 private:
  std::unique_ptr<SplitFeed> feed_;
  BlockShape shape_;
  std::shared_ptr<Run> run_;
  int op_;
  std::map<int64_t, Recutter> cutters_;
  Recutter* current_ = nullptr;
  std::optional<int64_t> ended_part_;
};

}  // namespace

Result<std::unique_ptr<SplitFeed>> ReadingNode::StartReading(ReadWork work,
                                                             const StreamContext& context) const {
  if (context.dry_run) return CountOnly(std::move(work), context);
  // What a source knows before it is read is said at once, since the run may not get to the end.
  if (const auto state = work.step.scan->NewRunState()) {
    for (std::string& warning : state->Warnings()) context.run->stats->Warn(std::move(warning));
  }
  return setup_.executor->Read(std::move(work), context);
}

StreamPtr ReadingNode::AsTheyCome(std::unique_ptr<SplitFeed> feed,
                                  const StreamContext& context) const {
  const BlockShape shape = feed->is_cut() ? BlockShape() : setup_.shape;
  return std::make_unique<UnorderedStream>(std::move(feed), shape, context.run, setup_.step.id);
}

}  // namespace feedrail::internal
