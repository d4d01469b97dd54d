#include "feedrail/formats/ipc/decoding.h"

#include <arrow/array.h>
#include <arrow/array/validate.h>
#include <arrow/buffer.h>
#include <arrow/io/memory.h>
#include <arrow/ipc/dictionary.h>
#include <arrow/ipc/reader.h>
#include <arrow/ipc/writer.h>
#include <arrow/type.h>
#include <arrow/type_traits.h>

#include <algorithm>
#include <set>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/capped_pool.h"
#include "feedrail/core/nesting.h"
#include "feedrail/formats/ipc/slicing.h"
#include "feedrail/formats/parquet/steering.h"
#include "feedrail/formats/parquet/tensors.h"

namespace feedrail::internal::ipc {
namespace {

using MessagePtr = std::unique_ptr<arrow::ipc::Message>;

/// Gives its messages from the last to the first.
class MessageStack final : public arrow::ipc::MessageReader {
 public:
  Result<MessagePtr> ReadNextMessage() override {
    if (messages.empty()) return nullptr;
    MessagePtr next = std::move(messages.back());
    messages.pop_back();
    return next;
  }

  std::vector<MessagePtr> messages;
};

arrow::ipc::IpcReadOptions CappedReading() {
  auto options = arrow::ipc::IpcReadOptions::Defaults();
  options.memory_pool = CappedPool();
  options.use_threads = false;
  options.ensure_alignment = arrow::ipc::Alignment::kDataTypeSpecificAlignment;
  return options;
}

bool IsDictionaryType(const arrow::DataType& type) { return type.id() == arrow::Type::DICTIONARY; }

Status CheckStoredType(const TypePtr& type, int64_t depth, int64_t& leaves, const Limits& limits) {
  const TypePtr storage = StorageOf(type);
  if (IsDictionaryType(*storage)) {
    const TypePtr& values = static_cast<const arrow::DictionaryType&>(*storage).value_type();
    if (!AnyType(values, IsDictionaryType)) return CheckStoredType(values, depth, leaves, limits);
    return DataError("a dictionary's values hold another dictionary. Write them decoded.");
  }
  ARROW_RETURN_NOT_OK(limits.nesting.Check(depth, "the schema"));
  if (storage->num_fields() == 0) return limits.columns.Check(++leaves, "the schema");
  for (const FieldPtr& child : storage->fields()) {
    ARROW_RETURN_NOT_OK(CheckStoredType(child->type(), depth + 1, leaves, limits));
  }
  return {};
}

/// The same array, but that each dictionary has nulls for its values.
ArrayDataPtr WithBlankDictionaries(const ArrayDataPtr& data) {
  const TypePtr type = StorageOf(data->type);
  // WithChildren cannot rebuild the last two.
  if (!AnyType(type, IsDictionaryType) || arrow::is_union(type->id()) ||
      type->id() == arrow::Type::RUN_END_ENCODED) {
    return data;
  }
  ArrayDataPtr blank = data->Copy();
  if (IsDictionaryType(*type)) {
    blank->type = arrow::dictionary(static_cast<const arrow::DictionaryType&>(*type).index_type(),
                                    arrow::null());
    blank->dictionary = arrow::NullArray(data->dictionary->length).data();
    return blank;
  }
  arrow::FieldVector fields;
  for (size_t i = 0; ArrayDataPtr& child : blank->child_data) {
    child = WithBlankDictionaries(child);
    fields.push_back(type->fields()[i++]->WithType(child->type));
  }
  blank->type = WithChildren(type, fields);
  return blank;
}

/// Dictionaries were validated as they were decoded, and may be far larger than a batch.
Status ValidateColumn(const ArrayDataPtr& data, const arrow::Field& field) {
  const Status valid = arrow::internal::ValidateArrayFull(*WithBlankDictionaries(data));
  return valid.ok() ? valid : WithContext(AsDamage(valid), "column '" + field.name() + "'");
}

Status DecodeSchemaInto(StoredSchema& schema) {
  ARROW_ASSIGN_OR_RAISE(const auto message, arrow::ipc::Message::Open(schema.message, nullptr));
  arrow::ipc::DictionaryMemo memo;
  ARROW_ASSIGN_OR_RAISE(schema.stored, arrow::ipc::ReadSchema(*message, &memo));
  arrow::FieldVector fields;
  for (const FieldPtr& field : schema.stored->fields()) {
    ARROW_ASSIGN_OR_RAISE(fields.emplace_back(), pq::WithArrowTensor(field));
  }
  schema.meant = arrow::schema(std::move(fields));
  return {};
}

/// Arrow shows dictionaries only as a part of a record batch, so one of no rows follows them.
Result<DictionariesPtr> CollectThroughArrow(std::unique_ptr<MessageStack> stack,
                                            const StoredSchema& schema) {
  ARROW_ASSIGN_OR_RAISE(BatchPtr batch, EmptyBatch(schema.stored));
  ARROW_ASSIGN_OR_RAISE(
      const BufferPtr bytes,
      arrow::ipc::SerializeRecordBatch(*batch, arrow::ipc::IpcWriteOptions::Defaults()));
  arrow::io::BufferReader input(bytes);
  ARROW_ASSIGN_OR_RAISE(MessagePtr empty, arrow::ipc::ReadMessage(&input));
  stack->messages.insert(stack->messages.begin(), std::move(empty));
  ARROW_ASSIGN_OR_RAISE(stack->messages.emplace_back(),
                        arrow::ipc::Message::Open(schema.message, nullptr));
  ARROW_ASSIGN_OR_RAISE(const auto reader, arrow::ipc::RecordBatchStreamReader::Open(
                                               std::move(stack), CappedReading()));
  ARROW_RETURN_NOT_OK(reader->ReadNext(&batch));
  if (!batch) return Status::Invalid("they are missing");
  ARROW_RETURN_NOT_OK(batch->ValidateFull());
  auto memo = std::make_shared<arrow::ipc::DictionaryMemo>();
  ARROW_RETURN_NOT_OK(memo->fields().AddSchemaFields(*schema.stored));
  ARROW_ASSIGN_OR_RAISE(const auto found, arrow::ipc::CollectDictionaries(*batch, memo->fields()));
  for (const auto& [id, values] : found) {
    ARROW_RETURN_NOT_OK(memo->AddDictionary(id, values->data()));
  }
  return memo;
}

}  // namespace

Status AsDamage(const Status& status) {
  if (status.ok() || IsDataError(status) || status.IsOutOfMemory()) return status;
  std::string_view reason = status.message();
  reason = reason.substr(0, reason.find('\n'));
  return DataError(reason, reason.ends_with('.') ? "" : ".");
}

Result<StoredSchema> StoredSchema::Decode(std::string metadata, const Limits& limits) {
  ARROW_ASSIGN_OR_RAISE(const MessageHeader header, ParseMessage(metadata));
  if (header.is_big_endian) {
    return DataError("it is big-endian. Read it with pyarrow and write it anew.");
  }
  pq::HideForeignTypes(metadata);
  StoredSchema schema;
  ARROW_ASSIGN_OR_RAISE(schema.message, NewBuffer(std::ssize(metadata)));
  std::ranges::copy(metadata, schema.message->mutable_data());
  ARROW_RETURN_NOT_OK(WithContext(AsDamage(DecodeSchemaInto(schema)), "its schema is damaged"));
  int64_t leaves = 0;
  for (const FieldPtr& field : schema.stored->fields()) {
    ARROW_RETURN_NOT_OK(CheckStoredType(field->type(), 1, leaves, limits));
  }
  schema.can_be_sliced = CanBeSliced(*schema.stored);
  return schema;
}

Result<DictionariesPtr> DecodeDictionaries(arrow::io::RandomAccessFile& file,
                                           const StoredSchema& schema, const Layout& layout,
                                           int64_t count, const Limits& limits) {
  const auto has_any = [](const FieldPtr& field) {
    return AnyType(field->type(), IsDictionaryType);
  };
  if (std::ranges::none_of(schema.stored->fields(), has_any)) {
    return std::make_shared<arrow::ipc::DictionaryMemo>();
  }
  const AllocationCap cap(limits.chunk_bytes, "a set of dictionaries");
  std::vector<MessagePtr> bases;  // Arrow wants all of them before any delta.
  auto stack = std::make_unique<MessageStack>();
  std::set<int64_t> replaced;
  int64_t bytes = 0;
  while (count-- > 0) {
    const auto& [place, id, is_delta] = layout.dictionaries[count];
    if (replaced.contains(id)) continue;
    if (!is_delta) replaced.insert(id);
    bytes += place.metadata.length + place.body_bytes;
    ARROW_RETURN_NOT_OK(limits.chunk_bytes.Check(bytes, "a set of dictionaries"));
    ARROW_ASSIGN_OR_RAISE(BufferPtr metadata,
                          file.ReadAt(place.metadata.offset, place.metadata.length, false));
    ARROW_ASSIGN_OR_RAISE(BufferPtr body,
                          file.ReadAt(place.body().offset, place.body_bytes, false));
    ARROW_RETURN_NOT_OK(AsDamage(arrow::ipc::Message::Open(std::move(metadata), std::move(body))
                                     .Value(&(is_delta ? stack->messages : bases).emplace_back())));
  }
  std::ranges::move(bases, std::back_inserter(stack->messages));
  auto found = CollectThroughArrow(std::move(stack), schema);
  return found.ok() ? found : WithContext(AsDamage(found.status()), "its dictionaries");
}

Result<arrow::ArrayVector> DecodeBatch(BufferPtr metadata, BufferPtr body,
                                       const StoredSchema& schema, const std::vector<int>& chosen,
                                       const arrow::ipc::DictionaryMemo& dictionaries) {
  arrow::ArrayVector arrays(schema.stored->num_fields());
  ARROW_RETURN_NOT_OK(AsDamage([&]() -> Status {
    arrow::ipc::IpcReadOptions options = CappedReading();
    options.included_fields = chosen;
    ARROW_ASSIGN_OR_RAISE(const auto message,
                          arrow::ipc::Message::Open(std::move(metadata), std::move(body)));
    ARROW_ASSIGN_OR_RAISE(
        const BatchPtr batch,
        arrow::ipc::ReadRecordBatch(*message, schema.stored, &dictionaries, options));
    for (int i = 0; i < batch->num_columns(); ++i) {
      ARROW_RETURN_NOT_OK(ValidateColumn(batch->column_data(i), *batch->schema()->field(i)));
    }
    ARROW_RETURN_NOT_OK(batch->Validate());
    for (int i = 0; i < batch->num_columns(); ++i) arrays[chosen[i]] = batch->column(i);
    return {};
  }()));
  return arrays;
}

Result<arrow::ArrayVector> FinishSlices(const arrow::ArrayDataVector& columns,
                                        const StoredSchema& schema,
                                        const arrow::ipc::DictionaryMemo& dictionaries) {
  ARROW_RETURN_NOT_OK(
      AsDamage(arrow::ipc::ResolveDictionaries(columns, dictionaries, CappedPool())));
  arrow::ArrayVector arrays(columns.size());
  for (int i = 0; i < std::ssize(columns); ++i) {
    if (!columns[i]) continue;
    // An Array asserts some of what this checks.
    ARROW_RETURN_NOT_OK(ValidateColumn(columns[i], *schema.stored->field(i)));
    arrays[i] = arrow::MakeArray(columns[i]);
  }
  return arrays;
}

}  // namespace feedrail::internal::ipc
