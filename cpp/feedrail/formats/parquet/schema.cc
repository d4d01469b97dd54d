#include "feedrail/formats/parquet/schema.h"

#include <arrow/type.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "feedrail/core/nesting.h"

namespace feedrail::internal::pq {
namespace {

constexpr std::string_view kSampleRemedy =
    "The schema of so many files comes from a sample: pass infer='all' to merge all of theirs.";

/// A form that a column takes, and the first file in which it does.
struct Variant {
  FieldPtr field;
  size_t file;
};

Result<FieldPtr> WidenField(const FieldPtr& first, const FieldPtr& second) {
  ARROW_ASSIGN_OR_RAISE(const SchemaPtr both,
                        CommonSchema(arrow::schema({first}), arrow::schema({second})));
  return both->field(0);
}

/// Gives microseconds to the times that nanoseconds do not reach.
FieldPtr WithFarTimes(const FieldPtr& column, const Layout& layout) {
  if (layout.far_times.empty()) return column;
  return MapFields(column, [&](const std::string& path, const FieldPtr& part) {
    const bool is_far =
        part->type()->id() == arrow::Type::TIMESTAMP && layout.far_times.contains(path);
    return is_far ? part->WithType(arrow::timestamp(arrow::TimeUnit::MICRO)) : part;
  });
}

/// Indices do not count, since a block gets wider ones when it needs them.
bool IsAsWide(const FieldPtr& known, const FieldPtr& needed) {
  return MapFields(known, WithWideIndices)
      ->Equals(MapFields(needed, WithWideIndices), /*check_metadata=*/true);
}

/// The classes that the sampled files name.
Result<KnownClasses> ClassesOf(const Layout& layout, const arrow::Schema& wanted) {
  KnownClasses known([&files = *layout.files](size_t file) { return files.Show(file); },
                     "Read the files apart and renumber their labels, or leave the column out with "
                     "columns=[...].");
  for (const StoredSchema& each : layout.schemas) {
    ARROW_RETURN_NOT_OK(known.Add(each.classes, wanted, each.file));
  }
  return known;
}

Result<FieldPtr> MergeVariants(std::vector<Variant> variants, const FileList& files) {
  // Arrow's promotions are not associative, so they are made in an order of our own.
  std::ranges::stable_sort(variants, {},
                           [](const Variant& each) { return each.field->ToString(); });
  Variant known = variants.front();
  for (size_t i = 1; i < variants.size(); ++i) {
    Variant& next = variants[i];
    auto merged = WidenField(known.field, next.field);
    if (!merged.ok()) {
      if (next.file < known.file) std::swap(known, next);
      return SchemaError("column '", known.field->name(), "' is ", *known.field->type(), " in ",
                         files.Show(known.file), " but ", *next.field->type(), " in ",
                         files.Show(next.file),
                         ". Pass a schema to cast both, or leave the column out.");
    }
    if (!(*merged)->type()->Equals(known.field->type())) known.file = next.file;
    known.field = *std::move(merged);
  }
  return known.field;
}

/// Every column of any file, in a type that holds all of its values, then the partition columns.
/// Only the types of the `wanted` columns have to agree.
Result<SchemaPtr> MergeFileSchemas(const Layout& layout,
                                   const std::function<bool(const std::string&)>& wanted) {
  struct Seen {
    std::vector<Variant> variants;
    size_t schemas = 0;
  };
  arrow::FieldVector fields;
  std::unordered_map<std::string, Seen> seen;
  for (const auto& [schema, file, stored_fields, classes] : layout.schemas) {
    for (const auto& field : schema->fields()) {
      if (wanted(field->name())) {
        ARROW_RETURN_NOT_OK(
            WithContext(FindColumn(*schema, field->name()).status(), layout.files->Show(file)));
      }
      auto [entry, fresh] = seen.try_emplace(field->name());
      auto& [variants, schemas] = entry->second;
      ++schemas;
      if (fresh) fields.push_back(field);
      const auto is_same = [&](const Variant& each) {
        return each.field->Equals(field, /*check_metadata=*/true);
      };
      if (fresh || (wanted(field->name()) && std::ranges::none_of(variants, is_same))) {
        variants.push_back({field, file});
      }
    }
  }
  for (auto& field : fields) {
    const Seen& column = seen.at(field->name());
    ARROW_ASSIGN_OR_RAISE(field, MergeVariants(column.variants, *layout.files));
    field = WithFarTimes(field, layout);
    if (layout.is_sampled || column.schemas < layout.schemas.size())
      field = field->WithNullable(true);
  }
  for (const auto& field : layout.partitions.fields) {
    if (!seen.contains(field->name())) fields.push_back(field);
  }
  return arrow::schema(std::move(fields));
}

}  // namespace

Result<SchemaPtr> ChooseSchema(const Layout& layout, const ParquetOptions& options) {
  std::unordered_set<std::string> chosen;
  chosen.insert(options.columns.begin(), options.columns.end());
  ARROW_ASSIGN_OR_RAISE(
      const SchemaPtr stored, MergeFileSchemas(layout, [&](const std::string& name) {
        return !options.schema && (options.columns.empty() || chosen.contains(name));
      }));
  const SchemaPtr& full = options.schema ? options.schema : stored;
  arrow::FieldVector fields;
  for (const std::string& name : options.columns.empty() ? full->field_names() : options.columns) {
    if (const Status found = FindColumn(*stored, name).status();
        !found.ok() && layout.CountSplits() > 0 && !(layout.is_sampled && options.schema)) {
      return layout.is_sampled ? SchemaError(found.message(), " ", kSampleRemedy) : found;
    }
    ARROW_ASSIGN_OR_RAISE(const int index, FindColumn(*full, name));
    fields.push_back(full->field(index));
  }
  SchemaPtr schema = arrow::schema(std::move(fields), full->metadata());
  ARROW_RETURN_NOT_OK(ClassesOf(layout, *schema));
  return schema;
}

Status CheckAgainstSample(const Layout& layout, const Projection& projection, const Footer& footer,
                          size_t file) {
  const std::string path = layout.files->Show(file);
  if (!footer.classes.empty()) {
    ARROW_ASSIGN_OR_RAISE(KnownClasses sampled, ClassesOf(layout, *projection.schema));
    ARROW_ASSIGN_OR_RAISE(const bool has_news,
                          sampled.Add(footer.classes, *projection.schema, file));
    if (has_news) return SchemaError(path, ": a ClassLabel has new classes. ", kSampleRemedy);
  }
  const arrow::Schema& stored = *footer.schema;
  for (const FieldPtr& field : stored.fields()) {
    const FieldPtr known = projection.schema->GetFieldByName(field->name());
    if (!known) {
      if (!projection.all || projection.all->GetFieldByName(field->name())) continue;
      return SchemaError(path, ": column '", field->name(), "' is new. ", kSampleRemedy);
    }
    ARROW_RETURN_NOT_OK(WithContext(FindColumn(stored, field->name()).status(), path));
    if (projection.has_given_types || known->Equals(field, /*check_metadata=*/true)) continue;
    if (const auto both = WidenField(known, field);
        !both.ok() || !IsAsWide(known, WithFarTimes(*both, layout))) {
      return SchemaError(path, ": column '", field->name(), "' is ", *field->type(), " here but ",
                         *known->type(), " in the dataset. ", kSampleRemedy);
    }
  }
  return {};
}

}  // namespace feedrail::internal::pq
