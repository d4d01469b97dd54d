#pragma once

#include <functional>
#include <string>

#include "feedrail/core/random.h"
#include "feedrail/exec/operators/block_requirements.h"

namespace feedrail::internal {

/// What a stream operator is given to make its node.
struct Lowering {
  const Bound& bound;
  const Settings& settings;
  BlockRequirements required;  ///< Of its output.
  /// The node of an input.
  std::function<NodePtr(size_t index, const BlockRequirements& required)> input;

  std::vector<NodePtr> Inputs(const BlockRequirements& of_each) const {
    std::vector<NodePtr> nodes(bound.inputs.size());
    for (size_t i = 0; i < nodes.size(); ++i) nodes[i] = input(i, of_each);
    return nodes;
  }

  /// For an input whose blocks may be as they come.
  BlockRequirements NoRequirements() const { return required.Bare(); }

  /// A key for random draws that no other step of the plan has. `seed` is by default the plan's.
  uint64_t Key(std::optional<uint64_t> seed = {}) const {
    return Hash(HashText(bound.node->type->name), seed.value_or(settings.seed), bound.ordinal);
  }
};

/// A step that sees its input's blocks in order. Its node schedules them and keeps a cursor. One
/// that works on a window of rows at a time needs no node of its own: see WindowedOperator.
class StreamOperator : public Step {
 public:
  /// `name` is for statistics, and `description` for `explain`.
  StreamOperator(std::string name, std::string description)
      : name_(std::move(name)), description_(std::move(description)) {}

  OperatorInfo info() const final { return {.name = name_, .kind = OperatorInfo::Kind::kStream}; }
  std::string Describe() const final { return description_; }

  virtual NodePtr Lower(const Lowering& lowering) const = 0;

  // These two only tune. No row depends on their being right.

  /// False if it only counts and slices blocks, whose rows may then stay on a cluster.
  virtual bool reads_rows() const { return true; }

  /// From the estimated rows of its inputs. Either is 0 if unknown.
  virtual int64_t EstimateRows(int64_t input) const { return input; }

 private:
  std::string name_;
  std::string description_;
};

/// Of a step that neither reads nor sees one block at a time.
inline const StreamOperator& StreamOperatorOf(const Bound& bound) {
  return static_cast<const StreamOperator&>(bound.step());
}

/// Has `touch` look at each of the input's blocks, or change its columns. The cursor is the
/// input's.
NodePtr MakePassThroughNode(NodePtr input,
                            std::function<Status(Block&, const StreamContext&)> touch);

}  // namespace feedrail::internal
