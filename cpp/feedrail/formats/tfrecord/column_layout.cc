#include "feedrail/formats/tfrecord/column_layout.h"

#include <arrow/extension_type.h>
#include <arrow/type.h>
#include <arrow/type_traits.h>
#include <arrow/util/key_value_metadata.h>

#include <algorithm>
#include <optional>

#include "feedrail/core/nesting.h"
#include "feedrail/core/strings.h"
#include "feedrail/core/tensors.h"
#include "feedrail/formats/tfrecord/framing.h"

namespace feedrail::internal::tfrecord {
namespace {

using arrow::Type;

constexpr const char* kMarkKey = "tfrecord";
constexpr const char* kStepsMark = "feature_list";

/// -1 for a list of any length.
int64_t FixedSize(const std::shared_ptr<arrow::DataType>& level) {
  const arrow::DataType& type = *StorageOf(level);
  if (type.id() != Type::FIXED_SIZE_LIST) return -1;
  return static_cast<const arrow::FixedSizeListType&>(type).list_size();
}

std::optional<Kind> KindFor(const arrow::DataType& type) {
  const Type::type id = type.id();
  if (id == Type::NA) return Kind::kNone;
  if (id == Type::BOOL || arrow::is_integer(id) || TemporalStorage(type)) return Kind::kInt64;
  if (arrow::is_floating(id)) return Kind::kFloat;
  if (arrow::is_base_binary_like(id) || arrow::is_binary_view_like(id) ||
      id == Type::FIXED_SIZE_BINARY) {
    return Kind::kBytes;
  }
  return std::nullopt;
}

void Unwrap(ColumnLayout& layout) {
  layout.leaf = layout.field->type();
  while (IsList(*StorageOf(layout.leaf))) {
    layout.levels.push_back(layout.leaf);
    layout.leaf = StorageOf(layout.levels.back())->field(0)->type();
  }
  layout.value_type = StorageOf(layout.leaf);
  if (layout.value_type->id() == Type::DICTIONARY) {
    layout.value_type = static_cast<const arrow::DictionaryType&>(*layout.value_type).value_type();
  }
}

}  // namespace

std::shared_ptr<arrow::Field> MarkAsSteps(const arrow::Field& field) {
  return field.WithMergedMetadata(arrow::key_value_metadata({kMarkKey}, {kStepsMark}));
}

bool IsMarkedAsSteps(const arrow::Field& field) {
  return field.HasMetadata() && field.metadata()->Get(kMarkKey).ValueOr("") == kStepsMark &&
         IsList(*StorageOf(field.type()));
}

Result<ColumnLayout> ColumnLayout::Make(std::shared_ptr<arrow::Field> field, std::string feature,
                                        bool steps) {
  ColumnLayout layout{.field = std::move(field), .feature = std::move(feature), .steps = steps};
  const auto refuse = [&](const char* reason) {
    return SchemaError("column ", Quote(layout.field->name()), " has type ",
                       layout.field->type()->ToString(), ", but ", reason);
  };
  Unwrap(layout);
  const auto kind = KindFor(*layout.value_type);
  if (!kind && layout.leaf->id() == Type::EXTENSION &&
      static_cast<const arrow::ExtensionType&>(*layout.leaf).extension_name() ==
          "arrow.variable_shape_tensor") {
    return refuse("a feature has no shape. Use a list of the values, and another for the shape.");
  }
  if (!kind) {
    return refuse(
        "a TFRecord feature holds only numbers, times, strings and bytes, or lists and tensors of "
        "them. Convert the column or leave it out.");
  }
  layout.kind = *kind;
  auto level = layout.levels.begin();
  if (steps) {
    if (layout.levels.empty()) return refuse("a feature list needs a list of steps.");
    layout.fixed_steps = FixedSize(*level++);
  }
  layout.ragged = level != layout.levels.end() && FixedSize(*level) < 0;
  if (layout.ragged) ++level;
  for (; level != layout.levels.end(); ++level) {
    const int64_t size = FixedSize(*level);
    if (size < 0) {
      return refuse(
          "only the steps of a feature list and the first axis of a feature can vary in length. "
          "Flatten the column or fix its inner lengths.");
    }
    layout.unit *= size;
    if (layout.unit > kMaxPayloadBytes) return refuse("no record can hold that many values.");
  }
  if (layout.ragged && layout.unit == 0) return refuse("a feature cannot count empty items.");
  return layout;
}

Result<ColumnLayout> ColumnLayout::Make(const std::shared_ptr<arrow::Field>& field) {
  ColumnLayout shape{.field = field};
  Unwrap(shape);
  const std::string& name = field->name();
  if (name.starts_with(kStepsPrefix) && !shape.levels.empty()) {
    return Make(field, name.substr(kStepsPrefix.size()), true);
  }
  const bool varies =
      std::ranges::any_of(shape.levels, [](const auto& level) { return FixedSize(level) < 0; });
  // Values without a kind cannot be counted in one Feature, but as steps they can.
  const bool kindless = shape.value_type->id() == Type::NA && !shape.levels.empty();
  return Make(field, name,
              IsMarkedAsSteps(*field) || kindless || (varies && shape.levels.size() > 1));
}

std::shared_ptr<arrow::DataType> TemporalStorage(const arrow::DataType& type) {
  if (!arrow::is_temporal(type.id()) && type.id() != Type::DURATION) return nullptr;
  return type.bit_width() == 32 ? arrow::int32() : arrow::int64();
}

std::string Quote(std::string_view name) {
  std::string text = "'";
  for (const uint8_t c : AsBytes(name)) {
    if (c < 0x20 || c == 0x7F) {
      text += "\\x" + Lowered(arrow::HexEncode(&c, 1));
    } else {
      if (c == '\'' || c == '\\') text += '\\';
      text += static_cast<char>(c);
    }
  }
  return text + "'";
}

}  // namespace feedrail::internal::tfrecord
