#include <arrow/record_batch.h>

#include <utility>

#include "feedrail/exec/operators/stream_operator.h"
#include "feedrail/stats/task_clock.h"

namespace feedrail::internal {
namespace {

class SampleStream final : public Stream {
 public:
  SampleStream(StreamPtr input, int64_t row, Sample sample, int op, std::shared_ptr<Run> run)
      : input_(std::move(input)), row_(row), sample_(sample), op_(op), run_(std::move(run)) {}

  Result<std::optional<Block>> Next() override {
    ARROW_ASSIGN_OR_RAISE(std::optional<Block> block, input_->Next());
    if (!block) return block;
    const int64_t rows = block->num_rows();
    const int64_t first = std::exchange(row_, row_ + rows);
    TaskClock clock(*run_->stats, op_, 0);
    {
      const TaskClock::Scope timed(op_);
      ARROW_ASSIGN_OR_RAISE(block->rows, sample_.Filter(block->rows, {0, first}));
    }
    clock.CountOutput(op_, block->num_rows(), BytesOf(*block->rows));
    clock.Commit();
    block->resume_point =
        ResumePoint([inner = block->resume_point, sample = sample_, first, rows](int64_t consumed) {
          int64_t passed = 0;
          for (; consumed > 0 && passed < rows; ++passed)
            consumed -= sample.Holds({0, first + passed}) ? 1 : 0;
          return MakeCursor({first + passed}, {inner.After(passed)});
        });
    return block;
  }

 private:
  StreamPtr input_;
  int64_t row_;
  Sample sample_;
  int op_;
  std::shared_ptr<Run> run_;
};

/// Cursor: values [input rows passed], children [input].
class SampleNode final : public Node {
 public:
  SampleNode(NodePtr input, int op, Sample sample)
      : input_(std::move(input)), op_(op), sample_(sample) {}

  Result<StreamPtr> Open(const CursorPtr& cursor, const StreamContext& context) const override {
    ARROW_ASSIGN_OR_RAISE(StreamPtr input, input_->Open(ChildOf(cursor, 0), context));
    return std::make_unique<SampleStream>(std::move(input), cursor ? cursor->values.at(0) : 0,
                                          sample_, op_, context.run);
  }

  Result<CursorPtr> Reshard(const Cursors& /*cursors*/, ShardAssigner& /*assigner*/,
                            const StreamContext& /*context*/) const override {
    return Status::Invalid(
        "a train_test_split that follows limit() cannot be sharded here, because the rows before "
        "it are filtered or come from several sources. Split before the limit, or materialize() "
        "first.");
  }

  bool Accepts(const Cursor& cursor) const override {
    const auto& [values, children] = cursor;
    return values.size() == 1 && children.size() == 1 && IsCount(values[0]) &&
           input_->Accepts(children[0]);
  }

  Result<int64_t> Count(const CursorPtr& /*cursor*/,
                        const StreamContext& /*context*/) const override {
    return kUnknownCount;
  }

 private:
  NodePtr input_;
  int op_;
  Sample sample_;
};

}  // namespace

NodePtr MakeSampleNode(NodePtr input, int op, Sample sample) {
  return std::make_shared<SampleNode>(std::move(input), op, sample);
}

}  // namespace feedrail::internal
