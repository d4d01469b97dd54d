#include <arrow/array/util.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/exec/operators/stream_operator.h"
#include "feedrail/plan/streams.h"

namespace feedrail::internal {
namespace {

/// shard(mask_column=): adds a column that is false once a rank has wrapped around.
class MaskOperator final : public StreamOperator {
 public:
  explicit MaskOperator(const MaskOptions& options)
      : StreamOperator("mask_repeats", "mask_repeats(" + options.column + ")"),
        field_(arrow::field(options.column, arrow::boolean())) {}

  Properties properties() const override {
    return {.count = CountEffect::kKeeps,
            .picks_by_position = false,
            .draws_order = false,
            .repeats_rows = false};
  }

  Result<SchemaPtr> OutputSchema(const SchemaPtr& input) const override {
    if (!input) return input;
    if (!input->GetAllFieldIndices(field_->name()).empty()) {
      return SchemaError("mask_column adds a column '", field_->name(),
                         "', but the data already has one. Choose another name.");
    }
    return input->AddField(input->num_fields(), field_);
  }

  std::optional<Names> NeededColumns(const Names& wanted) const override {
    Names needed = wanted;
    needed.erase(field_->name());
    return needed;
  }

  std::optional<std::string> PredicateInput(const std::string& output) const override {
    return output != field_->name() ? std::optional(output) : std::nullopt;
  }

  NodePtr Lower(const Lowering& lowering) const override {
    return MakePassThroughNode(
        lowering.input(0, lowering.required),
        [self = shared_from_this(), field = field_, op = lowering.bound.id](
            Block& block, const StreamContext& context) -> Status {
          if (block.num_rows() == 0 && block.rows->num_columns() == 0) return {};
          ARROW_RETURN_NOT_OK(self->OutputSchema(block.rows->schema()));
          ARROW_ASSIGN_OR_RAISE(const ArrayPtr mask,
                                arrow::MakeArrayFromScalar(arrow::BooleanScalar(context.wraps == 0),
                                                           block.num_rows(), BufferPool()));
          ARROW_ASSIGN_OR_RAISE(block.rows,
                                block.rows->AddColumn(block.rows->num_columns(), field, mask));
          CountPassing(context, op, block);
          return {};
        });
  }

 private:
  FieldPtr field_;
};

}  // namespace

void Visit(Fields& field, MaskOptions& x) { field("column", x.column); }

FEEDRAIL_REGISTER(StepType, kMaskStep, StepType::Of<MaskOperator, MaskOptions>("mask_repeats"));

}  // namespace feedrail::internal
