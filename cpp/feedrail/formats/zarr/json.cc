#include "feedrail/formats/zarr/json.h"

#include <limits>

#include "feedrail/core/json_values.h"

namespace feedrail::internal::zarr {

Result<Json> ParseDocument(std::string_view text, const Limits& limits) {
  ARROW_RETURN_NOT_OK(limits.metadata_bytes.Check(std::ssize(text), "the document"));
  ARROW_RETURN_NOT_OK(limits.nesting.Check(JsonDepth(text), "the document"));
  try {
    Json document = Json::parse(WithoutBareNonFinite(text, /*quote=*/true));
    if (!document.is_object()) return DataError("the JSON is not an object.");
    return document;
  } catch (const Json::parse_error& error) {
    return DataError("malformed JSON near byte ", error.byte, ".");
  } catch (const Json::exception&) {
    return DataError("the JSON holds a number that is out of range.");
  }
}

const Json& Member(const Json& object, const std::string& key) {
  static const Json* const kNull = new Json;
  const auto found = object.find(key);
  return found == object.end() ? *kNull : *found;
}

std::string AsText(const Json& value) { return value.is_string() ? value.get<std::string>() : ""; }

std::optional<int64_t> AsInteger(const Json& value) {
  if (!value.is_number_integer()) return std::nullopt;
  const auto number = value.get<int64_t>();
  return value.is_number_unsigned() && number < 0 ? std::nullopt : std::optional(number);
}

std::optional<double> AsDouble(const Json& value) {
  if (value.is_number()) return value.get<double>();
  if (value == "NaN") return std::numeric_limits<double>::quiet_NaN();
  if (value == "Infinity") return std::numeric_limits<double>::infinity();
  if (value == "-Infinity") return -std::numeric_limits<double>::infinity();
  return std::nullopt;
}

std::string NameOf(const Json& extension) {
  return AsText(extension.is_object() ? Member(extension, "name") : extension);
}

std::string Excerpt(const Json& value) {
  constexpr size_t kLongest = 120;
  const std::string text = value.dump(-1, ' ', /*ensure_ascii=*/true);
  return text.size() <= kLongest ? text : text.substr(0, kLongest) + "...";
}

}  // namespace feedrail::internal::zarr
