#include "feedrail/operators/packer.h"

#include <arrow/array.h>
#include <arrow/array/util.h>
#include <arrow/buffer.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/util/bitmap_ops.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/cast.h"
#include "feedrail/core/marks.h"
#include "feedrail/operators/list_column.h"
#include "feedrail/operators/projection.h"

namespace feedrail::internal {
namespace {

/// What a packed column is made of beside its documents. Each is an array of one value.
struct Fillers {
  ArrayPtr separator;  ///< May be null.
  ArrayPtr pad;
};

Result<TypePtr> TokenType(const arrow::Schema& schema, const std::string& column) {
  ARROW_ASSIGN_OR_RAISE(const int index, FindColumn(schema, column));
  const TypePtr& type = schema.field(index)->type();
  TypePtr items = ListColumn::ItemType(type);
  if (items && items->id() == arrow::Type::NA) return arrow::int32();
  if (items && (arrow::is_numeric(items->id()) || items->id() == arrow::Type::BOOL)) return items;
  return SchemaError("column '", column, "' is ", type->ToString(),
                     ", but only lists of numbers or booleans can be packed.",
                     arrow::is_string(type->id()) ? " Call tokenize() first." : "");
}

Result<ArrayPtr> AsToken(const arrow::Scalar& value, const TypePtr& type, std::string_view role,
                         const std::string& column) {
  ARROW_ASSIGN_OR_RAISE(const ArrayPtr given, arrow::MakeArrayFromScalar(value, 1));
  Result<ArrayPtr> token = CastArray(given, type);
  // Any number but 0 would pass for true.
  const bool is_exact =
      token.ok() && (type->id() != arrow::Type::BOOL ||
                     CastArray(*token, value.type).ValueOr(*token)->Equals(given));
  if (is_exact) return token;
  return SchemaError("the ", role, " ", value.ToString(), " does not fit column '", column,
                     "', which holds ", type->ToString(), ". Cast the column, or pass ", role,
                     "= as a dict with a value for each column.");
}

Result<Fillers> FillersOf(const PackOptions& options, const std::string& column,
                          const TypePtr& type) {
  Fillers fillers;
  if (const auto found = options.separator.find(column); found != options.separator.end()) {
    ARROW_ASSIGN_OR_RAISE(fillers.separator, AsToken(*found->second, type, "separator", column));
  }
  const auto pad = options.pad_value.find(column);
  const auto value = pad != options.pad_value.end() ? pad->second : arrow::MakeScalar(0);
  ARROW_ASSIGN_OR_RAISE(fillers.pad, AsToken(*value, type, "pad_value", column));
  return fillers;
}

/// Appends values of one type to a buffer that has room for them.
class TokenWriter {
 public:
  TokenWriter(uint8_t* out, int bits) : out_(out), bytes_(bits / 8) {}

  void Copy(const arrow::ArrayData& from, int64_t first, int64_t count) {
    const uint8_t* values = from.buffers[1]->data();
    if (bytes_ > 0) {
      std::memcpy(out_ + size_ * bytes_, values + (from.offset + first) * bytes_, count * bytes_);
    } else {
      arrow::internal::CopyBitmap(values, from.offset + first, count, out_, size_);
    }
    size_ += count;
  }

  void FillUpTo(int64_t size, const arrow::Array& value) {
    while (size_ < size) Copy(*value.data(), 0, 1);
  }

 private:
  uint8_t* out_;
  int64_t bytes_;
  int64_t size_ = 0;
};

/// Some rows of a layout.
struct PackedRows {
  const PackLayout& layout;
  int64_t first = 0;
  int64_t count = 0;
  int64_t length = 0;

  std::span<const Fragment> operator[](int64_t row) const {
    const size_t begin = layout.starts[first + row];
    return std::span(layout.fragments).subspan(begin, layout.starts[first + row + 1] - begin);
  }

  ArrayDataPtr Column(const TypePtr& type, BufferPtr values) const {
    const auto items = arrow::ArrayData::Make(type->field(0)->type(), count * length,
                                              {nullptr, std::move(values)}, 0);
    return arrow::ArrayData::Make(type, count, {nullptr}, {items}, 0);
  }
};

Result<BufferPtr> PackTokens(const std::vector<ListColumn>& sources, const PackedRows& rows,
                             const Fillers& fillers) {
  const int bits = fillers.pad->type()->bit_width();
  ARROW_ASSIGN_OR_RAISE(BufferPtr values, NewBuffer((rows.count * rows.length * bits + 7) / 8));
  if (bits == 1) std::memset(values->mutable_data(), 0, values->size());
  TokenWriter out(values->mutable_data(), bits);
  for (int64_t row = 0; row < rows.count; ++row) {
    for (const auto& [document, begin, count] : rows[row]) {
      const ListColumn& lists = sources[document.source];
      const int64_t own = std::min(count, lists.Length(document.row) - begin);
      if (own > 0) out.Copy(*lists.items(), lists.Start(document.row) + begin, own);
      if (own < count) out.Copy(*fillers.separator->data(), 0, 1);
    }
    out.FillUpTo((row + 1) * rows.length, *fillers.pad);
  }
  return values;
}

/// Padding gets 0. A document that goes on from the row before is a new segment, from position 0.
Result<BufferPtr> NumberTokens(const PackedRows& rows, bool by_segment) {
  ARROW_ASSIGN_OR_RAISE(BufferPtr values, NewBuffer(rows.count * rows.length * 4));
  auto* out = values->mutable_data_as<int32_t>();
  for (int64_t row = 0; row < rows.count; ++row) {
    int32_t* const end = out + rows.length;
    for (int32_t segment = 0; const Fragment& fragment : rows[row]) {
      int32_t* const begin = std::exchange(out, out + fragment.count);
      by_segment ? std::fill(begin, out, ++segment) : std::iota(begin, out, 0);
    }
    std::fill(std::exchange(out, end), end, 0);
  }
  return values;
}

bool HasNullItem(const ListColumn& lists, int64_t row) {
  const int64_t length = lists.Length(row);
  return length > 0 && lists.items()->GetNullCount() > 0 &&
         lists.items()->Slice(lists.Start(row), length)->GetNullCount() > 0;
}

std::string LengthText(const ListColumn& lists, int64_t row) {
  return lists.IsNull(row) ? "a null" : std::to_string(lists.Length(row)) + " values";
}

}  // namespace

Result<SchemaPtr> Packer::OutputSchema(const arrow::Schema& input) const {
  arrow::FieldVector fields;
  const auto add = [&](const std::string& name, const TypePtr& type) {
    fields.push_back(
        arrow::field(name, arrow::fixed_size_list(type, static_cast<int32_t>(options_.length))));
  };
  for (const std::string& column : options_.columns) {
    ARROW_ASSIGN_OR_RAISE(const TypePtr type, TokenType(input, column));
    ARROW_RETURN_NOT_OK(FillersOf(options_, column, type));
    add(column, type);
    fields.back() = WithMark(fields.back(), kPackedMark, "true");
  }
  if (options_.positions) add("position_ids", arrow::int32());
  if (options_.segments) add("segment_ids", arrow::int32());
  return arrow::schema(std::move(fields));
}

Result<std::vector<int64_t>> Packer::Measure(const arrow::RecordBatch& documents) const {
  const std::vector<std::string>& names = options_.columns;
  std::vector<ListColumn> columns;
  for (const std::string& name : names) {
    ARROW_RETURN_NOT_OK(TokenType(*documents.schema(), name));
    columns.push_back(
        ListColumn::Of(*documents.column_data()[documents.schema()->GetFieldIndex(name)]).value());
  }
  std::vector<int64_t> lengths(documents.num_rows());
  const ListColumn& first = columns[0];
  for (int64_t row = 0; row < documents.num_rows(); ++row) {
    for (size_t i = 0; i < columns.size(); ++i) {
      if (columns[i].IsNull(row) != first.IsNull(row) ||
          columns[i].Length(row) != first.Length(row)) {
        return DataError("a document has ", LengthText(first, row), " in '", names[0], "' but ",
                         LengthText(columns[i], row), " in '", names[i],
                         "'. Columns that are packed together must be equally long in every row.");
      }
      if (HasNullItem(columns[i], row)) {
        return DataError("a document of ", LengthText(first, row), " has a null among them in '",
                         names[i], "'. Replace the nulls or filter the document out first.");
      }
    }
    if (!first.IsNull(row)) lengths[row] = first.Length(row) + (options_.separator.empty() ? 0 : 1);
  }
  return lengths;
}

Result<BatchPtr> Packer::Fill(const std::vector<BatchPtr>& documents, const PackLayout& layout,
                              int64_t first, int64_t rows) const {
  std::vector<BatchPtr> sources;
  for (const BatchPtr& batch : documents) {
    ARROW_ASSIGN_OR_RAISE(sources.emplace_back(), Project(*batch, options_.columns));
  }
  ARROW_RETURN_NOT_OK(Unify(sources));
  ARROW_ASSIGN_OR_RAISE(const SchemaPtr schema, OutputSchema(*sources[0]->schema()));
  const PackedRows wanted{layout, first, rows, options_.length};
  std::vector<ArrayDataPtr> columns;
  for (int i = 0; i < schema->num_fields(); ++i) {
    const arrow::Field& field = *schema->field(i);
    BufferPtr values;
    if (i < std::ssize(options_.columns)) {
      ARROW_ASSIGN_OR_RAISE(const Fillers fillers,
                            FillersOf(options_, field.name(), field.type()->field(0)->type()));
      std::vector<ListColumn> lists;
      lists.reserve(sources.size());
      for (const BatchPtr& source : sources) {
        lists.push_back(ListColumn::Of(*source->column_data()[i]).value());
      }
      ARROW_ASSIGN_OR_RAISE(values, PackTokens(lists, wanted, fillers));
    } else {
      ARROW_ASSIGN_OR_RAISE(values, NumberTokens(wanted, field.name() == "segment_ids"));
    }
    columns.push_back(wanted.Column(field.type(), std::move(values)));
  }
  return arrow::RecordBatch::Make(schema, rows, std::move(columns));
}

}  // namespace feedrail::internal
