#include "feedrail/formats/json/decoder.h"

#include <arrow/array.h>
#include <arrow/array/concatenate.h>
#include <arrow/buffer_builder.h>
#include <arrow/extension_type.h>
#include <arrow/json/parser.h>

#include <algorithm>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/formats/json/repair.h"
#include "feedrail/formats/text/characters.h"
#include "feedrail/formats/text/column_builder.h"

namespace feedrail::internal::json {
namespace {

using arrow::Type;
using text::Chunk;
using text::Shown;

/// Parsed at a time: it stays in cache, and a bad row sends no more than this down the slow path.
constexpr size_t kPieceBytes = size_t{256} << 10;
/// Arrow's parser takes microseconds to set up each column, which many values have to pay for.
constexpr size_t kPieceBytesPerColumn = size_t{2} << 10;

TypePtr StorageOf(const TypePtr& type) {
  return type->id() == Type::EXTENSION
             ? static_cast<const arrow::ExtensionType&>(*type).storage_type()
             : type;
}

/// What Arrow's parser is told. For a decimal it takes a number or a string and keeps its text,
/// which leaves the conversion, and the row to blame for a misfit, to the column builders.
std::shared_ptr<arrow::Field> ParsedAs(const arrow::Field& field) {
  const TypePtr type = StorageOf(field.type());
  TypePtr parsed = type->id() == Type::BOOL ? type : arrow::decimal128(38, 0);
  if (arrow::is_list_like(type->id())) parsed = arrow::list(ParsedAs(*type->field(0)));
  if (type->id() == Type::STRUCT) {
    arrow::FieldVector members;
    for (const auto& member : type->fields()) members.push_back(ParsedAs(*member));
    parsed = arrow::struct_(members);
  }
  return arrow::field(field.name(), std::move(parsed));
}

bool HasObjects(const arrow::DataType& type) {
  return type.id() == Type::STRUCT ||
         (arrow::is_list_like(type.id()) && HasObjects(*type.field(0)->type()));
}

Result<ArrayPtr> Joined(const arrow::ArrayVector& parts) {
  return parts.size() == 1 ? parts[0] : arrow::Concatenate(parts, BufferPool());
}

/// Turns one column as Arrow parsed it into its type.
class Converter {
 public:
  /// Is told the index of a value that does not fit.
  using Blame = std::function<void(int64_t, Status)>;

  explicit Converter(const text::Column& column) : column_(column) {}

  Result<ArrayPtr> Convert(const arrow::Array& parsed, const arrow::Field& field,
                           const std::string& path, const Blame& blame,
                           const arrow::Array* parent = nullptr) const {
    const TypePtr type = StorageOf(field.type());
    ArrayPtr result;
    if (type->id() == Type::STRUCT) {
      ARROW_ASSIGN_OR_RAISE(result, Objects(parsed, type, path, blame));
    } else if (arrow::is_list_like(type->id())) {
      ARROW_ASSIGN_OR_RAISE(result, Lists(parsed, type, path, blame));
    } else if (type->id() == Type::BOOL) {
      result = arrow::MakeArray(parsed.data());
    } else {
      ARROW_ASSIGN_OR_RAISE(result, Scalars(parsed, type, path, blame));
    }
    for (int64_t i = 0; !field.nullable() && i < result->length(); ++i) {
      if (result->IsValid(i) || (parent != nullptr && parent->IsNull(i))) continue;
      blame(i, text::Misfit(column_.field->name(), path, {}, *type, column_.notation));
    }
    return type == field.type() ? result : arrow::ExtensionType::WrapArray(field.type(), result);
  }

 private:
  Result<ArrayPtr> Scalars(const arrow::Array& parsed, const TypePtr& type, const std::string& path,
                           const Blame& blame) const {
    if (parsed.type_id() != Type::DICTIONARY) {
      return Status::NotImplemented("Arrow's JSON parser gave ", *parsed.type(), " for scalars.");
    }
    const arrow::StringArray texts(parsed.data()->dictionary);
    const auto* const indices = parsed.data()->GetValues<int32_t>(1);
    std::vector<std::string_view> cells(parsed.length());
    for (int64_t i = 0; i < parsed.length(); ++i) {
      if (parsed.IsNull(i)) continue;
      const std::string_view text = texts.GetView(indices[i]);
      cells[i] = text.empty() ? "" : text;
    }
    ARROW_ASSIGN_OR_RAISE(const auto builder, text::ColumnBuilder::Make(
                                                  {path, type}, column_.notation, parsed.length()));
    ARROW_RETURN_NOT_OK(builder->Append(cells, [&](int64_t i) {
      blame(i, text::Misfit(column_.field->name(), path, cells[i], *type, column_.notation));
    }));
    return builder->Finish();
  }

  Result<ArrayPtr> Objects(const arrow::Array& parsed, const TypePtr& type, const std::string& path,
                           const Blame& blame) const {
    arrow::ArrayVector members;
    for (int i = 0; i < type->num_fields(); ++i) {
      const arrow::Field& member = *type->field(i);
      ARROW_ASSIGN_OR_RAISE(members.emplace_back(),
                            Convert(*static_cast<const arrow::StructArray&>(parsed).field(i),
                                    member, path + "." + member.name(), blame, &parsed));
    }
    return std::make_shared<arrow::StructArray>(type, parsed.length(), members,
                                                parsed.null_bitmap());
  }

  Result<ArrayPtr> Lists(const arrow::Array& parsed, const TypePtr& type, const std::string& path,
                         const Blame& blame) const {
    const auto& lists = static_cast<const arrow::ListArray&>(parsed);
    const int32_t* const offsets = lists.raw_value_offsets();
    ARROW_ASSIGN_OR_RAISE(
        const ArrayPtr items,
        Convert(*lists.values(), *type->field(0), path, [&](int64_t item, Status error) {
          blame(std::upper_bound(offsets, offsets + lists.length(), item) - offsets - 1,
                std::move(error));
        }));
    if (type->id() == Type::FIXED_SIZE_LIST) return FixedLists(lists, items, type, path, blame);
    const TypePtr plain = type->id() == Type::MAP ? type : arrow::list(type->field(0));
    return CastArray(
        arrow::MakeArray(arrow::ArrayData::Make(
            plain, lists.length(), {lists.null_bitmap(), lists.value_offsets()}, {items->data()})),
        type);
  }

  static Result<ArrayPtr> FixedLists(const arrow::ListArray& lists, const ArrayPtr& items,
                                     const TypePtr& type, const std::string& path,
                                     const Blame& blame) {
    const int32_t size = static_cast<const arrow::FixedSizeListType&>(*type).list_size();
    ARROW_ASSIGN_OR_RAISE(const ArrayPtr gap, arrow::MakeArrayOfNull(items->type(), size));
    arrow::ArrayVector parts;
    int64_t taken = 0;
    for (int64_t i = 0; i < lists.length(); ++i) {
      if (lists.value_length(i) == size) continue;
      if (lists.IsValid(i)) {
        blame(i, SchemaError("column ", Shown(path), " has ", lists.value_length(i),
                             " values, but its type fixes their number at ", size,
                             ". Declare it as a list if that varies."));
      }
      parts.push_back(items->Slice(taken, lists.value_offset(i) - taken));
      parts.push_back(gap);
      taken = lists.value_offset(i + 1);
    }
    parts.push_back(items->Slice(taken));
    ARROW_ASSIGN_OR_RAISE(const ArrayPtr values, Joined(parts));
    return std::make_shared<arrow::FixedSizeListArray>(type, lists.length(), values,
                                                       lists.null_bitmap());
  }

  const text::Column& column_;
};

class Parser {
 public:
  Parser(const text::Projection& projection, Ceiling nesting) : strictness_{.nesting = nesting} {
    arrow::FieldVector fields;
    for (const text::Column& column : projection.columns) {
      fields.push_back(column.field);
      if (column.notation.inferred) strictness_.inferred.insert(column.field->name());
    }
    // Arrow refuses new keys everywhere or nowhere, and none may be lost from an inferred struct.
    const bool strict = projection.known != nullptr &&
                        (projection.refuses_others() ||
                         std::ranges::any_of(projection.columns, [](const text::Column& column) {
                           return column.notation.inferred && HasObjects(*column.field->type());
                         }));
    strictness_.all_columns = projection.refuses_others();
    type_ = std::make_shared<arrow::StructType>(fields);
    if (strict) {
      for (const auto& field : projection.known->fields()) {
        if (type_->GetFieldIndex(field->name()) < 0) fields.push_back(field);
      }
    }
    for (auto& field : fields) field = ParsedAs(*field);
    options_.explicit_schema = arrow::schema(std::move(fields));
    options_.newlines_in_values = true;
    options_.unexpected_field_behavior = strict ? arrow::json::UnexpectedFieldBehavior::Error
                                                : arrow::json::UnexpectedFieldBehavior::Ignore;
  }

  size_t width() const { return options_.explicit_schema->fields().size(); }

  /// An object for each row that the piece holds afterwards, beginning with the projection's
  /// columns. Null if it holds none.
  Result<ArrayPtr> Parse(Chunk& piece) const {
    // With the count of rows, this shows that each is one object.
    bool are_objects = true;
    for (int64_t i = 0; i < piece.size(); ++i) {
      const std::string_view row = text::Trimmed(piece.at(i));
      are_objects &= row.starts_with('{') && row.ends_with('}');
    }
    if (are_objects) {
      Result<ArrayPtr> parsed = ByArrow(piece.text, piece.size());
      if (!parsed.status().IsInvalid()) return parsed;
    }
    piece.Revise([this](std::string_view row, std::string& scratch) {
      return Repair(row, *type_, strictness_, scratch);
    });
    if (piece.rows.empty()) return nullptr;
    Result<ArrayPtr> parsed = ByArrow(piece.text, piece.size());
    if (!parsed.status().IsInvalid()) return parsed;
    return DataError("Arrow cannot parse the rows: ", parsed.status().message());
  }

 private:
  Result<ArrayPtr> ByArrow(std::string_view rows, int64_t count) const {
    std::unique_ptr<arrow::json::BlockParser> parser;
    ARROW_RETURN_NOT_OK(arrow::json::BlockParser::Make(BufferPool(), options_, &parser));
    ARROW_RETURN_NOT_OK(parser->ReserveScalarStorage(std::ssize(rows)));
    ARROW_RETURN_NOT_OK(parser->Parse(std::make_shared<arrow::Buffer>(rows)));
    ArrayPtr parsed;
    ARROW_RETURN_NOT_OK(parser->Finish(&parsed));
    if (parsed->length() != count) return Status::Invalid("a line holds several objects.");
    return parsed;
  }

  std::shared_ptr<arrow::StructType> type_;
  Strictness strictness_;
  arrow::json::ParseOptions options_;
};

}  // namespace

Status CheckDecodable(const arrow::Field& field) {
  const TypePtr type = StorageOf(field.type());
  if (type->id() != Type::STRUCT && !arrow::is_list_like(type->id())) {
    return text::ColumnBuilder::Make({field.name(), type}, {}, 0).status();
  }
  for (const auto& child : type->fields()) {
    ARROW_RETURN_NOT_OK(CheckDecodable(*child->WithName(field.name())));
  }
  return {};
}

Result<std::vector<ArrayPtr>> DecodeAny(const text::Projection& projection, Ceiling nesting,
                                        Chunk& chunk) {
  const Parser parser(projection, nesting);
  std::vector<arrow::ArrayVector> parts(projection.columns.size());
  std::vector<Chunk::Row> kept;
  const size_t piece_bytes = std::max(kPieceBytes, kPieceBytesPerColumn * parser.width());
  Chunk piece;
  for (int64_t row = 0; row < chunk.size();) {
    piece.text.clear();
    piece.rows.clear();
    for (; row < chunk.size() && piece.text.size() < piece_bytes; ++row) {
      piece.Add(chunk.at(row), chunk.rows[row].number, chunk.rows[row].line);
    }
    ARROW_ASSIGN_OR_RAISE(const ArrayPtr objects, parser.Parse(piece));
    for (int i = 0; objects != nullptr && i < std::ssize(parts); ++i) {
      const text::Column& column = projection.columns[i];
      ARROW_ASSIGN_OR_RAISE(parts[i].emplace_back(),
                            Converter(column).Convert(
                                *static_cast<const arrow::StructArray&>(*objects).field(i),
                                *column.field, column.field->name(), [&](int64_t at, Status error) {
                                  piece.Fail(at, std::move(error));
                                }));
    }
    kept.insert(kept.end(), piece.rows.begin(), piece.rows.end());
  }
  chunk.faults.merge(piece.faults);
  chunk.rows = std::move(kept);

  std::vector<ArrayPtr> columns(parts.size());
  for (size_t i = 0; i < parts.size(); ++i) {
    ARROW_ASSIGN_OR_RAISE(
        columns[i], parts[i].empty() ? arrow::MakeEmptyArray(projection.columns[i].field->type())
                                     : Joined(parts[i]));
    parts[i].clear();
  }
  return columns;
}

}  // namespace feedrail::internal::json
