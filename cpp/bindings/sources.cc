#include <arrow/record_batch.h>

#include <thread>

#include "bindings/module.h"
#include "feedrail/core/fields.h"
#include "feedrail/core/random.h"
#include "feedrail/formats/memory/generated.h"
#include "feedrail/formats/memory/memory.h"

namespace feedrail::internal {
namespace {

/// Pulls from an object with `read()`, which gives a batch or None, and `close()`.
class PythonBatches {
 public:
  PythonBatches(PyRef reader, std::string name, const Cancellation* cancellation)
      : reader_(std::move(reader)), name_(std::move(name)), cancellation_(cancellation) {}

  ~PythonBatches() {
    // On the thread that ran it, unless the run was torn down from elsewhere.
    if (std::this_thread::get_id() != thread_) return;
    ARROW_UNUSED(InPython([&] { return CallPython(Peek(reader_).attr("close"), {}).status(); }));
  }

  PythonBatches(const PythonBatches&) = delete;
  PythonBatches& operator=(const PythonBatches&) = delete;

  /// Calls `open(split, argument, random key)` for the object. `name` is for errors.
  static Result<NextBatch> Open(const WeakCallable& open, int64_t split, int64_t argument,
                                const std::string& name, const ReadContext& context) {
    return InPython([&]() -> Result<NextBatch> {
      ARROW_ASSIGN_OR_RAISE(nb::object reader, open({nb::int_(split), nb::int_(argument),
                                                     nb::int_(context.random_key)}));
      const auto batches =
          std::make_shared<PythonBatches>(Keep(std::move(reader)), name, context.cancellation);
      return NextBatch([batches] { return batches->Next(); });
    });
  }

 private:
  Result<BatchPtr> Next() const {
    ARROW_RETURN_NOT_OK(cancellation_->Check());
    auto read = InPython([&]() -> Result<BatchPtr> {
      ARROW_ASSIGN_OR_RAISE(const nb::object batch, CallPython(Peek(reader_).attr("read"), {}));
      return batch.is_none() ? nullptr : nb::cast<BatchPtr>(batch);
    });
    return read.ok() ? read : WithContext(read.status(), name_);
  }

  PyRef reader_;
  std::string name_;
  const Cancellation* cancellation_;
  std::thread::id thread_ = std::this_thread::get_id();
};

class GeneratorSource final : public Source {
 public:
  GeneratorSource(WeakCallable open, int64_t splits, uint64_t fingerprint,
                  const OrderingPolicy& ordering)
      : open_(std::move(open)),
        ordering_(ordering),
        info_{.num_splits = splits,
              .fingerprint = Hash(fingerprint, splits),
              .counting = SourceInfo::Counting::kImpossible,
              .splits_are_chosen = true,
              .runs_user_code = true,
              .takes_turns_by_blocks = true} {}

  const SourceInfo& info() const override { return info_; }

  Result<std::unique_ptr<SplitReader>> Open(int64_t split, int64_t first_row,
                                            const ReadContext& context) const override {
    ARROW_ASSIGN_OR_RAISE(NextBatch next, PythonBatches::Open(open_, split, info_.num_splits,
                                                              "from_generator", context));
    return ReadReplayedBatches(std::move(next), first_row, ordering_, context);
  }

  Result<std::vector<int64_t>> CountBlocks(int64_t /*split*/,
                                           const ReadContext& /*context*/) const override {
    return Status::Invalid("a generator's rows cannot be counted beforehand.");
  }

 private:
  WeakCallable open_;
  const OrderingPolicy& ordering_;
  SourceInfo info_;
};

/// The source of from_source.
class UserSource final : public Source {
 public:
  UserSource(WeakCallable open, int64_t splits, std::optional<std::vector<int64_t>> counts,
             SchemaPtr schema, const OrderingPolicy& ordering)
      : open_(std::move(open)),
        counts_(std::move(counts)),
        ordering_(ordering),
        info_{.schema = std::move(schema),
              .num_splits = splits,
              .fingerprint = Hash(splits, counts_.has_value()),
              .counting =
                  counts_ ? SourceInfo::Counting::kFromMetadata : SourceInfo::Counting::kImpossible,
              .runs_user_code = true} {
    if (!counts_) return;
    for (const int64_t rows : *counts_) {
      info_.estimated_rows += rows;
      info_.fingerprint = Hash(info_.fingerprint, rows);
    }
  }

  const SourceInfo& info() const override { return info_; }

  Result<std::unique_ptr<SplitReader>> Open(int64_t split, int64_t first_row,
                                            const ReadContext& context) const override {
    SplitPromise promise{.name = "from_source, split " + std::to_string(split),
                         .schema = info_.schema};
    if (counts_) promise.rows = counts_->at(split);
    ARROW_ASSIGN_OR_RAISE(NextBatch next,
                          PythonBatches::Open(open_, split, first_row, promise.name, context));
    return ReadEnteredBatches(std::move(next), first_row, std::move(promise), ordering_);
  }

  Result<std::vector<int64_t>> CountBlocks(int64_t split,
                                           const ReadContext& /*context*/) const override {
    if (!counts_) return Status::Invalid("a source without count() cannot be counted beforehand.");
    std::vector<int64_t> blocks = {counts_->at(split)};
    std::erase(blocks, 0);
    return blocks;
  }

 private:
  WeakCallable open_;
  std::optional<std::vector<int64_t>> counts_;
  const OrderingPolicy& ordering_;
  SourceInfo info_;
};

Result<SourcePtr> OpenUserSource(const WeakCallable& open, int64_t splits, const SchemaPtr& schema,
                                 const OrderingPolicy& ordering) {
  return InPython([&]() -> Result<SourcePtr> {
    const Result<nb::object> counts = CallPython(open.Get().attr("counts"), {});
    ARROW_RETURN_NOT_OK(WithContext(counts.status(), "from_source"));
    return std::make_shared<UserSource>(
        open, splits, nb::cast<std::optional<std::vector<int64_t>>>(*counts), schema, ordering);
  });
}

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
      [](nb::handle open, int64_t splits, int64_t released_splits, const std::string& identity) {
        return Slot(std::make_shared<OpenSource>([=, weak = WeakCallable(open)](
                                                     const OpenContext& context) -> SourcePtr {
          const OrderingPolicy& ordering = *context.ordering;
          return std::make_shared<GeneratorSource>(
              weak, ordering.enters_files ? splits : released_splits, HashText(identity), ordering);
        }));
      },
      "open"_a, "splits"_a, "released_splits"_a, "identity"_a,
      "It refers weakly to `open(split, splits, key)`. Ordering 1 has `released_splits`.");
  m.def(
      "user_source",
      [](nb::handle open, int64_t splits, const std::optional<SchemaPtr>& schema) {
        return Slot(std::make_shared<OpenSource>(
            [=, weak = WeakCallable(open)](const OpenContext& context) {
              return OpenUserSource(weak, splits, schema.value_or(nullptr), *context.ordering);
            }));
      },
      "open"_a, "splits"_a, "schema"_a.none(),
      "It refers weakly to `open(split, first_row, key)`, which also has `counts()`.");
}

}  // namespace feedrail::internal
