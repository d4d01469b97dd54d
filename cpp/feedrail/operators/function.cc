#include "feedrail/operators/function.h"

#include <arrow/record_batch.h>

#include <algorithm>
#include <utility>

#include "feedrail/core/cast.h"
#include "feedrail/core/random.h"
#include "feedrail/formats/format.h"
#include "feedrail/operators/result_collector.h"

namespace feedrail::internal {
namespace {

using FunctionKind = FunctionOptions::Kind;

/// The rows of a block's first call, which shows how large the function's output is.
constexpr int64_t kRowsOfFirstCall = 8;
/// While calls return no rows, each gets this many times the rows before it.
constexpr int64_t kBlindCallGrowth = 16;

/// Chooses the rows of each call for one block, from what the earlier ones have returned.
class CallSizer {
 public:
  CallSizer(const arrow::RecordBatch& input, int64_t block_bytes)
      : rows_(input.num_rows()),
        call_bytes_(2.0 * static_cast<double>(block_bytes)),
        last_call_bytes_(2 * std::max(call_bytes_, static_cast<double>(BytesOf(input)))) {}

  /// `row` is the first that is left.
  int64_t Next(int64_t row, const ResultCollector& results) {
    if (row == 0) return rows_ > 2 * kRowsOfFirstCall ? kRowsOfFirstCall : rows_;
    const auto given = static_cast<double>(row - std::exchange(row_, row));
    const int64_t returned = results.total_bytes() - std::exchange(bytes_, results.total_bytes());
    row_bytes_ = std::max(row_bytes_, static_cast<double>(returned) / given);
    if (results.total_rows() == 0) return row * kBlindCallGrowth;
    if (row_bytes_ * static_cast<double>(rows_ - row) <= last_call_bytes_) return rows_ - row;
    return std::max<int64_t>(1, static_cast<int64_t>(call_bytes_ / row_bytes_));
  }

 private:
  int64_t rows_;
  double call_bytes_;
  double last_call_bytes_;  ///< More, so that rows which grow a little need no third call.
  int64_t row_ = 0;
  int64_t bytes_ = 0;
  double row_bytes_ = 0;  ///< The most that a call has returned for each of its rows.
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
  ResultCollector collector(input, context);
  const auto declared = [&](const BatchPtr& part) -> Result<BatchPtr> {
    if (!options_.schema || part->num_rows() == 0) return part;
    return Conform(part, options_.schema, Casting::kDeclared);
  };
  Call call{.cancellation = context.cancellation,
            .tolerate = context.tolerate,
            .yield = [&](BatchPtr part) -> Status {
              ARROW_ASSIGN_OR_RAISE(part, declared(part));
              return collector.Add(std::move(part));
            },
            .flush = [&] { return collector.Flush(); },
            .has_full_block = [&] { return collector.HasFullBlock(); },
            .threads = context.threads,
            .limits = context.limits,
            .ordering = context.ordering,
            .block_bytes = context.block_bytes};
  call.yield_borrowed = [&](const BatchPtr& part, const BatchPtr& given) -> Status {
    ARROW_ASSIGN_OR_RAISE(const BatchPtr typed, declared(part));
    return collector.AddBorrowed(typed, given);
  };
  const int64_t rows = input->num_rows();
  std::optional<CallSizer> sizer;
  if (options_.sizes_calls) sizer.emplace(*input, context.block_bytes);
  for (int64_t row = 0; row < rows;) {
    ARROW_RETURN_NOT_OK(collector.Flush());
    ARROW_RETURN_NOT_OK(context.cancellation->Check());
    const int64_t step = std::min(
        rows - row, sizer ? sizer->Next(row, collector) : options_.batch_size.value_or(rows));
    call.random_key = Hash(context.random_key, row);
    const BatchPtr batch = step == rows ? input : input->Slice(row, step);
    ARROW_RETURN_NOT_OK(options_.function->Apply(batch, call));
    row += step;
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
  field("is_serial", x.is_serial, kUnhashed);
  field("expands", x.expands, kUnhashed);
  field("in_processes", x.in_processes, kUnhashed);
  field("uses_gpus", x.uses_gpus, kUnhashed);
  field("looks_up_rows", x.looks_up_rows, kUnhashed);
  Visit(field, x.errors);
}

FEEDRAIL_REGISTER(StepType, kFunctionStep,
                  StepType::Of<FunctionOperator, FunctionOptions>("function"));

}  // namespace feedrail::internal
