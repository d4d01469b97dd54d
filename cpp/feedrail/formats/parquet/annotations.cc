#include "feedrail/formats/parquet/annotations.h"

#include <arrow/type.h>
#include <arrow/util/key_value_metadata.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "feedrail/core/nesting.h"
#include "feedrail/formats/zarr/json.h"

namespace feedrail::internal::pq {
namespace {

using zarr::AsInteger;
using zarr::AsText;
using zarr::Json;
using zarr::Member;

constexpr const char* kPandasKey = "pandas";
constexpr const char* kHuggingFaceKey = "huggingface";

/// Null if it is absent or malformed, or does not even mention `word`.
Json AnnotationOf(const arrow::KeyValueMetadata& metadata, const char* key, std::string_view word,
                  const Limits& limits) {
  const int place = metadata.FindKey(key);
  if (place < 0 || metadata.value(place).find(word) == std::string::npos) return {};
  return zarr::ParseDocument(metadata.value(place), limits).ValueOr(Json());
}

// Hugging Face's features are a dict for a struct, a list or a "feature" for a list, and otherwise
// an object with a "_type".

bool IsStructFeature(const Json& feature) {
  return feature.is_object() && !Member(feature, "_type").is_string();
}

/// Null unless it is a list.
const Json& ItemFeature(const Json& feature) {
  return feature.is_array() && feature.size() == 1 ? feature[0] : Member(feature, "feature");
}

void CollectClassNames(const Json& feature, const std::string& path, ClassNames& found) {
  if (IsStructFeature(feature)) {
    for (const auto& [name, part] : feature.items()) {
      CollectClassNames(part, std::string(path).append(".").append(name), found);
    }
  } else if (const Json& item = ItemFeature(feature); !item.is_null()) {
    CollectClassNames(item, path, found);
  } else if (Member(feature, "_type") == "ClassLabel") {
    for (const Json& name : Member(feature, "names")) {
      found[path].push_back(name.is_string() ? AsText(name) : name.dump());
    }
  }
}

/// As NumPy and Hugging Face spell it.
std::string PlainTypeName(const arrow::DataType& type) {
  return arrow::is_floating(type.id()) ? "float" + std::to_string(type.bit_width())
                                       : type.ToString();
}

bool FeatureFits(const Json& feature, const TypePtr& type) {
  const bool is_struct = type->id() == arrow::Type::STRUCT;
  if (IsStructFeature(feature)) {
    return is_struct && std::ssize(feature) == type->num_fields() &&
           std::ranges::all_of(type->fields(), [&](const FieldPtr& part) {
             return FeatureFits(Member(feature, part->name()), part->type());
           });
  }
  if (const Json& item = ItemFeature(feature); !item.is_null()) {
    if (arrow::is_list(type->id())) return FeatureFits(item, type->field(0)->type());
    // Before its version 4, a Sequence of a dict was a struct of lists.
    return is_struct && IsStructFeature(item) &&
           std::ranges::all_of(type->fields(), [&](const FieldPtr& part) {
             return FeatureFits(Json::array({Member(item, part->name())}), part->type());
           });
  }
  const std::string kind = AsText(Member(feature, "_type"));
  if (kind == "ClassLabel") return type->id() == arrow::Type::INT64;
  if (kind == "Value") return Member(feature, "dtype") == PlainTypeName(*type);
  if (kind == "Json") return StorageOf(type)->id() == arrow::Type::STRING;
  if (kind.starts_with("Array")) {
    return type->id() == arrow::Type::EXTENSION && type->ToString().find(kind) != std::string::npos;
  }
  return !kind.empty() && is_struct;  // An image, a sound, a translation.
}

/// `annotation` is `text`, parsed.
std::string CurrentFeatures(const Json& annotation, const std::string& text,
                            const arrow::Schema& schema) {
  // The order of a struct's features has to stay that of its fields.
  using Ordered = nlohmann::ordered_json;
  const Ordered in_order = Ordered::parse(text, nullptr, /*allow_exceptions=*/false);
  Ordered current;
  Ordered& features = current["info"]["features"] = Ordered::object();
  for (const FieldPtr& field : schema.fields()) {
    const Json& feature = Member(Member(Member(annotation, "info"), "features"), field->name());
    if (in_order.is_discarded() || !FeatureFits(feature, field->type())) continue;
    features[field->name()] = in_order.at("info").at("features").at(field->name());
  }
  return current.dump();
}

/// Whether an entry of pandas' "columns" still tells how to convert the type. Where it is not
/// sure, the Arrow type says enough.
bool PandasTypeFits(const Json& column, const arrow::DataType& type) {
  const std::string stated = AsText(Member(column, "pandas_type"));
  if (type.id() == arrow::Type::DICTIONARY) return stated == "categorical";
  if (arrow::is_string(type.id())) {
    const std::string dtype = AsText(Member(column, "numpy_type"));
    return stated == "unicode" || (stated == "object" && dtype.starts_with("str"));
  }
  return stated == PlainTypeName(type);
}

Json CurrentPandas(Json annotation, const arrow::Schema& schema) {
  Json indexes = Json::array();
  for (const Json& index : Member(annotation, "index_columns")) {
    if (index.is_string() && schema.GetFieldByName(AsText(index))) indexes.push_back(index);
  }
  Json columns = Json::array();
  for (Json column : Member(annotation, "columns")) {
    const FieldPtr field = schema.GetFieldByName(AsText(Member(column, "field_name")));
    if (!field || !column.is_object()) continue;
    if (!PandasTypeFits(column, *field->type())) {
      column.update({{"pandas_type", "object"}, {"numpy_type", "object"}, {"metadata", nullptr}});
    }
    columns.push_back(std::move(column));
  }
  // Labels that were numbers or tuples are parsed back from the names, which fails for a new one.
  if (std::ssize(columns) != schema.num_fields()) annotation["column_indexes"] = Json::array();
  annotation["index_columns"] = std::move(indexes);
  annotation["columns"] = std::move(columns);
  return annotation;
}

}  // namespace

std::optional<RangeIndex> FindRangeIndex(const arrow::KeyValueMetadata& metadata,
                                         const arrow::Schema& stored, int64_t rows,
                                         const Limits& limits) {
  const Json annotation = AnnotationOf(metadata, kPandasKey, "\"range\"", limits);
  const Json& indexes = Member(annotation, "index_columns");
  if (!indexes.is_array() || indexes.size() != 1 || Member(indexes[0], "kind") != "range")
    return {};
  const auto start = AsInteger(Member(indexes[0], "start"));
  const auto stop = AsInteger(Member(indexes[0], "stop"));
  const auto step = AsInteger(Member(indexes[0], "step"));
  if (!start || !stop || !step || *step == 0) return {};
  const __int128_t length = (__int128_t{*stop} - *start + *step - (*step > 0 ? 1 : -1)) / *step;
  // A program that splits or filters a table often leaves its metadata as it was.
  if (std::max<__int128_t>(0, length) != rows) return {};
  const Json& name = Member(indexes[0], "name");
  RangeIndex index{name.is_string() ? AsText(name) : name.dump(), !name.is_null(), *start, *step};
  const auto is_taken = [&] { return !stored.GetAllFieldIndices(index.column).empty(); };
  if (!index.is_named || is_taken()) index = {"__index_level_0__", false, *start, *step};
  return is_taken() ? std::nullopt : std::optional(index);
}

std::map<std::string, ClassNames> FindClassNames(const arrow::KeyValueMetadata& metadata,
                                                 const arrow::Schema& stored,
                                                 const Limits& limits) {
  const Json annotation = AnnotationOf(metadata, kHuggingFaceKey, "ClassLabel", limits);
  std::map<std::string, ClassNames> columns;
  for (const auto& [name, feature] : Member(Member(annotation, "info"), "features").items()) {
    ClassNames found;
    if (stored.GetFieldByName(name)) CollectClassNames(feature, name, found);
    if (!found.empty()) columns[name] = std::move(found);
  }
  return columns;
}

Result<bool> KnownClasses::Add(const std::map<std::string, ClassNames>& columns,
                               const arrow::Schema& wanted, size_t place) {
  static const std::vector<std::string> none;
  bool has_news = false;
  for (const auto& [column, labels] : columns) {
    if (!wanted.GetFieldByName(column)) continue;
    for (const auto& [path, names] : labels) {
      Known& known = known_.try_emplace(path, Known{&none, place}).first->second;
      const auto [before, here] = std::ranges::mismatch(*known.names, names);
      if (here == names.end()) continue;
      if (before != known.names->end()) {
        return SchemaError("class ", here - names.begin(), " of the ClassLabel '", path, "' is '",
                           *before, "' in ", show_(known.place), " but '", *here, "' in ",
                           show_(place), ". ", remedy_);
      }
      known = {&names, place};
      has_news = true;
    }
  }
  return has_news;
}

Status CheckClassNames(const std::vector<SchemaPtr>& schemas, const Limits& limits) {
  std::vector<std::map<std::string, ClassNames>> classes(schemas.size());
  size_t at = 0;
  KnownClasses known([&](size_t place) { return place == at ? "another" : "one dataset"; },
                     "Renumber the labels first, or drop the column.");
  for (; at < schemas.size(); ++at) {
    if (!schemas[at] || !schemas[at]->metadata()) continue;
    classes[at] = FindClassNames(*schemas[at]->metadata(), *schemas[at], limits);
    ARROW_RETURN_NOT_OK(known.Add(classes[at], *schemas[at], at));
  }
  return {};
}

std::shared_ptr<const arrow::KeyValueMetadata> WithClassNamesOf(
    const arrow::Schema& schema, const std::map<std::string, std::optional<std::string>>& source) {
  const auto& all = schema.metadata();
  if (!all) return all;
  const Json stated = AnnotationOf(*all, kHuggingFaceKey, "ClassLabel", Limits());
  const Json& features = Member(Member(stated, "info"), "features");
  const auto is_affected = [&](const auto& pair) {
    return features.contains(pair.first) || (pair.second && features.contains(*pair.second));
  };
  if (std::ranges::none_of(source, is_affected)) return all;
  using Ordered = nlohmann::ordered_json;
  const Ordered::json_pointer place("/info/features");
  Ordered annotation = Ordered::parse(all->value(all->FindKey(kHuggingFaceKey)), nullptr,
                                      /*allow_exceptions=*/false);
  if (!annotation.contains(place)) return all;
  const Ordered before = annotation[place];
  for (const auto& [column, from] : source) {
    annotation[place].erase(column);
    if (from && before.contains(*from)) annotation[place][column] = before[*from];
  }
  return all->Merge(arrow::KeyValueMetadata({kHuggingFaceKey}, {annotation.dump()}));
}

std::shared_ptr<arrow::KeyValueMetadata> WithoutStaleAnnotations(const arrow::Schema& schema) {
  // With these, other programs would take their own schema or calendar for the file's.
  constexpr std::array<std::string_view, 8> kOfOtherWriters = {
      "ARROW:schema", "org.apache.spark.", "com.databricks.spark.", "parquet.avro.schema",
      "avro.schema",  "iceberg.schema",    "writer.date.proleptic", "writer.time.zone"};
  auto current = std::make_shared<arrow::KeyValueMetadata>();
  const auto& all = schema.metadata();
  for (int64_t i = 0; all && i < all->size(); ++i) {
    const std::string& key = all->key(i);
    if (key == kPandasKey || key == kHuggingFaceKey) {
      const Json stated = AnnotationOf(*all, key.c_str(), "", Limits());
      if (stated.is_null()) continue;
      current->Append(key, key == kPandasKey ? CurrentPandas(stated, schema).dump()
                                             : CurrentFeatures(stated, all->value(i), schema));
    } else if (std::ranges::none_of(kOfOtherWriters,
                                    [&](std::string_view own) { return key.starts_with(own); })) {
      current->Append(key, all->value(i));
    }
  }
  return current;
}

}  // namespace feedrail::internal::pq
