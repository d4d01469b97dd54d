#include "feedrail/exec/remote/messages.h"

#include <arrow/buffer.h>
#include <arrow/io/memory.h>
#include <arrow/ipc/dictionary.h>
#include <arrow/ipc/reader.h>
#include <arrow/ipc/writer.h>
#include <arrow/type.h>

#include <nlohmann/json.hpp>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include "feedrail/core/random.h"

namespace feedrail::internal {
namespace {

// Each of these lists a message's fields once, for writing and for reading.
void ListMembers(auto& io, CacheOptions& x) { io(x.directory, x.limit); }
void ListMembers(auto& io, TaskRequest::Input& x) {
  io(x.first_row, x.rows, x.schema, x.key, x.path, x.is_continued);
}
void ListMembers(auto& io, TaskRequest::Read& x) {
  io(x.op, x.fingerprint, x.variant, x.shape, x.parts);
}
void ListMembers(auto& io, TaskRequest::Write& x) {
  io(x.op, x.schema, x.folder, x.staging, x.stem, x.partition_columns, x.target_file_bytes,
     x.most_file_rows);
}
void ListMembers(auto& io, TaskRequest& x) {
  io(x.purpose, x.plan_fingerprint, x.seed, x.cache, x.limits, x.ordering, x.epoch_key, x.wraps,
     x.equal_counts, x.byte_budget, x.may_pause, x.read, x.inputs, x.steps, x.block_bytes,
     x.pieces_done, x.write);
}
void ListMembers(auto& io, TaskResult::Output& x) {
  io(x.key, x.rows, x.bytes, x.schema, x.is_last);
}
void ListMembers(auto& io, TaskResult::Skip& x) { io(x.op, x.error, x.what); }
void ListMembers(auto& io, TaskResult::File& x) { io(x.name, x.path); }
void ListMembers(auto& io, TaskResult& x) {
  io(x.outputs, x.cuts, x.parts_done, x.files, x.status, x.skips, x.warnings, x.findings, x.work,
     x.io);
}

template <typename T>
T ValueOrThrow(Result<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().message());
  return *std::move(result);
}

/// Turns a message into JSON values, for CBOR to carry. Structs of plain numbers go as their bytes.
struct MessageWriter {
  void operator()(auto&... members) { json = nlohmann::json::array({Write(members)...}); }

  template <typename T>
  nlohmann::json Write(T& value) {
    if constexpr (std::is_scalar_v<T> || std::is_same_v<T, std::string>) {
      return value;
    } else if constexpr (std::is_trivially_copyable_v<T>) {
      return std::string(reinterpret_cast<const char*>(&value), sizeof value);
    } else if constexpr (std::ranges::range<T>) {
      nlohmann::json items = nlohmann::json::array();
      for (auto& item : value) items.push_back(Write(item));
      return items;
    } else {
      ListMembers(*this, value);
      return std::move(json);
    }
  }

  /// True stands for the schema before.
  nlohmann::json Write(SchemaPtr& given) {
    if (!given) return nullptr;
    if (schema && schema->Equals(*given, /*check_metadata=*/true)) return true;
    schema = given;
    return ValueOrThrow(arrow::ipc::SerializeSchema(*given))->ToString();
  }

  nlohmann::json Write(Status& status) {
    if (status.ok()) return nullptr;
    if (const auto kind = KindOf(status)) return {{"kind", *kind}, {"message", status.message()}};
    if (!status.detail()) return {{"code", status.code()}, {"message", status.message()}};
    errors.push_back(status);
    return errors.size() - 1;
  }

  std::vector<Status>& errors;
  SchemaPtr schema;
  nlohmann::json json;
};

struct MessageReader {
  void operator()(auto&... members) {
    const nlohmann::json& values = *json;
    size_t next = 0;
    (Read(values.at(next++), members), ...);
  }

  template <typename T>
  void Read(const nlohmann::json& from, T& value) {
    if constexpr (std::is_scalar_v<T> || std::is_same_v<T, std::string>) {
      from.get_to(value);
    } else if constexpr (std::is_trivially_copyable_v<T>) {
      from.get_ref<const std::string&>().copy(reinterpret_cast<char*>(&value), sizeof value);
    } else if constexpr (std::ranges::range<T>) {
      for (const nlohmann::json& item : from) Read(item, value.emplace_back());
    } else {
      json = &from;
      ListMembers(*this, value);
    }
  }

  void Read(const nlohmann::json& from, SchemaPtr& value) {
    if (from.is_string()) {
      arrow::io::BufferReader stream(arrow::Buffer::FromString(from));
      arrow::ipc::DictionaryMemo memo;
      schema = ValueOrThrow(arrow::ipc::ReadSchema(&stream, &memo));
    }
    if (!from.is_null()) value = schema;
  }

  void Read(const nlohmann::json& from, Status& status) {
    if (from.is_number()) status = errors.at(from);
    if (from.contains("kind")) status = MakeError(from.at("kind"), from.at("message"));
    if (from.contains("code")) status = Status(from.at("code"), from.value("message", ""));
  }

  const std::vector<Status>& errors;
  SchemaPtr schema;
  const nlohmann::json* json = nullptr;
};

template <typename Message>
std::string EncodeMessage(Message& message, std::vector<Status>& errors) {
  std::string bytes;
  nlohmann::json::to_cbor(MessageWriter{errors}.Write(message), bytes);
  return bytes;
}

template <typename Message>
Result<Message> DecodeMessage(std::string_view bytes, const std::vector<Status>& errors) {
  return Guarded([&]() -> Result<Message> {
    Message message;
    MessageReader{errors}.Read(nlohmann::json::from_cbor(bytes), message);
    return message;
  });
}

}  // namespace

uint64_t TaskResult::Layout() const {
  uint64_t hash = 0;
  for (const Output& output : outputs) hash = Hash(hash, output.key, output.rows);
  return hash;
}

std::string Encode(TaskRequest request) {
  std::vector<Status> none;
  return EncodeMessage(request, none);
}

Result<TaskRequest> DecodeRequest(std::string_view bytes) {
  return DecodeMessage<TaskRequest>(bytes, {});
}

std::string Encode(TaskResult result, std::vector<Status>& errors) {
  return EncodeMessage(result, errors);
}

Result<TaskResult> DecodeResult(std::string_view bytes, const std::vector<Status>& errors) {
  return DecodeMessage<TaskResult>(bytes, errors);
}

}  // namespace feedrail::internal
