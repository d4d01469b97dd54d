#include "feedrail/exec/remote/messages.h"

#include <arrow/buffer.h>
#include <arrow/io/memory.h>
#include <arrow/ipc/dictionary.h>
#include <arrow/ipc/reader.h>
#include <arrow/ipc/writer.h>
#include <arrow/type.h>

#include <cstring>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include "feedrail/core/random.h"

namespace feedrail::internal {
namespace {

// Each of these lists a message's fields once, for writing and for reading.
void Fields(auto& io, CacheOptions& x) { io(x.directory, x.limit); }
void Fields(auto& io, TaskRequest::Input& x) { io(x.first_row, x.rows, x.schema, x.key, x.path); }
void Fields(auto& io, TaskRequest::Read& x) {
  io(x.op, x.fingerprint, x.variant, x.shape, x.parts);
}
void Fields(auto& io, TaskRequest::Write& x) {
  io(x.op, x.schema, x.folder, x.staging, x.stem, x.partition_columns, x.target_file_bytes,
     x.most_file_rows);
}
void Fields(auto& io, TaskRequest& x) {
  io(x.purpose, x.plan_fingerprint, x.seed, x.cache, x.limits, x.epoch_key, x.equal_counts,
     x.byte_budget, x.may_pause, x.read, x.inputs, x.steps, x.pieces_done, x.write);
}
void Fields(auto& io, TaskResult::Output& x) { io(x.key, x.rows, x.bytes, x.schema, x.is_last); }
void Fields(auto& io, TaskResult::Skip& x) { io(x.op, x.error, x.what); }
void Fields(auto& io, TaskResult::File& x) { io(x.name, x.path); }
void Fields(auto& io, TaskResult& x) {
  io(x.outputs, x.cuts, x.parts_done, x.files, x.status, x.skips, x.warnings, x.findings, x.work,
     x.io);
}

enum class SchemaForm : uint8_t { kNull, kAsBefore, kNew };
enum class StatusForm : uint8_t { kOk, kPlain, kOfKind, kBeside };

template <typename T>
T Must(Result<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().message());
  return *std::move(result);
}

class Writer {
 public:
  explicit Writer(std::vector<Status>& errors) : errors_(errors) {}

  void operator()(auto&&... values) { (Put(values), ...); }
  std::string Finish() { return std::move(bytes_); }

 private:
  template <typename T>
  void Put(T& value) {
    if constexpr (std::is_trivially_copyable_v<T>) {
      bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else {
      Fields(*this, value);
    }
  }

  template <typename T>
  void Put(std::vector<T>& items) {
    (*this)(items.size());
    for (T& item : items) Put(item);
  }

  void Put(std::string& text) {
    (*this)(text.size());
    bytes_ += text;
  }

  void Put(SchemaPtr& schema) {
    if (!schema) return (*this)(SchemaForm::kNull);
    if (schema_ && schema_->Equals(*schema, /*check_metadata=*/true)) {
      return (*this)(SchemaForm::kAsBefore);
    }
    schema_ = schema;
    (*this)(SchemaForm::kNew, Must(arrow::ipc::SerializeSchema(*schema))->ToString());
  }

  void Put(Status& status) {
    if (status.ok()) return (*this)(StatusForm::kOk);
    std::string message = status.message();
    if (auto kind = KindOf(status)) return (*this)(StatusForm::kOfKind, *kind, message);
    if (!status.detail()) return (*this)(StatusForm::kPlain, status.code(), message);
    (*this)(StatusForm::kBeside, errors_.size());
    errors_.push_back(status);
  }

  std::string bytes_;
  std::vector<Status>& errors_;
  SchemaPtr schema_;
};

class Reader {
 public:
  Reader(std::string_view bytes, const std::vector<Status>& errors)
      : bytes_(bytes), errors_(errors) {}

  void operator()(auto&... values) { (Get(values), ...); }

 private:
  void Require(size_t size) const {
    if (size > bytes_.size()) throw std::runtime_error("a message between nodes arrived damaged.");
  }

  std::string_view Take(size_t size) {
    Require(size);
    return std::exchange(bytes_, bytes_.substr(size)).substr(0, size);
  }

  template <typename T>
  T Next() {
    T value{};
    Get(value);
    return value;
  }

  template <typename T>
  void Get(T& value) {
    if constexpr (std::is_trivially_copyable_v<T>) {
      std::memcpy(&value, Take(sizeof value).data(), sizeof value);
    } else {
      Fields(*this, value);
    }
  }

  template <typename T>
  void Get(std::vector<T>& items) {
    const auto count = Next<size_t>();
    Require(count);
    items.resize(count);
    for (T& item : items) Get(item);
  }

  void Get(std::string& text) { text = Take(Next<size_t>()); }

  void Get(SchemaPtr& schema) {
    const auto form = Next<SchemaForm>();
    if (form == SchemaForm::kNew) {
      arrow::io::BufferReader stream(arrow::Buffer::FromString(Next<std::string>()));
      arrow::ipc::DictionaryMemo memo;
      schema_ = Must(arrow::ipc::ReadSchema(&stream, &memo));
    }
    if (form != SchemaForm::kNull) schema = schema_;
  }

  void Get(Status& status) {
    const auto form = Next<StatusForm>();
    if (form == StatusForm::kPlain) {
      const auto code = Next<arrow::StatusCode>();
      status = Status(code, Next<std::string>());
    } else if (form == StatusForm::kOfKind) {
      const auto kind = Next<ErrorKind>();
      status = MakeError(kind, Next<std::string>());
    } else if (form == StatusForm::kBeside) {
      status = errors_.at(Next<size_t>());
    }
  }

  std::string_view bytes_;
  const std::vector<Status>& errors_;
  SchemaPtr schema_;
};

template <typename Message>
Result<Message> Decode(std::string_view bytes, const std::vector<Status>& errors) {
  return Guarded([&]() -> Result<Message> {
    Message message;
    Reader reader(bytes, errors);
    reader(message);
    return message;
  });
}

}  // namespace

uint64_t TaskResult::Layout() const {
  uint64_t hash = 0;
  for (const Output& output : outputs) hash = Hash(hash, output.key, output.rows);
  return hash;
}

std::string Encode(TaskRequest order) {
  std::vector<Status> none;
  Writer writer(none);
  writer(order);
  return writer.Finish();
}

Result<TaskRequest> DecodeRequest(std::string_view bytes) { return Decode<TaskRequest>(bytes, {}); }

std::string Encode(TaskResult answer, std::vector<Status>& errors) {
  Writer writer(errors);
  writer(answer);
  return writer.Finish();
}

Result<TaskResult> DecodeResult(std::string_view bytes, const std::vector<Status>& errors) {
  return Decode<TaskResult>(bytes, errors);
}

}  // namespace feedrail::internal
