#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "feedrail/operators/operator.h"
#include "feedrail/stats/run_stats.h"

namespace feedrail::internal {

/// One call of a user's function.
struct Call {
  const Cancellation* cancellation = nullptr;
  uint64_t random_key = 0;
  /// Reports a failed batch or row that could be left out. See OperatorContext::tolerate.
  std::function<Status(const Status& error, const std::string& what)> tolerate;
  /// Takes a part of the result, whose buffers nothing else refers to (see TakeOwnership). It may
  /// wait for room or run the next operator, so hold no lock. Return at once if it fails.
  std::function<Status(BatchPtr)> yield;
  /// The same for a part in the function's memory, or in that of `given`, which may be null.
  std::function<Status(const BatchPtr& part, const BatchPtr& given)> yield_borrowed;
  /// Says that more is to come, so that a full block goes on at once. It may wait as `yield` does.
  std::function<Status()> flush;
  std::function<bool()> has_full_block;  ///< If not, `flush` does nothing.
  int threads = 1;                       ///< How many calls may run at once.
  Limits limits;
  const OrderingPolicy* ordering = &CurrentOrdering();
  int64_t block_bytes = ordering->block_bytes;  ///< What a block of the result aims for.
};

/// The user's code, wherever it runs. Called from several threads unless its concurrency is 1.
class Function {
 public:
  virtual ~Function() = default;

  /// `input` has rows, and is the function's to change.
  virtual Status Apply(const BatchPtr& input, const Call& call) const = 0;
};

struct FunctionOptions {
  enum class Kind : uint8_t { kMapBatches, kMap, kFlatMap, kFilter };

  std::shared_ptr<const Function> function;
  Kind kind = Kind::kMapBatches;
  std::string name;                   ///< The operator's: "map_batches(augment)".
  std::optional<int64_t> batch_size;  ///< The most rows in a call; by default a whole block.
  SchemaPtr schema;                   ///< Of the output, if the user gave it.
  std::optional<int> concurrency;     ///< By default the engine chooses.
  bool is_class = false;
  bool is_serial = false;  ///< It may rely on the order of its calls.
  bool expands = false;    ///< One call may give any amount of output, piece by piece.
  bool in_processes = false;
  bool uses_gpus = false;
  /// It makes each row from that row alone, a number or encoded bytes, so a shuffle may go first.
  bool looks_up_rows = false;
  ErrorPolicy errors;
  /// Its output rows are known to be much larger than its input rows, so it needs small blocks.
  bool enlarges_rows = false;
  int64_t output_row_bytes = 0;  ///< 0 if unknown.
  /// Without a `batch_size`, a call gets as much of the block as its output is likely to allow.
  bool sizes_calls = false;
};

void Visit(Fields& field, ErrorPolicy& x);

extern const StepType kFunctionStep;

/// Cuts a block into the function's batches, and joins the results into blocks again.
class FunctionOperator : public Operator {
 public:
  explicit FunctionOperator(FunctionOptions options) : options_(std::move(options)) {}

  const FunctionOptions& options() const { return options_; }

  OperatorInfo info() const override;
  std::string Describe() const override;
  CountEffect count_effect() const override;
  Result<SchemaPtr> OutputSchema(const SchemaPtr& input) const override;
  Result<BatchPtr> Apply(BatchPtr input, const OperatorContext& context) const override;

  // The user's code may read and change any column.
  std::optional<Names> NeededColumns(const Names& /*wanted*/) const override { return {}; }
  OperatorPtr Narrowed(const Names& /*wanted*/) const override { return nullptr; }
  std::optional<std::string> PredicateInput(const std::string& /*output*/) const override {
    return {};
  }

 private:
  FunctionOptions options_;
};

/// Null for a step that is no function.
inline const FunctionOptions* FunctionOptionsOf(const Step& step) {
  const auto* function = dynamic_cast<const FunctionOperator*>(&step);
  return function != nullptr ? &function->options() : nullptr;
}

}  // namespace feedrail::internal
