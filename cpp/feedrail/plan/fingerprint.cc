#include "feedrail/plan/fingerprint.h"

#include "feedrail/core/random.h"

namespace feedrail::internal {
namespace {

Status HashSteps(const Bound& bound, uint64_t& hash) {
  for (const Bound& input : bound.inputs) ARROW_RETURN_NOT_OK(HashSteps(input, hash));
  const StepType& type = *bound.node->type;
  Fields::Visitor given = [&](Fields& field) { bound.node->VisitOptions(field); };
  Fields::Visitor defaults = [&, options = type.new_options()](Fields& field) mutable {
    type.visit(field, options);
  };
  if (const auto* read = bound.as<FileReadOptions>()) {
    hash = HashText(read->format->name, hash);
    given = [read](Fields& field) { read->reader->Copy()->VisitOptions(field); };
    defaults = [read](Fields& field) { read->format->new_reader()->VisitOptions(field); };
  }
  ARROW_ASSIGN_OR_RAISE(const uint64_t options, Fields::Fingerprint(given, defaults));
  hash = Hash(HashText(type.name, hash), options, bound.inputs.size());
  return {};
}

}  // namespace

Result<uint64_t> FingerprintOf(const Bound& root, const std::optional<Sharding>& sharding,
                               uint64_t seed) {
  // A state outlives a change of rank, of world size, and with that of rows_per_rank.
  uint64_t hash = sharding ? Hash(seed, sharding->remainder, sharding->rows_per_rank.has_value())
                           : Hash(seed, 0);
  ARROW_RETURN_NOT_OK(HashSteps(root, hash));
  return hash;
}

}  // namespace feedrail::internal
