#include <arrow/record_batch.h>

#include <algorithm>
#include <utility>

#include "feedrail/exec/operators/stream_operator.h"
#include "feedrail/options/sequences.h"
#include "feedrail/plan/facts.h"
#include "feedrail/plan/streams.h"
#include "feedrail/stats/task_clock.h"

namespace feedrail::internal {
namespace {

struct SplitCursor {
  int64_t passed = 0;  ///< Rows of the input, on either side.
  CursorPtr input;

  auto fields() { return std::tie(passed, input); }
};

class SplitSideStream final : public Stream {
 public:
  SplitSideStream(StreamPtr input, int64_t row, SplitSide side, int op, std::shared_ptr<Run> run)
      : input_(std::move(input)), row_(row), side_(side), op_(op), run_(std::move(run)) {}

  Result<std::optional<Block>> Next() override {
    ARROW_ASSIGN_OR_RAISE(std::optional<Block> block, input_->Next());
    if (!block) return block;
    const int64_t rows = block->num_rows();
    const int64_t first = std::exchange(row_, row_ + rows);
    TaskClock clock(*run_->stats, op_, 0);
    {
      const TaskClock::Scope timed(op_);
      ARROW_ASSIGN_OR_RAISE(block->rows, side_.Filter(block->rows, {0, first}));
    }
    clock.CountOutput(op_, block->num_rows(), BytesOf(*block->rows));
    clock.Commit();
    block->resume_point =
        ResumePoint([inner = block->resume_point, side = side_, first, rows](int64_t consumed) {
          int64_t passed = 0;
          for (; consumed > 0 && passed < rows; ++passed)
            consumed -= side.Holds({0, first + passed}) ? 1 : 0;
          return EncodeCursor(SplitCursor{first + passed, inner.After(passed)});
        });
    return block;
  }

 private:
  StreamPtr input_;
  int64_t row_;
  SplitSide side_;
  int op_;
  std::shared_ptr<Run> run_;
};

/// Chooses by row number, in an input whose order never changes.
class SplitSideNode final : public Node {
 public:
  SplitSideNode(NodePtr input, int op, SplitSide side)
      : input_(std::move(input)), op_(op), side_(side) {}

  Result<StreamPtr> Open(const CursorPtr& cursor, const StreamContext& context) const override {
    const auto at = DecodeCursor<SplitCursor>(cursor);
    ARROW_ASSIGN_OR_RAISE(StreamPtr input, input_->Open(at.input, context));
    return std::make_unique<SplitSideStream>(std::move(input), at.passed, side_, op_, context.run);
  }

  Result<Cursors> Reshard(const Cursors& /*cursors*/, ShardAssigner& /*assigner*/,
                          const StreamContext& /*context*/) const override {
    return Status::Invalid(
        "a train_test_split that follows limit() or pack() cannot be sharded here, because the "
        "rows before it are packed, filtered or come from several sources. Split before that "
        "step, or materialize() first.");
  }

  bool Accepts(const Cursor& cursor) const override {
    const auto at = TryDecodeCursor<SplitCursor>(cursor);
    return at && IsCount(at->passed) && input_->Accepts(at->input);
  }

  Result<int64_t> Count(const CursorPtr& /*cursor*/,
                        const StreamContext& /*context*/) const override {
    return kUnknownCount;
  }

 private:
  NodePtr input_;
  int op_;
  SplitSide side_;
};

/// One side of a train_test_split. The scan stage does it, unless it follows a limit or a pack.
class SplitOperator final : public StreamOperator {
 public:
  explicit SplitOperator(const SplitOptions& options)
      : StreamOperator("train_test_split", "train_test_split(" + ShortestText(options.test_share) +
                                               ", " + SeedText(options.seed) +
                                               (options.is_test ? ", test)" : ", train)")) {}

  Properties properties() const override {
    return {.count = CountEffect::kChanges,
            .picks_by_position = false,
            .draws_order = false,
            .repeats_rows = false};
  }
  Result<SchemaPtr> OutputSchema(const SchemaPtr& input) const override { return input; }
  std::optional<Names> NeededColumns(const Names& wanted) const override { return wanted; }
  std::optional<std::string> PredicateInput(const std::string& output) const override {
    return output;
  }

  NodePtr Lower(const Lowering& lowering) const override {
    // Rows are chosen by their number, so nothing later may change their order.
    BlockRequirements required = lowering.NoRequirements();
    // Nor the windows of a pack, which decide its rows.
    if (lowering.bound.Any([](const Bound& each) { return each.as<PackOptions>() != nullptr; })) {
      required.sharers = 1;
    }
    return std::make_shared<SplitSideNode>(lowering.input(0, required), lowering.bound.id,
                                           SideOf(lowering.bound));
  }
};

Result<StepPtr> MakeSplit(SplitOptions& options, PlanDraft& draft) {
  ARROW_RETURN_NOT_OK(SettleSplit(options.test_share, options.seed, draft.scope.options));
  if (std::ranges::any_of(draft.inputs, ReadsCache)) {
    return Status::Invalid(
        "train_test_split cannot follow a cache() that is limited or combined with other rows, "
        "since test rows would leak into training. Split first, or name key columns with by=.");
  }
  return std::make_shared<SplitOperator>(options);
}

}  // namespace

void Visit(Fields& field, SplitOptions& x) {
  field("test_size", x.test_share);
  field("seed", x.seed);
  field("is_test", x.is_test);
}

FEEDRAIL_REGISTER(StepType, kSplitStep,
                  StepType::MadeBy<SplitOptions, MakeSplit>("train_test_split"));

}  // namespace feedrail::internal
