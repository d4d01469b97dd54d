#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "feedrail/core/cancellation.h"
#include "feedrail/core/limits.h"
#include "feedrail/core/ordering.h"
#include "feedrail/operators/step.h"

namespace feedrail::internal {

/// What the executor lends an operator for one block.
struct OperatorContext {
  const Cancellation* cancellation = nullptr;
  uint64_t random_key = 0;  ///< Fixed by seed, epoch, operator and source position.
  /// Counts a skip and returns OK, or returns the error to raise. `what` goes into the warning.
  std::function<Status(const Status& error, const std::string& what)> tolerate;
  /// Passes on part of the output early, and may wait for room. For output of many blocks' size.
  std::function<Status(BatchPtr)> emit;
  int threads = 1;  ///< How many blocks the operator may be given at once.
  Limits limits;
  const OrderingPolicy* ordering = &CurrentOrdering();
  int64_t block_bytes = ordering->block_bytes;  ///< What a block of its output aims for.
};

class Operator;
using OperatorPtr = std::shared_ptr<const Operator>;

/// Transforms one block at a time, whatever came before.
class Operator : public Step {
 public:
  virtual CountEffect count_effect() const = 0;

  /// An operator that draws rows by chance, or repeats them, overrides this.
  Properties properties() const override {
    return {.count = count_effect(),
            .picks_by_position = false,
            .draws_order = false,
            .repeats_rows = false};
  }

  /// Takes over `input`, and returns the output, or the rest of it after `context.emit`.
  virtual Result<BatchPtr> Apply(BatchPtr input, const OperatorContext& context) const = 0;

  /// One that gives at least the `wanted` columns from just NeededColumns. Null if this one does.
  virtual OperatorPtr Narrowed(const Names& wanted) const = 0;
};

/// An operator that runs no user code.
class NativeOperator : public Operator {
 public:
  NativeOperator(std::string name, std::string arguments, CountEffect count_effect)
      : name_(std::move(name)), arguments_(std::move(arguments)), count_effect_(count_effect) {}

  OperatorInfo info() const final { return {.name = name_}; }
  std::string Describe() const final { return name_ + "(" + arguments_ + ")"; }
  CountEffect count_effect() const final { return count_effect_; }
  Result<SchemaPtr> OutputSchema(const SchemaPtr& input) const final;
  Result<BatchPtr> Apply(BatchPtr input, const OperatorContext& context) const final;

 protected:
  virtual Result<BatchPtr> Transform(const BatchPtr& input) const = 0;

 private:
  std::string name_;
  std::string arguments_;
  CountEffect count_effect_;
};

}  // namespace feedrail::internal
