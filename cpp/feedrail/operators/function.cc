#include "feedrail/operators/function.h"

#include <arrow/record_batch.h>

#include <utility>
#include <vector>

#include "feedrail/core/cast.h"
#include "feedrail/core/gather.h"
#include "feedrail/core/random.h"
#include "feedrail/formats/source.h"

namespace feedrail::internal {
namespace {

using Kind = FunctionOptions::Kind;

/// Joins small results into blocks. The last is always held back, to be the return value.
class Collector {
 public:
  explicit Collector(const OperatorContext& context) : context_(context) {}

  Status Add(BatchPtr part) {
    CountNulls(*part);
    if (part->num_rows() == 0) {
      empty_ = std::move(part);
      return {};
    }
    const int64_t bytes = BytesOf(*part);
    if (!parts_.empty() && (bytes_ + bytes > 2 * kBlockBytes || parts_.size() >= kMostParts)) {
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
  static constexpr size_t kMostParts = 1024;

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
          .fixed_concurrency = options_.concurrency,
          .per_row = options_.kind != Kind::kMapBatches,
          .is_class = options_.is_class,
          .in_processes = options_.in_processes};
}

std::string FunctionOperator::Describe() const {
  if (options_.batch_size == 0) return options_.name;
  return options_.name + " batch_size=" + std::to_string(options_.batch_size);
}

CountEffect FunctionOperator::count_effect() const {
  if (options_.kind == Kind::kFilter || options_.kind == Kind::kFlatMap)
    return CountEffect::kChanges;
  const bool one_for_one = options_.kind == Kind::kMap && !options_.errors.skip;
  return one_for_one ? CountEffect::kKeeps : CountEffect::kUsuallyKeeps;
}

Result<SchemaPtr> FunctionOperator::OutputSchema(const SchemaPtr& input) const {
  return options_.kind == Kind::kFilter ? input : options_.schema;
}

Result<BatchPtr> FunctionOperator::Apply(BatchPtr input, const OperatorContext& context) const {
  if (input->num_rows() == 0) return options_.kind == Kind::kFilter ? input : BareRows(0);
  Collector collector(context);
  Call call{context.cancellation, 0, context.tolerate, [&](BatchPtr part) -> Status {
              if (options_.schema && part->num_rows() > 0) {
                ARROW_ASSIGN_OR_RAISE(part, Conform(part, options_.schema, Casting::kDeclared));
              }
              return collector.Add(std::move(part));
            }};
  call.threads = context.threads;
  call.limits = context.limits;
  const int64_t step = options_.batch_size > 0 ? options_.batch_size : input->num_rows();
  for (int64_t row = 0; row < input->num_rows(); row += step) {
    ARROW_RETURN_NOT_OK(context.cancellation->Check());
    call.random_key = Hash(context.random_key, row);
    const BatchPtr batch = step >= input->num_rows() ? input : input->Slice(row, step);
    ARROW_RETURN_NOT_OK(function_->Apply(batch, call));
  }
  return collector.Take();
}

}  // namespace feedrail::internal
