#include "feedrail/formats/json/shredder.h"

#include <arrow/extension_type.h>
#include <arrow/type.h>
#include <arrow/type_traits.h>

#include <utility>

#include "feedrail/formats/json/layout.h"
#include "feedrail/formats/json/syntax.h"

namespace feedrail::internal::json {
namespace {

using arrow::Type;
using text::Shown;

constexpr std::string_view kPresent = "";  // Unlike a null cell, it has data().

TypePtr StoredType(const TypePtr& type) {
  return type->id() == Type::EXTENSION
             ? static_cast<const arrow::ExtensionType&>(*type).storage_type()
             : type;
}

bool IsExtension(const arrow::DataType& type, std::string_view name) {
  return type.id() == Type::EXTENSION &&
         static_cast<const arrow::ExtensionType&>(type).extension_name() == name;
}

bool HoldsText(const arrow::DataType& type) {
  if (type.id() == Type::DICTIONARY) {
    return HoldsText(*static_cast<const arrow::DictionaryType&>(type).value_type());
  }
  return arrow::is_base_binary_like(type.id()) || arrow::is_binary_view_like(type.id());
}

bool IsInferred(const PathValues& place) {
  return place.column != nullptr && place.column->notation.inferred;
}

}  // namespace

PathValues::PathValues(FieldPtr field, const text::Column* column, std::string path, bool in_object)
    : field(std::move(field)),
      type(StoredType(this->field->type())),
      column(column),
      path(std::move(path)),
      fit(*type, column != nullptr && column->notation.inferred, in_object) {
  if (IsExtension(*this->field->type(), "arrow.json")) {
    shape = kJson;
  } else if (type->id() == Type::STRUCT) {
    shape = kObject;
    for (const auto& member : type->fields()) {
      AddMember({member, column, this->path + "." + member->name(), true});
    }
  } else if (arrow::is_list_like(type->id())) {
    shape = kList;
    offsets = {0};
    children.emplace_back(type->field(0), column, this->path, in_object);
  }
}

void PathValues::AddMember(PathValues member) {
  members.emplace(member.field->name(), children.size());
  children.push_back(std::move(member));
}

void PathValues::AddNull() {
  cells.emplace_back();
  if (shape == kList) {
    offsets.push_back(offsets.back());
  } else {
    for (PathValues& member : children) member.AddNull();
  }
}

void PathValues::Truncate(int64_t count) {
  cells.resize(count);
  if (shape == kList) offsets.resize(count + 1);
  for (PathValues& child : children) child.Truncate(shape == kList ? offsets.back() : count);
}

Shredder::Shredder(const text::Projection& projection, Ceiling nesting, const RawKeys& raw)
    : nesting_(nesting),
      refuses_others_(projection.refuses_others()),
      rows_(arrow::field("", arrow::struct_(arrow::FieldVector())), nullptr, "", false),
      scanner_(nesting.most) {
  rows_.children.reserve(projection.columns.size());
  for (const text::Column& column : projection.columns) {
    rows_.AddMember({column.field, &column, column.field->name(), false});
    if (raw.contains(column.field->name())) rows_.children.back().shape = PathValues::kRaw;
  }
}

void Shredder::Reset(size_t bytes) {
  rows_.Truncate(0);
  rewritten_.clear();
  scanner_.Expect(bytes);
}

Status Shredder::Add(std::string_view row) {
  const int64_t before = rows_.size();
  if (scanner_.Begin(row) && TakeObject(rows_)) return {};
  rows_.Truncate(before);
  Status misfit = std::exchange(misfit_, Status());
  ARROW_RETURN_NOT_OK(CheckSyntax(row, nesting_));
  return misfit;
}

bool Shredder::TakeValue(PathValues& place) {
  const char* const start = scanner_.position();
  if (place.shape == PathValues::kRaw) {
    if (!scanner_.Skip()) return false;
    place.cells.emplace_back(start, scanner_.position());
    return true;
  }
  if (*start == '{' && place.shape == PathValues::kObject) return TakeObject(place);
  if (place.shape == PathValues::kList &&
      (*start == '[' || (*start == '{' && place.type->id() == Type::MAP))) {
    return TakeList(place);
  }
  if (*start == '{' || *start == '[') {
    if (*start == '[' && IsExtension(*place.field->type(), "arrow.variable_shape_tensor")) {
      return TakeVaryingTensor(place);
    }
    if (!scanner_.Skip()) return false;
  } else {
    Scalar scalar;
    if (!scanner_.TakeScalar(scalar)) return false;
    if (scalar.kind == Scalar::kNull) {
      place.AddNull();
      return true;
    }
    if (place.shape == PathValues::kScalar && place.fit.Takes(scalar)) {
      place.cells.push_back(scalar.text);
      return true;
    }
  }
  const std::string_view written(start, scanner_.position());
  if (place.shape == PathValues::kJson) {
    place.cells.push_back(OnOneLine(written));
  } else if (!IsInferred(place) && HoldsText(*place.type)) {
    place.cells.push_back(written);
  } else {
    return RefuseTaken(place, start);
  }
  return true;
}

bool Shredder::TakeObject(PathValues& place) {
  const char* const start = scanner_.position();
  const int64_t index = place.size();
  size_t next = 0;
  size_t found = 0;
  bool in_order = true;
  const bool taken = scanner_.TakeObject([&](std::string_view key) {
    if (next == place.children.size() || place.children[next].field->name() != key) {
      in_order = false;
      const auto known = place.members.find(key);
      if (known == place.members.end()) return TakeOther(place, key);
      next = known->second;
    }
    PathValues& member = place.children[next++];
    ++found;
    if (member.size() == index) return TakeValue(member);
    return Refuse(DataError("the key ", Shown(member.path), " stands twice in one object."));
  });
  if (!taken) return false;
  const bool is_whole = found == place.children.size();
  if (IsInferred(place) && !(is_whole && in_order)) return RefuseTaken(place, start);
  for (size_t i = 0; !is_whole && i < place.children.size(); ++i) {
    if (place.children[i].size() == index) place.children[i].AddNull();
  }
  place.cells.push_back(kPresent);
  return true;
}

bool Shredder::TakeOther(PathValues& place, std::string_view key) {
  const bool is_row = place.column == nullptr;
  if (is_row ? !refuses_others_ : !IsInferred(place)) return scanner_.Skip();
  return Refuse(SchemaError(
      "the key ", Shown((is_row ? "" : place.path + ".").append(key)),
      " is in none of the sampled rows. Pass infer=\"all\" to look at every row first, or ",
      is_row ? "a schema= to read."
             : "column_types={" + Shown(place.column->field->name()) + ": pa.json_()}." +
                   AboutRawColumns(*place.column)));
}

bool Shredder::TakeList(PathValues& place) {
  PathValues& items = place.children[0];
  const bool taken = *scanner_.position() == '{' ? TakePairs(items)
                     : IsExtension(*place.field->type(), "arrow.fixed_shape_tensor")
                         ? TakeTensor(place)
                         : scanner_.TakeArray([&] { return TakeValue(items); });
  if (!taken) return false;
  place.cells.push_back(kPresent);
  place.offsets.push_back(static_cast<int32_t>(items.size()));
  return true;
}

bool Shredder::TakePairs(PathValues& pairs) {
  return scanner_.TakeObject([&](std::string_view key) {
    PathValues& keys = pairs.children[0];
    if (keys.shape != PathValues::kScalar)
      return Refuse(Misfit(*keys.column, keys.path, key, *keys.type));
    keys.cells.push_back(key);
    pairs.cells.push_back(kPresent);
    return TakeValue(pairs.children[1]);
  });
}

bool Shredder::Refuse(Status misfit) {
  misfit_ = std::move(misfit);
  return false;
}

bool Shredder::RefuseTaken(const PathValues& place, const char* start) {
  return Refuse(Misfit(*place.column, place.path, {start, scanner_.position()}, *place.type));
}

/// An indented value loses its spaces, so that it can be written into a line as it is.
std::string_view Shredder::OnOneLine(std::string_view value) {
  if (text::FindAny(value, 0, '\n', '\r') == value.size()) return value;
  std::string& line = rewritten_.emplace_back();
  for (size_t at = 0; at < value.size();) {
    const size_t next = value[at] == '"' ? EndOfString(value, at + 1) + 1 : at + 1;
    if (value[at] > ' ') line += value.substr(at, next - at);
    at = next;
  }
  return line;
}

}  // namespace feedrail::internal::json
