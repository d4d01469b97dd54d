#include "feedrail/formats/parquet/steering.h"

#include <arrow/buffer.h>
#include <arrow/ipc/writer.h>
#include <arrow/type.h>
#include <arrow/util/base64.h>
#include <arrow/util/key_value_metadata.h>
#include <parquet/schema.h>

#include <array>

#include "feedrail/core/nesting.h"

namespace feedrail::internal::pq {
namespace {

constexpr std::array<std::string_view, 8> kForeignTypes = {
    "ray.data.arrow_tensor",
    "ray.data.arrow_tensor_v2",
    "ray.data.arrow_variable_shaped_tensor",
    "ray.data.arrow_pickled_object",
    "datasets.features.features.Array2DExtensionType",
    "datasets.features.features.Array3DExtensionType",
    "datasets.features.features.Array4DExtensionType",
    "datasets.features.features.Array5DExtensionType"};

/// Takes the place of a hidden name's first letter.
constexpr char kHiddenMark = '?';

Status SetArrowSchema(parquet::FileMetaData& metadata, std::string encoded) {
  return std::const_pointer_cast<arrow::KeyValueMetadata>(metadata.key_value_metadata())
      ->Set(kArrowSchemaKey, std::move(encoded));
}

parquet::schema::NodePtr WithRawLeaves(const parquet::schema::Node& node) {
  using parquet::schema::GroupNode;
  using parquet::schema::PrimitiveNode;
  if (node.is_group()) {
    const auto& group = static_cast<const GroupNode&>(node);
    parquet::schema::NodeVector children(group.field_count());
    for (int i = 0; i < group.field_count(); ++i) children[i] = WithRawLeaves(*group.field(i));
    return GroupNode::Make(node.name(), node.repetition(), children,
                           node.logical_type()->is_nested() ? node.logical_type() : nullptr,
                           node.field_id());
  }
  const auto& leaf = static_cast<const PrimitiveNode&>(node);
  const bool is_int96 = leaf.physical_type() == parquet::Type::INT96;
  return PrimitiveNode::Make(node.name(), node.repetition(), node.logical_type(),
                             is_int96 ? parquet::Type::FIXED_LEN_BYTE_ARRAY : leaf.physical_type(),
                             is_int96 ? int{sizeof(parquet::Int96)} : leaf.type_length(),
                             node.field_id());
}

}  // namespace

Result<std::string> EncodeArrowSchema(const arrow::Schema& schema) {
  ARROW_ASSIGN_OR_RAISE(const auto bytes, arrow::ipc::SerializeSchema(schema));
  return arrow::util::base64_encode(std::string_view(*bytes));
}

void HideForeignTypes(parquet::FileMetaData& metadata) {
  const auto& pairs = metadata.key_value_metadata();
  if (!pairs) return;
  // Arrow reports a schema that cannot be decoded.
  std::string bytes =
      arrow::util::base64_decode(pairs->Get(kArrowSchemaKey).ValueOr("")).ValueOr("");
  if (HideForeignTypes(bytes)) {
    ARROW_UNUSED(SetArrowSchema(metadata, arrow::util::base64_encode(bytes)));
  }
}

bool HideForeignTypes(std::string& bytes) {
  bool has_any = false;
  for (const std::string_view name : kForeignTypes) {
    // A FlatBuffers string: its length in four bytes, then its text.
    const std::string stored = std::string{static_cast<char>(name.size()), 0, 0, 0}.append(name);
    for (size_t at = 0; (at = bytes.find(stored, at)) != std::string::npos; has_any = true) {
      bytes[at + 4] = kHiddenMark;
    }
  }
  return has_any;
}

std::string_view ForeignTypeOf(const arrow::Field& field) {
  if (!field.HasMetadata()) return {};
  const std::string name = field.metadata()->Get("ARROW:extension:name").ValueOr("");
  if (!name.starts_with(kHiddenMark)) return {};
  for (const std::string_view known : kForeignTypes) {
    if (known.substr(1) == std::string_view(name).substr(1)) return known;
  }
  return {};
}

Status WidenIndices(parquet::FileMetaData& metadata, const arrow::Schema& written) {
  const SchemaPtr wide = MapFields(written, WithWideIndices);
  if (wide->fields() == written.fields()) return {};
  ARROW_ASSIGN_OR_RAISE(std::string encoded, EncodeArrowSchema(*wide));
  return SetArrowSchema(metadata, std::move(encoded));
}

std::shared_ptr<parquet::FileMetaData> WithRawInt96(const parquet::FileMetaData& metadata,
                                                    int row_group) {
  std::shared_ptr<parquet::FileMetaData> copy = metadata.Subset({row_group});
  auto& schema = *const_cast<parquet::SchemaDescriptor*>(copy->schema());
  schema = parquet::SchemaDescriptor();
  schema.Init(WithRawLeaves(*metadata.schema()->schema_root()));
  return copy;
}

}  // namespace feedrail::internal::pq
