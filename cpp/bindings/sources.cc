#include <arrow/record_batch.h>

#include <thread>

#include "bindings/module.h"
#include "feedrail/core/fields.h"
#include "feedrail/core/gather.h"
#include "feedrail/core/random.h"
#include "feedrail/formats/memory/memory.h"

namespace feedrail::internal {
namespace {

/// Pulls from an object with `read()`, which gives a batch or None, and `close()`.
class GeneratorReader final : public SplitReader {
 public:
  GeneratorReader(PyRef reader, int64_t first_row, const ReadContext& context)
      : reader_(std::move(reader)), first_row_(first_row), context_(context) {}

  ~GeneratorReader() override {
    // On the thread that ran it, unless the run was torn down from elsewhere.
    if (std::this_thread::get_id() != thread_) return;
    ARROW_UNUSED(InPython([&] { return CallPython(Peek(reader_).attr("close"), {}).status(); }));
  }

  Result<std::optional<SourceBlock>> Next() override {
    while (true) {
      ARROW_RETURN_NOT_OK(context_.cancellation->Check());
      auto read = InPython([&]() -> Result<BatchPtr> {
        ARROW_ASSIGN_OR_RAISE(const nb::object batch, CallPython(Peek(reader_).attr("read"), {}));
        return batch.is_none() ? nullptr : nb::cast<BatchPtr>(batch);
      });
      ARROW_ASSIGN_OR_RAISE(const BatchPtr batch,
                            read.ok() ? read : WithContext(read.status(), "from_generator"));
      if (!batch) return std::nullopt;
      const int64_t start = std::exchange(row_, row_ + batch->num_rows());
      const int64_t first = std::max(start, first_row_);
      if (first >= row_) continue;
      CountNulls(*batch);
      ARROW_ASSIGN_OR_RAISE(BatchPtr own, Copy(batch->Slice(first - start)));
      return SourceBlock{std::move(own), first};
    }
  }

 private:
  PyRef reader_;
  int64_t first_row_;
  const ReadContext& context_;
  int64_t row_ = 0;
  std::thread::id thread_ = std::this_thread::get_id();
};

class GeneratorSource final : public Source {
 public:
  GeneratorSource(nb::handle open, int64_t shards, uint64_t fingerprint)
      : open_(open),
        info_{.num_splits = shards,
              .fingerprint = Hash(fingerprint, shards),
              .counting = SourceInfo::Counting::kImpossible,
              .splits_are_chosen = true,
              .runs_user_code = true} {}

  const SourceInfo& info() const override { return info_; }

  Result<std::unique_ptr<SplitReader>> Open(int64_t split, int64_t first_row,
                                            const ReadContext& context) const override {
    return InPython([&]() -> Result<std::unique_ptr<SplitReader>> {
      ARROW_ASSIGN_OR_RAISE(nb::object reader,
                            open_({nb::int_(split), nb::int_(context.random_key)}));
      return std::make_unique<GeneratorReader>(Keep(std::move(reader)), first_row, context);
    });
  }

  Result<std::vector<int64_t>> CountBlocks(int64_t /*split*/,
                                           const ReadContext& /*context*/) const override {
    return Status::Invalid("a generator's rows cannot be counted beforehand.");
  }

 private:
  WeakCallable open_;
  SourceInfo info_;
};

}  // namespace

void BindSources(nb::module_& m) {
  m.def(
      "table_source",
      [](const std::vector<std::shared_ptr<arrow::Table>>& tables, bool split_per_table) {
        return Slot(std::make_shared<OpenSource>(Unwrap(MakeTableSource(tables, split_per_table))));
      },
      "tables"_a, "split_per_table"_a);
  m.def(
      "generator_source",
      [](nb::handle open, int64_t shards, const std::string& identity) {
        return Slot(std::make_shared<OpenSource>(
            [source = std::make_shared<GeneratorSource>(open, shards, HashText(identity))](
                const OpenContext&) -> SourcePtr { return source; }));
      },
      "open"_a, "shards"_a, "identity"_a, "It refers to `open` weakly.");
}

}  // namespace feedrail::internal
