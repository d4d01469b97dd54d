#include <arrow/extension_type.h>
#include <arrow/type.h>

#include <algorithm>
#include <utility>

#include "feedrail/operators/stack_columns.h"
#include "feedrail/plan/rewrite/rewrite.h"
#include "feedrail/plan/streams.h"

namespace feedrail::internal {
namespace {

/// Of a value, as far as its size is fixed.
int64_t BitsOf(const arrow::DataType& type) {
  if (type.id() == arrow::Type::EXTENSION) {
    return BitsOf(*static_cast<const arrow::ExtensionType&>(type).storage_type());
  }
  if (type.id() != arrow::Type::FIXED_SIZE_LIST) return std::max(0, type.bit_width());
  const auto& list = static_cast<const arrow::FixedSizeListType&>(type);
  return list.list_size() * BitsOf(*list.value_type());
}

int64_t BitsOf(const arrow::Schema& schema) {
  int64_t bits = 0;
  for (const auto& field : schema.fields()) bits += BitsOf(*field->type());
  return bits;
}

bool WorksRowByRow(const Bound& bound) {
  return bound.op && bound.op->info().kind == OperatorInfo::Kind::kNative &&
         bound.op->count_effect() == CountEffect::kKeeps;
}

}  // namespace

void StackBeforeShuffles(Bound& bound) {
  for (Bound& input : bound.inputs) StackBeforeShuffles(input);
  if (bound.as<StackOptions>() == nullptr) return;
  Bound* below = &bound;
  while (WorksRowByRow(*below)) below = below->inputs.data();
  if (below->as<ShuffleStepOptions>() == nullptr || !below->schema ||
      BitsOf(*bound.schema) > BitsOf(*below->schema)) {
    return;
  }
  Bound shuffle = std::move(*below);
  *below = std::move(shuffle.inputs[0]);
  shuffle.schema = bound.schema;
  shuffle.inputs[0] = std::move(bound);
  bound = std::move(shuffle);
}

}  // namespace feedrail::internal
