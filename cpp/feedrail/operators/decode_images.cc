#include "feedrail/operators/decode_images.h"

#include <arrow/array.h>
#include <arrow/buffer_builder.h>
#include <arrow/extension/fixed_shape_tensor.h>
#include <arrow/extension/variable_shape_tensor.h>
#include <arrow/record_batch.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>
#include <vector>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/cast.h"
#include "feedrail/core/gather.h"
#include "feedrail/core/marks.h"
#include "feedrail/operators/projection.h"

namespace feedrail::internal {
namespace {

using arrow::ArrayData;
using arrow::Type;

/// The columns that say where an image came from, the most telling first.
constexpr std::array<const char*, 3> kFileColumns = {kImageFileColumn, "__url__", "path"};
constexpr const char* kSampleKeyColumn = "__key__";

int64_t ValuesOf(const PixelFormat& format, ImageSize size) {
  return size.height * size.width * std::max<int64_t>(1, format.channels);
}

std::vector<int64_t> ShapeOf(const PixelFormat& format, ImageSize size) {
  if (format.channels == 0) return {size.height, size.width};
  return {size.height, size.width, format.channels};
}

TypePtr TensorType(const PixelFormat& format, const std::optional<ImageSize>& size) {
  if (size) return arrow::extension::fixed_shape_tensor(format.type, ShapeOf(format, *size));
  return arrow::extension::variable_shape_tensor(format.type, format.channels == 0 ? 2 : 3);
}

FieldPtr ImageField(const std::string& name, const std::optional<PixelFormat>& format,
                    const std::optional<ImageSize>& size) {
  if (!format) return arrow::field(name, arrow::null());
  return WithMark(arrow::field(name, TensorType(*format, size)), kPixelsMark, format->meaning);
}

/// Where the bytes lie: in the column, or in its field "bytes", as Hugging Face stores images.
Result<int> FieldWithBytes(const arrow::Field& column) {
  const auto holds_bytes = [](const arrow::DataType& type) {
    const Type::type id = type.id();
    return id == Type::BINARY || id == Type::LARGE_BINARY || id == Type::BINARY_VIEW ||
           id == Type::FIXED_SIZE_BINARY || id == Type::NA;
  };
  const arrow::DataType& type = *column.type();
  if (holds_bytes(type)) return -1;
  for (int i = 0; type.id() == Type::STRUCT && i < type.num_fields(); ++i) {
    if (type.field(i)->name() == "bytes" && holds_bytes(*type.field(i)->type())) return i;
  }
  return SchemaError("decode_images needs the bytes of image files, but column '", column.name(),
                     "' is ", type, ".");
}

Result<std::shared_ptr<arrow::LargeBinaryArray>> EncodedImages(const arrow::RecordBatch& batch,
                                                               int index) {
  ARROW_ASSIGN_OR_RAISE(const int field, FieldWithBytes(*batch.schema()->field(index)));
  ArrayPtr column = batch.column(index);
  if (field >= 0) {
    ARROW_ASSIGN_OR_RAISE(column,
                          static_cast<const arrow::StructArray&>(*column).GetFlattenedField(field));
  }
  ARROW_ASSIGN_OR_RAISE(column, CastArray(column, arrow::large_binary()));
  return std::static_pointer_cast<arrow::LargeBinaryArray>(column);
}

std::string TextAt(const arrow::RecordBatch& batch, const char* name, int64_t row) {
  const ArrayPtr column = batch.GetColumnByName(name);
  if (!column || !arrow::is_binary_like(column->type_id()) || column->IsNull(row)) return "";
  return static_cast<const arrow::BinaryArray&>(*column).GetString(row);
}

/// Hugging Face leaves out the bytes of an image that is a file of its own, which is no null.
Status CheckNotByPath(const arrow::Array& column, int64_t row) {
  if (column.type_id() != Type::STRUCT || column.IsNull(row)) return {};
  const ArrayPtr paths = static_cast<const arrow::StructArray&>(column).GetFieldByName("path");
  if (!paths || paths->IsNull(row)) return {};
  return SchemaError(
      "an image has a path but no bytes. Read the files with read_images, or have Hugging Face "
      "embed them: dataset.with_format(\"arrow\").map(datasets.table.embed_table_storage, "
      "batched=True).");
}

/// Names a row as well as its columns allow.
std::string NameImageRow(const arrow::RecordBatch& batch, int64_t row, const std::string& column) {
  if (std::string file = TextAt(batch, kImageFileColumn, row); !file.empty()) return file;
  std::string where;
  for (const char* name : kFileColumns) {
    if (where.empty()) where = TextAt(batch, name, row);
  }
  if (!where.empty()) where += ", ";
  if (const std::string key = TextAt(batch, kSampleKeyColumn, row); !key.empty()) {
    where += "sample '" + key + "', ";
  }
  return where + "column '" + column + "'";
}

/// Collects pictures of one format, and nulls, into a tensor column.
class TensorBuilder {
 public:
  /// `rows` is the most that will be added.
  TensorBuilder(const ImageOptions& options, int64_t rows, int64_t block_bytes)
      : size_(options.size), format_(options.format), most_rows_(rows), block_bytes_(block_bytes) {}

  const std::optional<PixelFormat>& format() const { return format_; }

  bool is_full() const {
    return size_ ? std::ssize(ends_) > most_rows_ : values_.length() >= block_bytes_;
  }

  Status AddNull() {
    ends_.push_back(ends_.back());
    return valid_.Append(false);
  }

  Status Add(const Picture& picture) {
    if (!format_) format_ = picture.format;
    const ImageSize size = size_.value_or(picture.size);
    if (!picture.format.type->Equals(format_->type) ||
        (size_ ? picture.format.channels != format_->channels
               : (picture.format.channels == 0) != (format_->channels == 0)) ||
        (!picture.is_padded_rgb && picture.size != size)) {
      return Status::UnknownError("the image codec gave another shape than it promised.");
    }
    const int64_t values = ValuesOf(picture.format, size);
    const int64_t bytes = values * format_->type->byte_width();
    if (!size_ && values > INT32_MAX - ends_.back()) {
      return Status::CapacityError("an image has over 2^31 values. Pass size=.");
    }
    ARROW_RETURN_NOT_OK(size_ ? FillNullRows() : values_.Reserve(bytes));
    uint8_t* out = values_.mutable_data() + values_.length();
    if (picture.is_padded_rgb) {
      ResizeRgb(picture.pixels, picture.size, out, size);
    } else {
      std::memcpy(out, picture.pixels, bytes);
    }
    values_.UnsafeAdvance(bytes);
    ends_.push_back(size_ ? 0 : ends_.back() + static_cast<int32_t>(values));
    const std::vector<int64_t> shape = ShapeOf(picture.format, size);
    shapes_.resize(valid_.length() * shape.size());
    shapes_.insert(shapes_.end(), shape.begin(), shape.end());
    return valid_.Append(true);
  }

  Result<ArrayPtr> Finish() {
    const int64_t rows = valid_.length();
    const int64_t nulls = valid_.false_count();
    if (!format_) return std::make_shared<arrow::NullArray>(rows);
    if (size_) ARROW_RETURN_NOT_OK(FillNullRows());
    const int64_t count = values_.length() / format_->type->byte_width();
    ARROW_ASSIGN_OR_RAISE(const auto bytes, values_.Finish());
    ARROW_ASSIGN_OR_RAISE(const auto valid, valid_.Finish());
    const TypePtr type = TensorType(*format_, size_);
    arrow::ArrayDataVector children = {ArrayData::Make(format_->type, count, {nullptr, bytes}, 0)};
    if (!size_) {
      const auto& storage = *static_cast<const arrow::ExtensionType&>(*type).storage_type();
      shapes_.resize(rows * (format_->channels == 0 ? 2 : 3));
      const int64_t extents = std::ssize(shapes_);
      const auto sizes = ArrayData::Make(
          arrow::int32(), extents, {nullptr, arrow::Buffer::FromVector(std::move(shapes_))}, 0);
      ARROW_ASSIGN_OR_RAISE(const ArrayPtr own, Copy(arrow::MakeArray(sizes)));
      children = {
          ArrayData::Make(storage.field(0)->type(), rows,
                          {nullptr, arrow::Buffer::FromVector(std::move(ends_))}, children, 0),
          ArrayData::Make(storage.field(1)->type(), rows, {nullptr}, {own->data()}, 0)};
    }
    return arrow::MakeArray(
        ArrayData::Make(type, rows, {nulls > 0 ? valid : nullptr}, std::move(children), nulls));
  }

 private:
  /// Of a fixed shape: makes room for all the rows, and gives zeros to the null ones so far.
  Status FillNullRows() {
    const int64_t row_bytes = ValuesOf(*format_, *size_) * format_->type->byte_width();
    ARROW_RETURN_NOT_OK(values_.Reserve(most_rows_ * row_bytes - values_.length()));
    return values_.Advance(valid_.length() * row_bytes - values_.length());
  }

  std::optional<ImageSize> size_;
  std::optional<PixelFormat> format_;
  int64_t most_rows_;
  int64_t block_bytes_;
  arrow::BufferBuilder values_{BufferPool()};
  arrow::TypedBufferBuilder<bool> valid_{BufferPool()};
  std::vector<int32_t> ends_ = {0};
  std::vector<int32_t> shapes_;
};

/// The bytes of a row of a fixed size. Where the images decide the format, RGB is assumed.
int64_t RowBytes(const ImageOptions& options) {
  const PixelFormat format = options.format.value_or(PixelFormat{arrow::uint8(), 3});
  return ValuesOf(format, *options.size) * format.type->byte_width();
}

Result<SchemaPtr> WithImages(const arrow::Schema& input, int index, const FieldPtr& images) {
  ARROW_ASSIGN_OR_RAISE(SchemaPtr schema, input.SetField(index, images));
  const int file = schema->GetFieldIndex(kImageFileColumn);
  return file < 0 ? schema : schema->RemoveField(file);
}

class ImageDecoding final : public Function {
 public:
  explicit ImageDecoding(ImageOptions options) : options_(std::move(options)) {}

  Status Apply(const BatchPtr& input, const Call& call) const override {
    ARROW_ASSIGN_OR_RAISE(const int index, FindColumn(*input->schema(), options_.column));
    ARROW_ASSIGN_OR_RAISE(const auto encoded, EncodedImages(*input, index));
    std::vector<int> others;
    for (int i = 0; i < input->num_columns(); ++i) {
      if (i != index && input->column_name(i) != kImageFileColumn) others.push_back(i);
    }
    ARROW_ASSIGN_OR_RAISE(const BatchPtr rest, input->SelectColumns(others));
    const int position = static_cast<int>(std::ranges::lower_bound(others, index) - others.begin());
    const int64_t rows = input->num_rows();
    const int64_t piece_rows =
        options_.size
            ? std::max<int64_t>(1, call.ordering->images.largest_block / RowBytes(options_))
            : rows;
    for (int64_t row = 0; row < rows;) {
      ARROW_RETURN_NOT_OK(call.flush());
      TensorBuilder builder(options_, std::min(piece_rows, rows - row), call.block_bytes);
      std::vector<RowRef> kept;
      for (; row < rows && !builder.is_full(); ++row) {
        ARROW_RETURN_NOT_OK(call.cancellation->Check());
        Status status =
            encoded->IsNull(row) ? CheckNotByPath(*input->column(index), row) : Status();
        if (status.ok()) status = Add(*encoded, row, call.limits, builder);
        if (status.ok()) kept.push_back({0, static_cast<uint32_t>(row)});
        if (!IsDataError(status)) {
          ARROW_RETURN_NOT_OK(status);
          continue;
        }
        Status error = WithContext(status, NameImageRow(*input, row, options_.column));
        if (KindOf(error) == ErrorKind::kSchema) return error;
        ARROW_RETURN_NOT_OK(call.tolerate(error, error.message()));
      }
      ARROW_ASSIGN_OR_RAISE(const ArrayPtr images, builder.Finish());
      ARROW_ASSIGN_OR_RAISE(BatchPtr piece, Gather({rest}, kept));
      const FieldPtr field = ImageField(options_.column, builder.format(), options_.size);
      ARROW_ASSIGN_OR_RAISE(piece, piece->AddColumn(position, field, images));
      ARROW_RETURN_NOT_OK(call.yield(std::move(piece)));
    }
    return {};
  }

 private:
  Status Add(const arrow::LargeBinaryArray& encoded, int64_t row, const Limits& limits,
             TensorBuilder& builder) const {
    if (encoded.IsNull(row)) return builder.AddNull();
    ARROW_ASSIGN_OR_RAISE(const Picture picture,
                          options_.codec->Decode(encoded.GetView(row), limits.image_pixels));
    return builder.Add(picture);
  }

  ImageOptions options_;
};

FunctionOptions AsFunction(const ImageOptions& images) {
  return {.function = std::make_shared<ImageDecoding>(images),
          .kind = FunctionOptions::Kind::kMap,
          .name = "decode_images(" + images.column + ")",
          .concurrency = images.concurrency,
          .looks_up_rows = true,
          .errors = images.errors,
          .enlarges_rows = true,
          .output_row_bytes = images.size ? RowBytes(images) : 0};
}

/// Unlike a user's function, it is known to leave the other columns alone.
class ImageOperator final : public FunctionOperator {
 public:
  explicit ImageOperator(const ImageOptions& images)
      : FunctionOperator(AsFunction(images)), images_(images) {}

  OperatorInfo info() const override {
    OperatorInfo info = FunctionOperator::info();
    info.per_row = false;  // Advice to use map_batches would not help.
    return info;
  }

  std::string Describe() const override {
    std::string text = options().name;
    if (const auto size = images_.size) {
      text += " size=" + std::to_string(size->height) + "x" + std::to_string(size->width);
    }
    return images_.mode.empty() ? text : text + " mode=" + images_.mode;
  }

  Result<SchemaPtr> OutputSchema(const SchemaPtr& input) const override {
    if (!input) return nullptr;
    ARROW_ASSIGN_OR_RAISE(const int index, FindColumn(*input, images_.column));
    ARROW_RETURN_NOT_OK(FieldWithBytes(*input->field(index)));
    if (!images_.format) return nullptr;
    return WithImages(*input, index, ImageField(images_.column, images_.format, images_.size));
  }

  std::optional<Names> NeededColumns(const Names& wanted) const override {
    if (!MustDecode(wanted)) return wanted;
    Names inputs = wanted;
    inputs.insert({images_.column, kSampleKeyColumn});
    inputs.insert(kFileColumns.begin(), kFileColumns.end());
    return inputs;
  }

  OperatorPtr Narrowed(const Names& wanted) const override {
    return MustDecode(wanted) ? nullptr : MakeIdentity();
  }

  std::optional<std::string> PredicateInput(const std::string& output) const override {
    return output == images_.column ? std::nullopt : std::optional(output);
  }

 private:
  /// With skipping, only decoding tells which rows there are.
  bool MustDecode(const Names& wanted) const {
    return wanted.contains(images_.column) || images_.errors.skip;
  }

  ImageOptions images_;
};

}  // namespace

void Visit(Fields& field, ImageSize& x) {
  constexpr int64_t kMostPixels = INT32_MAX / 4;
  field("height", x.height);
  field("width", x.width);
  if (x.height < 1 || x.width < 1 || x.height > kMostPixels / x.width) {
    field.Require(Status::Invalid("size must be positive and at most ", kMostPixels,
                                  " pixels, not (", x.height, ", ", x.width, ")."));
  }
}

void Visit(Fields& field, PixelFormat& x) {
  field("type", x.type, {.is_required = true});
  field("channels", x.channels);
  field("meaning", x.meaning);
}

void Visit(Fields& field, ImageOptions& x) {
  field("codec", x.codec, {.is_hashed = false, .is_required = true});
  field("column", x.column);
  field("size", x.size);
  field("format", x.format, kUnhashed);
  field("mode", x.mode);
  field("concurrency", x.concurrency, {.least = 1, .most = 4096, .is_hashed = false});
  Visit(field, x.errors);
}

FEEDRAIL_REGISTER(StepType, kDecodeImagesStep,
                  StepType::Of<ImageOperator, ImageOptions>("decode_images"));

}  // namespace feedrail::internal
