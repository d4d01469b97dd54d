#include "feedrail/operators/function.h"

#include <arrow/record_batch.h>

#include <utility>
#include <vector>

#include "feedrail/core/cast.h"
#include "feedrail/core/gather.h"
#include "feedrail/core/random.h"
#include "feedrail/formats/format.h"

namespace feedrail::internal {
namespace {

using FunctionKind = FunctionOptions::Kind;

/// Joins small results into blocks. The last is always held back, to be the return value.
class ResultCollector {
 public:
  explicit ResultCollector(const OperatorContext& context) : context_(context) {}

  Status Add(BatchPtr part) {
    CountNulls(*part);
    if (part->num_rows() == 0) {
      empty_ = std::move(part);
      return {};
    }
    const int64_t bytes = BytesOf(*part);
    const OrderingPolicy& ordering = *context_.ordering;
    if (!parts_.empty() && (bytes_ + bytes > 2 * ordering.block_bytes ||
                            std::ssize(parts_) >= ordering.functions.most_joined_results)) {
      ARROW_ASSIGN_OR_RAISE(BatchPtr block, Take());
      ARROW_RETURN_NOT_OK(context_.emit(std::move(block)));
    }
    parts_.push_back(std::move(part));
    bytes_ += bytes;
    return {};
  }

  Result<BatchPtr> Take() {
    bytes_ = 0;
    if (parts_.empty()) return empty_;
    return Concatenate(std::exchange(parts_, {}));
  }

 private:
  const OperatorContext& context_;
  std::vector<BatchPtr> parts_;
  int64_t bytes_ = 0;
  BatchPtr empty_ = BareRows(0);
};

}  // namespace

OperatorInfo FunctionOperator::info() const {
  return {.name = options_.name,
          .kind = OperatorInfo::Kind::kFunction,
          .runs_user_code = true,
          .fixed_concurrency = options_.concurrency.value_or(0),
          .per_row = options_.kind != FunctionKind::kMapBatches,
          .is_class = options_.is_class,
          .in_processes = options_.in_processes};
}

std::string FunctionOperator::Describe() const {
  if (!options_.batch_size) return options_.name;
  return options_.name + " batch_size=" + std::to_string(*options_.batch_size);
}

CountEffect FunctionOperator::count_effect() const {
  if (options_.kind == FunctionKind::kFilter || options_.kind == FunctionKind::kFlatMap)
    return CountEffect::kChanges;
  const bool one_for_one = options_.kind == FunctionKind::kMap && !options_.errors.skip;
  return one_for_one ? CountEffect::kKeeps : CountEffect::kUsuallyKeeps;
}

Result<SchemaPtr> FunctionOperator::OutputSchema(const SchemaPtr& input) const {
  return options_.kind == FunctionKind::kFilter ? input : options_.schema;
}

Result<BatchPtr> FunctionOperator::Apply(BatchPtr input, const OperatorContext& context) const {
  if (input->num_rows() == 0) return options_.kind == FunctionKind::kFilter ? input : BareRows(0);
  ResultCollector collector(context);
  Call call{context.cancellation, 0, context.tolerate, [&](BatchPtr part) -> Status {
              if (options_.schema && part->num_rows() > 0) {
                ARROW_ASSIGN_OR_RAISE(part, Conform(part, options_.schema, Casting::kDeclared));
              }
              return collector.Add(std::move(part));
            }};
  call.threads = context.threads;
  call.limits = context.limits;
  call.ordering = context.ordering;
  const int64_t step = options_.batch_size.value_or(input->num_rows());
  for (int64_t row = 0; row < input->num_rows(); row += step) {
    ARROW_RETURN_NOT_OK(context.cancellation->Check());
    call.random_key = Hash(context.random_key, row);
    const BatchPtr batch = step >= input->num_rows() ? input : input->Slice(row, step);
    ARROW_RETURN_NOT_OK(options_.function->Apply(batch, call));
  }
  return collector.Take();
}

void Visit(Fields& field, ErrorPolicy& x) {
  OnError on_error = x.skip ? OnError::kSkip : OnError::kRaise;
  VisitErrorPolicy(field, on_error, x.max_errors);
  x.skip = on_error == OnError::kSkip;
}

void Visit(Fields& field, FunctionOptions& x) {
  field("function", x.function, {.is_hashed = false, .is_required = true});
  field("kind", x.kind, {.choices = {"map_batches", "map", "flat_map", "filter"}});
  field("name", x.name);
  field("batch_size", x.batch_size, {.least = 1});
  field("schema", x.schema, kUnhashed);
  field("concurrency", x.concurrency, {.least = 1, .is_hashed = false});
  field("is_class", x.is_class, kUnhashed);
  field("expands", x.expands, kUnhashed);
  field("in_processes", x.in_processes, kUnhashed);
  field("looks_up_rows", x.looks_up_rows, kUnhashed);
  Visit(field, x.errors);
}

FEEDRAIL_REGISTER(StepType, kFunctionStep,
                  StepType::Of<FunctionOperator, FunctionOptions>("function"));

}  // namespace feedrail::internal
