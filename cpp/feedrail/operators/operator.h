#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "feedrail/core/batches.h"
#include "feedrail/core/cancellation.h"
#include "feedrail/core/limits.h"
#include "feedrail/core/ordering.h"
#include "feedrail/stats/report.h"

namespace feedrail::internal {

/// What an operator does to the number of rows. The order is from best known to least.
enum class CountEffect : uint8_t {
  kKeeps,
  kUsuallyKeeps,  ///< Equal shards rely on it and check it block by block.
  kChanges,
};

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
};

class Operator;
using OperatorPtr = std::shared_ptr<const Operator>;
using Names = std::set<std::string>;

/// Transforms one block at a time, whatever came before. Immutable and thread-safe.
class Operator {
 public:
  virtual ~Operator() = default;

  virtual OperatorInfo info() const = 0;

  /// The name with the arguments that affect results, for `explain` and the plan's fingerprint.
  virtual std::string Describe() const = 0;

  virtual CountEffect count_effect() const { return CountEffect::kKeeps; }

  /// Null if only running can tell. `input` may be null too.
  virtual Result<SchemaPtr> OutputSchema(const SchemaPtr& input) const = 0;

  /// Takes over `input`, and returns the output, or the rest of it after `context.emit`.
  virtual Result<BatchPtr> Apply(BatchPtr input, const OperatorContext& context) const = 0;

  struct Narrowed {
    OperatorPtr op;  ///< Gives at least the needed columns, from just these:
    Names inputs;
  };

  /// For column pushdown. Nothing if the operator needs every column.
  virtual std::optional<Narrowed> Narrow(const Names& /*needed*/) const { return std::nullopt; }

  /// For predicate pushdown: the input column that an output column is, with its values as they
  /// were. Nothing if the operator may have changed them.
  virtual std::optional<std::string> InputFor(const std::string& /*output*/) const {
    return std::nullopt;
  }
};

/// An operator that runs no user code.
class NativeOperator : public Operator, public std::enable_shared_from_this<NativeOperator> {
 public:
  NativeOperator(std::string name, std::string arguments)
      : name_(std::move(name)), arguments_(std::move(arguments)) {}

  OperatorInfo info() const final { return {.name = name_}; }
  std::string Describe() const final { return name_ + "(" + arguments_ + ")"; }
  Result<SchemaPtr> OutputSchema(const SchemaPtr& input) const final;
  Result<BatchPtr> Apply(BatchPtr input, const OperatorContext& context) const final;

 protected:
  virtual Result<BatchPtr> Transform(const BatchPtr& input) const = 0;

 private:
  std::string name_;
  std::string arguments_;
};

/// "a, b, c", with `show` giving each item's text.
template <typename Items, typename Show = std::identity>
std::string Join(const Items& items, Show show = {}) {
  std::string text;
  for (const auto& item : items) {
    if (!text.empty()) text += ", ";
    text += show(item);
  }
  return text;
}

}  // namespace feedrail::internal
