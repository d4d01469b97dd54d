#include "feedrail/core/json_values.h"

#include <arrow/array.h>
#include <arrow/array/builder_binary.h>
#include <arrow/extension_type.h>
#include <arrow/scalar.h>
#include <arrow/util/string.h>

#include <algorithm>
#include <cmath>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/marks.h"
#include "feedrail/core/tensors.h"

namespace feedrail::internal {
namespace {

using arrow::Type;

/// As Python writes it, so that it reads back as a float.
std::string JsonFloat(const arrow::DoubleScalar& number) {
  if (std::isnan(number.value)) return "NaN";
  if (std::isinf(number.value)) return number.value > 0 ? "Infinity" : "-Infinity";
  const std::string text = number.ToString();
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

Status AppendScalarAsJson(const arrow::Scalar& value, std::string& out) {
  const Type::type id = value.type->id();
  if (!value.is_valid) {
    out += "null";
  } else if (id == Type::EXTENSION) {
    out += static_cast<const arrow::ExtensionScalar&>(value).value->ToString();
  } else if (id == Type::DOUBLE) {
    out += JsonFloat(static_cast<const arrow::DoubleScalar&>(value));
  } else if (arrow::is_string(id)) {
    AppendJsonString(static_cast<const arrow::BaseBinaryScalar&>(value).view(), out);
  } else if (IsList(*value.type)) {
    const arrow::Array& items = *static_cast<const arrow::BaseListScalar&>(value).value;
    out += '[';
    for (int64_t i = 0; i < items.length(); ++i) {
      if (i > 0) out += ',';
      ARROW_ASSIGN_OR_RAISE(const auto item, items.GetScalar(i));
      ARROW_RETURN_NOT_OK(AppendScalarAsJson(*item, out));
    }
    out += ']';
  } else if (id == Type::STRUCT) {
    out += '{';
    for (int i = 0; const auto& member : static_cast<const arrow::StructScalar&>(value).value) {
      const arrow::Field& field = *value.type->field(i++);
      if (!member->is_valid && MarkOf(field, kOptionalMark) == "true") continue;
      if (out.back() != '{') out += ',';
      AppendJsonString(field.name(), out);
      ARROW_RETURN_NOT_OK(AppendScalarAsJson(*member, out += ':'));
    }
    out += '}';
  } else {
    out += value.ToString();
  }
  return {};
}

}  // namespace

bool IsJson(const arrow::DataType& type) {
  return type.id() == Type::EXTENSION &&
         static_cast<const arrow::ExtensionType&>(type).extension_name() == "arrow.json";
}

bool FitsJson(const arrow::Field& field) {
  const arrow::DataType& type = *field.type();
  if (!MarkOf(field, kValueMark).empty()) return false;
  if (IsList(type) || type.id() == Type::STRUCT) {
    return std::ranges::all_of(type.fields(), [](const auto& child) { return FitsJson(*child); });
  }
  return type.id() == Type::NA || type.id() == Type::BOOL || type.id() == Type::DOUBLE ||
         arrow::is_integer(type.id()) || arrow::is_string(type.id()) || IsJson(type);
}

Result<ArrayPtr> ToJsonText(const arrow::Array& array) {
  arrow::StringBuilder texts(BufferPool());
  for (int64_t row = 0; row < array.length(); ++row) {
    ARROW_ASSIGN_OR_RAISE(const auto value, array.GetScalar(row));
    std::string text;
    ARROW_RETURN_NOT_OK(AppendScalarAsJson(*value, text));
    ARROW_RETURN_NOT_OK(value->is_valid ? texts.Append(text) : texts.AppendNull());
  }
  return texts.Finish();
}

void AppendJsonString(std::string_view text, std::string& out) {
  out += '"';
  size_t copied = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const auto byte = static_cast<uint8_t>(text[at]);
    if (byte >= 0x20 && byte != '"' && byte != '\\') continue;
    out.append(text.substr(copied, at - copied)) += '\\';
    copied = at + 1;
    const size_t named = std::string_view("\"\\\n\r\t").find(text[at]);
    if (named != std::string_view::npos) {
      out += "\"\\nrt"[named];
    } else {
      out += "u00" + arrow::HexEncode(&byte, 1);
    }
  }
  out.append(text.substr(copied)) += '"';
}

std::string WithoutBareNonFinite(std::string_view json, bool quote) {
  std::string strict;
  bool in_string = false;
  while (!json.empty()) {
    const std::string_view word = json[0] == 'N'   ? "NaN"
                                  : json[0] == 'I' ? "Infinity"
                                                   : "-Infinity";
    const bool is_bare = !in_string && json.starts_with(word);
    const auto taken = json.substr(0, is_bare ? word.size() : in_string && json[0] == '\\' ? 2 : 1);
    if (json[0] == '"') in_string = !in_string;
    if (is_bare) {
      strict += quote ? '"' + std::string(word) + '"' : "null";
    } else {
      strict += taken;
    }
    json.remove_prefix(taken.size());
  }
  return strict;
}

}  // namespace feedrail::internal
