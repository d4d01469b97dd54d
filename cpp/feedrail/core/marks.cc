#include "feedrail/core/marks.h"

#include <arrow/type.h>
#include <arrow/util/key_value_metadata.h>

namespace feedrail::internal {

std::string MarkOf(const arrow::Field& field, std::string_view key) {
  const int index = field.metadata() ? field.metadata()->FindKey(key) : -1;
  return index < 0 ? std::string() : field.metadata()->value(index);
}

FieldPtr WithMark(const FieldPtr& field, std::string_view key, const std::string& value) {
  if (MarkOf(*field, key) == value) return field;
  const auto metadata =
      field->metadata() ? field->metadata()->Copy() : std::make_shared<arrow::KeyValueMetadata>();
  ARROW_UNUSED(value.empty() ? metadata->Delete(key) : metadata->Set(std::string(key), value));
  return metadata->size() == 0 ? field->RemoveMetadata() : field->WithMetadata(metadata);
}

}  // namespace feedrail::internal
