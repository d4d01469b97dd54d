#include "feedrail/formats/tfrecord/profile.h"

#include <arrow/type.h>

#include <algorithm>
#include <set>

namespace feedrail::internal::tfrecord {
namespace {

constexpr std::array kKinds = {Kind::kBytes, Kind::kFloat, Kind::kInt64};
constexpr size_t kMostColumnsToSuggest = 500;

Status TooManyFeatures(Ceiling columns) {
  return SchemaError(columns.Exceeded("the dataset").message(),
                     " Or pass a schema with the features to read, or raw=True.");
}

std::shared_ptr<arrow::DataType> CellType(const FeatureProfile& feature) {
  const Kind kind = feature.kind();
  if (kind == Kind::kNone) return arrow::null();
  auto value = kind == Kind::kInt64   ? arrow::int64()
               : kind == Kind::kFloat ? arrow::float32()
                                      : arrow::binary();
  const CellCounts& counts = feature.of(kind);
  const int64_t size = counts.most_values;
  if (counts.fewest_values != size || size == 0) return arrow::list(value);
  return size == 1 ? value : arrow::fixed_size_list(value, static_cast<int32_t>(size));
}

/// An inferred type as a pyarrow expression.
std::string PythonType(const arrow::DataType& type) {
  switch (type.id()) {
    case arrow::Type::LIST:
      return "pa.list_(" + PythonType(*type.field(0)->type()) + ")";
    case arrow::Type::FIXED_SIZE_LIST:
      return "pa.list_(" + PythonType(*type.field(0)->type()) + ", " +
             std::to_string(static_cast<const arrow::FixedSizeListType&>(type).list_size()) + ")";
    case arrow::Type::FLOAT:
      return "pa.float32()";
    default:
      return "pa." + type.name() + "()";
  }
}

}  // namespace

void CellCounts::Merge(const CellCounts& other) {
  cells += other.cells;
  values += other.values;
  string_bytes += other.string_bytes;
  fewest_values = std::min(fewest_values, other.fewest_values);
  most_values = std::max(most_values, other.most_values);
}

Kind FeatureProfile::kind() const {
  Kind best = first_kind;
  for (const Kind kind : kKinds) {
    if (of(kind).cells > of(best).cells) best = kind;
  }
  return best;
}

bool FeatureProfile::has_several_kinds() const {
  return std::ranges::count_if(kKinds, [&](Kind kind) { return of(kind).cells > 0; }) > 1;
}

void FeatureProfile::Merge(const FeatureProfile& other) {
  seen = seen || other.seen;
  if (first_kind == Kind::kNone) first_kind = other.first_kind;
  for (size_t i = 0; i < by_kind.size(); ++i) by_kind[i].Merge(other.by_kind[i]);
}

const FeatureProfile* Profile::Find(const std::string& name, bool steps) const {
  const auto found = features.find({name, steps});
  return found == features.end() ? nullptr : &found->second;
}

void Profile::Merge(const Profile& later, Ceiling columns) {
  for (const auto& [key, feature] : later.features) {
    if (std::ssize(features) > columns.most) return;
    features[key].Merge(feature);
  }
}

inline bool Profiler::Measure(uint32_t slot, Bytes message) {
  Cell cell{slot, static_cast<Kind>(message.data()[0] >> 3 & 3), 0, 0};
  const auto measure_run = [&](Bytes run) {
    if (cell.kind == Kind::kInt64) {
      cell.values += varints_.count(run);
      return run.empty() || run.back() < 0x80;
    }
    if (cell.kind == Kind::kFloat) {
      cell.values += std::ssize(run) / 4;
      return run.size() % 4 == 0;
    }
    ++cell.values;
    cell.string_bytes += std::ssize(run);
    return true;
  };
  if (cell.kind != Kind::kNone && IsShortFeature(message, cell.kind)) {
    if (!measure_run(message.subspan(4))) return false;
  } else {
    Feature feature;
    if (!ParseFeature(message, feature)) return false;
    cell.kind = feature.kind;
    if (cell.kind != Kind::kNone && !ForEachRun(feature, measure_run)) return false;
  }
  cells_.emplace_back() = cell;
  return true;
}

Status Profiler::Add(Bytes payload) {
  if (parser_.size() > columns_.most) return TooManyFeatures(columns_);
  if (!parser_.Parse(payload)) {
    return parser_.has_too_many_features() ? columns_.Exceeded("the record") : NotAnExample();
  }
  cells_.clear();
  for (const uint32_t slot : parser_.present()) {
    const auto measure = [&](Bytes message) { return Measure(slot, message); };
    const Bytes value = parser_.value(slot);
    if (!(parser_.is_steps(slot) ? ForEachStep(value, measure) : measure(value))) {
      return NotAnExample();
    }
  }
  features_.resize(parser_.size());
  for (const uint32_t slot : parser_.present()) features_[slot].seen = true;
  for (const Cell& cell : cells_) {
    FeatureProfile& feature = features_[cell.slot];
    if (feature.first_kind == Kind::kNone) feature.first_kind = cell.kind;
    feature.by_kind[static_cast<int>(cell.kind)].Merge(
        {1, cell.values, cell.string_bytes, cell.values, cell.values});
  }
  return {};
}

Profile Profiler::Finish() const {
  Profile profile;
  for (uint32_t slot = 0; slot < features_.size(); ++slot) {
    if (!features_[slot].seen) continue;
    profile.features[{parser_.name(slot), parser_.is_steps(slot)}] = features_[slot];
  }
  return profile;
}

Status CheckFeatureCount(const Profile& profile, Ceiling most) {
  return std::ssize(profile.features) > most.most ? TooManyFeatures(most) : Status();
}

Result<std::vector<ColumnLayout>> InferColumns(const Profile& profile, Ceiling most) {
  ARROW_RETURN_NOT_OK(CheckFeatureCount(profile, most));
  std::vector<ColumnLayout> columns;
  std::set<std::string> taken;
  for (const auto& [key, feature] : profile.features) {
    const auto& [name, steps] = key;
    const bool shared = steps && profile.Find(name, false) != nullptr;
    const std::string column = shared ? std::string(kStepsPrefix) + name : name;
    if (!taken.insert(column).second) {
      return SchemaError("both a feature and a feature list would become the column ",
                         Quote(column), ". Pass a schema with the columns to read.");
    }
    const auto field = steps ? MarkAsSteps({column, arrow::list(CellType(feature))})
                             : arrow::field(column, CellType(feature));
    ARROW_ASSIGN_OR_RAISE(columns.emplace_back(), ColumnLayout::Make(field, name, steps));
  }
  return columns;
}

Result<std::vector<ColumnLayout>> BindColumns(const arrow::Schema& schema, const Profile& profile) {
  std::vector<ColumnLayout> columns;
  for (const auto& field : schema.fields()) {
    const std::string& name = field->name();
    if (schema.GetFieldIndex(name) < 0) {
      return Status::Invalid("the schema has more than one column named ", Quote(name), ".");
    }
    const bool as_feature = profile.Find(name, false) != nullptr;
    const bool as_steps = profile.Find(name, true) != nullptr;
    auto column = ColumnLayout::Make(field);
    if ((as_feature || as_steps) && !IsMarkedAsSteps(*field)) {
      // Where the name is both, the feature has it, unless the type only suits steps.
      auto seen = ColumnLayout::Make(as_feature ? field : MarkAsSteps(*field), name, !as_feature);
      if (seen.ok() || !as_feature) column = std::move(seen);
    }
    ARROW_ASSIGN_OR_RAISE(columns.emplace_back(), std::move(column));
  }
  return columns;
}

std::string SuggestSchema(const Profile& sample, Bytes payload, Ceiling most) {
  Profiler profiler(most);
  if (!profiler.Add(payload).ok()) return "";
  Profile wider = sample;
  wider.Merge(profiler.Finish(), most);
  const auto columns = InferColumns(wider, most);
  if (!columns.ok()) return "";

  std::string schema;
  std::string left_out;
  for (const ColumnLayout& column : *columns) {
    if (wider.Find(column.feature, column.steps)->has_several_kinds()) {
      left_out += (left_out.empty() ? "" : ", ") + Quote(column.field->name());
      continue;
    }
    // A feature list that the sample lacks must be recognisable from its column alone.
    const bool needs_prefix =
        column.steps && sample.Find(column.feature, true) == nullptr &&
        !ColumnLayout::Make(column.field->RemoveMetadata()).ValueOr(column).steps;
    schema +=
        (schema.empty() ? "(" : ", (") +
        Quote(needs_prefix ? std::string(kStepsPrefix) + column.feature : column.field->name()) +
        ", " + PythonType(*column.field->type()) + ")";
  }
  const std::string advice =
      left_out.empty()
          ? " The types were inferred from a sample. Pass infer=\"all\" to look at every record "
            "first, or pass a schema"
          : " No column can hold values of several kinds. Read the files of each kind apart, or "
            "pass a schema without " +
                left_out;
  if (columns->size() > kMostColumnsToSuggest) return advice + ".";
  return advice + ": schema=pa.schema([" + schema + "])";
}

}  // namespace feedrail::internal::tfrecord
