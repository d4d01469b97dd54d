#pragma once

#include <any>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "feedrail/core/batches.h"
#include "feedrail/core/fields.h"
#include "feedrail/core/registry.h"
#include "feedrail/stats/report.h"

namespace feedrail::internal {

using Names = std::set<std::string>;

/// What a step does to the number of rows. The order is from best known to least.
enum class CountEffect : uint8_t {
  kKeeps,
  kComputable,    ///< Its node works the count out from that of its input, as a limit does.
  kUsuallyKeeps,  ///< Equal shards rely on it and check it block by block.
  kChanges,
};

/// A member that an initializer cannot leave out.
template <typename T>
class Declared {
 public:
  constexpr Declared(T value) : value_(value) {}
  constexpr operator T() const { return value_; }

 private:
  T value_;
};

/// What rewrites and sharding may assume of a step. A wrong guess would give wrong rows without an
/// error, so there are no defaults.
struct Properties {
  Declared<CountEffect> count;
  /// Which rows come out depends on what else goes in, as with a limit. A train_test_split is then
  /// not moved in front of it.
  Declared<bool> picks_by_position;
  /// Its order, or its choice of rows, is drawn anew in each epoch.
  Declared<bool> draws_order;
  /// A row may come out more than once.
  Declared<bool> repeats_rows;
};

/// One step of a plan. Immutable and thread-safe.
///
/// There are three kinds: a ReadStep, an Operator, which sees one block at a time, and a
/// StreamOperator, which sees them in order.
class Step : public std::enable_shared_from_this<Step> {
 public:
  virtual ~Step() = default;

  virtual OperatorInfo info() const = 0;

  /// The name with its arguments, for `explain`. Nothing stored depends on the wording.
  virtual std::string Describe() const = 0;

  virtual Properties properties() const = 0;

  /// Null if only running can tell. `input` may be null too. Several inputs are merged into one.
  virtual Result<SchemaPtr> OutputSchema(const SchemaPtr& input) const = 0;

  /// The input columns from which it can make the `wanted` ones. Nothing if it needs them all.
  virtual std::optional<Names> NeededColumns(const Names& wanted) const = 0;

  /// The input column on which a filter of this output column could run instead, leaving the same
  /// rows. Nothing if predicates do not pass.
  virtual std::optional<std::string> PredicateInput(const std::string& output) const = 0;
};

using StepPtr = std::shared_ptr<const Step>;

struct PlanDraft;

/// A kind of step: its name, its options struct, and the function that makes a step of that.
struct StepType {
  std::string_view name;
  std::any (*new_options)();
  void (*visit)(Fields& field, std::any& options);
  Result<StepPtr> (*make)(std::any& options, PlanDraft& draft);

  /// For a `Class` that is constructed from its `Options`.
  template <typename Class, typename Options>
  static constexpr StepType Of(std::string_view name) {
    return With<Options>(name, [](std::any& options, PlanDraft& /*draft*/) -> Result<StepPtr> {
      return std::make_shared<Class>(std::any_cast<Options&>(options));
    });
  }

  /// For a step that settles some of its options, or changes the plan as a whole. `kMake` returns
  /// null if that leaves nothing to do at the step's place.
  template <typename Options, Result<StepPtr> (*kMake)(Options&, PlanDraft&)>
  static constexpr StepType MadeBy(std::string_view name) {
    return With<Options>(name, [](std::any& options, PlanDraft& draft) {
      return kMake(std::any_cast<Options&>(options), draft);
    });
  }

 private:
  template <typename Options>
  static constexpr StepType With(std::string_view name, decltype(make) maker) {
    return {
        name, [] { return std::any(Options()); },
        [](Fields& field, std::any& options) { Visit(field, std::any_cast<Options&>(options)); },
        maker};
  }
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
