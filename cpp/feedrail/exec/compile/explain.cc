#include "feedrail/exec/compile/explain.h"

#include <arrow/type.h>

#include "feedrail/core/printable.h"
#include "feedrail/exec/compile/lower.h"

namespace feedrail::internal {
namespace {

std::string ListColumns(const SchemaPtr& schema) {
  constexpr size_t kMost = 12;
  std::vector<std::string> names = schema->field_names();
  if (names.size() > kMost) {
    names[kMost] = "and " + std::to_string(names.size() - kMost) + " more";
    names.resize(kMost + 1);
  }
  return "[" + Join(names) + "]";
}

}  // namespace

std::string Explain(const Bound& bound, const std::string& indent) {
  if (bound.read != nullptr) {
    const ReadStep::Facts& facts = bound.read->facts();
    std::string line =
        indent + facts.name + (facts.location.empty() ? ": " : "(" + facts.location + "): ");
    const int64_t splits = bound.scan->info().num_splits;
    const int64_t pruned = bound.scan->pruned_splits();
    if (pruned > 0) line += std::to_string(splits - pruned) + " of ";
    line += std::to_string(splits) + " splits";
    return Printable(line + (bound.schema ? ", columns " + ListColumns(bound.schema) : "")) + "\n";
  }
  std::string text;
  if (!bound.op || bound.is_in_source) {
    for (const Bound& input : bound.inputs) {
      text += Explain(input, bound.inputs.size() > 1 ? indent + "  " : indent);
    }
    return text + indent + bound.node->Show() + (NeedsNoNode(bound) ? "  (in the reader)\n" : "\n");
  }
  const OperatorChain chain = ChainEndingAt(bound, 0, CurrentOrdering());
  text = Explain(*chain.input, indent);
  size_t next = 0;
  for (const std::vector<SegmentStep>& segment : Fuse(chain.steps)) {
    text += indent;
    for (size_t i = 0; i < segment.size(); ++i) {
      text += (i > 0 ? " -> " : "") + chain.bounds[next++]->node->Show();
    }
    text += segment.size() > 1 ? "  (fused)\n" : "\n";
  }
  return text;
}

}  // namespace feedrail::internal
