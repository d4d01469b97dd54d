// Loader states of version 1 hold a hash of these texts, so not a character of them may change.

#include <arrow/scalar.h>
#include <arrow/type.h>

#include <array>
#include <charconv>

#include "feedrail/core/random.h"
#include "feedrail/operators/cast.h"
#include "feedrail/operators/decode_images.h"
#include "feedrail/operators/expression.h"
#include "feedrail/operators/fill_null.h"
#include "feedrail/operators/projection.h"
#include "feedrail/operators/stack_columns.h"
#include "feedrail/plan/fingerprint.h"
#include "feedrail/plan/streams.h"

namespace feedrail::internal {

std::string ShortestText(double value) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
}

std::string SeedText(std::optional<uint64_t> seed) {
  return "seed=" + (seed ? std::to_string(static_cast<int64_t>(*seed)) : "None");
}

namespace {

/// Empty for a step that version 1 did not have.
std::string ReleasedText(const Bound& bound) {
  const auto call = [&](const std::string& arguments) {
    return std::string(bound.node->type->name) + "(" + arguments + ")";
  };
  const auto entry = [](const auto& pair) { return pair.first + ": " + pair.second->ToString(); };
  if (bound.read != nullptr) return bound.read->facts().name;
  if (const auto* x = bound.as<SelectOptions>()) return call(Join(x->columns));
  if (const auto* x = bound.as<DropOptions>()) return call(Join(x->columns));
  if (const auto* x = bound.as<RenameOptions>()) {
    return call(Join(x->names, [](const auto& pair) { return pair.first + " -> " + pair.second; }));
  }
  if (const auto* x = bound.as<CastOptions>()) return call(Join(x->types, entry));
  if (const auto* x = bound.as<FillNullOptions>()) {
    return call(x->value ? x->value->ToString() : Join(x->values, entry));
  }
  if (const auto* x = bound.as<StackOptions>()) {
    return call(Join(x->columns) + " -> " + x->name + ": " + x->type->ToString());
  }
  if (const auto* x = bound.as<FilterOptions>()) return call(x->expr->ToString());
  if (const auto* x = bound.as<WithColumnOptions>()) {
    return call(x->name + " = " + x->expr->ToString());
  }
  if (const auto* x = bound.as<FunctionOptions>()) {
    return x->name + (x->batch_size ? " batch_size=" + std::to_string(*x->batch_size) : "");
  }
  if (const auto* x = bound.as<ImageOptions>()) {
    const std::string size =
        x->size ? " size=" + std::to_string(x->size->height) + "x" + std::to_string(x->size->width)
                : "";
    return call(x->column) + size + (x->mode.empty() ? "" : " mode=" + x->mode);
  }
  if (const auto* x = bound.as<LimitOptions>()) {
    return call(std::to_string(x->rows) + (x->per_rank ? " per rank" : ""));
  }
  if (const auto* x = bound.as<RepeatOptions>()) {
    return call(x->times ? std::to_string(*x->times) : "");
  }
  if (const auto* x = bound.as<ShuffleStepOptions>()) {
    const std::string window = x->window ? ", window=" + std::to_string(*x->window) : "";
    return (x->local ? "local_" : "") +
           call(SeedText(x->seed) + window + (x->by_chunk ? ", window='chunk'" : ""));
  }
  if (const auto* x = bound.as<SplitOptions>()) {
    return call(ShortestText(x->test_share) + ", " + SeedText(x->seed) +
                (x->is_test ? ", test" : ", train"));
  }
  if (const auto* x = bound.as<MixOptions>(); x != nullptr && x->later.empty()) {
    return call("[" + Join(x->weights, ShortestText) + "], " + SeedText(x->seed));
  }
  return bound.as<UnionOptions>() != nullptr ? "union" : "";
}

uint64_t HashReleasedTexts(const Bound& bound, uint64_t hash) {
  for (const Bound& input : bound.inputs) hash = HashReleasedTexts(input, hash);
  return Hash(HashText(ReleasedText(bound), hash), bound.inputs.size());
}

}  // namespace

uint64_t ReleasedFingerprintOf(const Bound& root, const std::optional<Sharding>& sharding,
                               uint64_t seed) {
  constexpr std::array kRemainders = {"drop", "pad", "keep"};
  std::string text;
  if (sharding) {
    text = std::string("shard(remainder='") +
           kRemainders.at(static_cast<size_t>(sharding->remainder)) +
           (sharding->rows_per_rank ? "', rows_per_rank)" : "')");
  }
  return HashReleasedTexts(root, HashText(text, seed));
}

}  // namespace feedrail::internal
