#pragma once

// Plans drawn from a seed, with the rows that they must give.

#include <arrow/compute/expression.h>
#include <arrow/filesystem/localfs.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>

#include "feedrail/core/gather.h"
#include "feedrail/core/random.h"
#include "feedrail/operators/cast.h"
#include "feedrail/operators/expression.h"
#include "feedrail/operators/function.h"
#include "feedrail/operators/projection.h"
#include "feedrail/plan/plan.h"
#include "feedrail/plan/streams.h"
#include "stress/corpus.h"

namespace feedrail::internal::stress {

inline void Pause(uint64_t microseconds) {
  std::this_thread::sleep_for(std::chrono::microseconds(microseconds));
}

/// Local files as a remote store, which is slow and now and then asks for a retry.
class UnsteadyStore final : public Store {
 public:
  Result<ObjectInfo> Stat(const std::string& path, const StopCheck& stop) const override {
    ARROW_RETURN_NOT_OK(Travel());
    return local_->Stat(path, stop);
  }
  Result<Fetched> Get(const std::string& path, const std::optional<ByteRange>& range,
                      const ObjectInfo& expected, const StopCheck& stop) const override {
    ARROW_RETURN_NOT_OK(Travel());
    return local_->Get(path, range, expected, stop);
  }
  Result<ListPage> List(const std::string& folder, bool deep, const std::string& page,
                        const StopCheck& stop) const override {
    ARROW_RETURN_NOT_OK(Travel());
    return local_->List(folder, deep, page, stop);
  }
  Status Put(const std::string& path, const arrow::Buffer& bytes, bool exclusive,
             const StopCheck& stop) const override {
    ARROW_RETURN_NOT_OK(Travel());
    return local_->Put(path, bytes, exclusive, stop);
  }
  Result<std::shared_ptr<Upload>> BeginUpload(const std::string& path,
                                              const StopCheck& stop) const override {
    return ArrowStore(std::make_shared<arrow::fs::LocalFileSystem>())->BeginUpload(path, stop);
  }
  Status Delete(const std::string& path, const StopCheck& stop) const override {
    ARROW_RETURN_NOT_OK(Travel());
    return local_->Delete(path, stop);
  }
  Status Rename(const std::string& from, const std::string& to) const override {
    return local_->Rename(from, to);
  }
  Status MakeFolders(const std::string& path) const override { return local_->MakeFolders(path); }
  Status DeleteFolder(const std::string& path) const override { return local_->DeleteFolder(path); }

 private:
  Status Travel() const {
    // Relaxed, so that it orders nothing in the thread sanitizer's eyes.
    Random random(Hash(requests_.fetch_add(1, std::memory_order_relaxed), 0));
    Pause(random.Below(1000));
    return random.Below(40) == 0 ? StoreError(StoreFailure::kTransient, "try again") : Status();
  }

  std::shared_ptr<const Store> local_ = LocalStore();
  mutable std::atomic<uint64_t> requests_ = 0;
};

/// Copies its rows after a pause. Fails, by status or by exception, on the row `failing`.
class SlowCopy final : public Function {
 public:
  static constexpr const char* kComplaint = "the planted failure";

  explicit SlowCopy(int64_t failing) : failing_(failing) {}

  Status Apply(const BatchPtr& input, const Call& call) const override {
    Pause(call.random_key % 500);
    const auto& id = static_cast<const arrow::Int64Array&>(*input->GetColumnByName("id"));
    if (std::count(id.raw_values(), id.raw_values() + id.length(), failing_) > 0) {
      if (failing_ % 2 == 0) throw std::runtime_error(kComplaint);
      return Status::ExecutionError(kComplaint);
    }
    ARROW_ASSIGN_OR_RAISE(BatchPtr copy, Copy(input));
    return call.yield(std::move(copy));
  }

 private:
  int64_t failing_;
};

struct Drawn {
  Plan plan;
  Ids ids;  ///< Sorted.
};

class PlanDrawer {
 public:
  PlanDrawer(const Corpus& corpus, uint64_t seed) : corpus_(corpus), random_(Hash(seed, 0)) {}

  int64_t Below(uint64_t bound) { return static_cast<int64_t>(random_.Below(bound)); }
  bool OneIn(uint64_t cases) { return Below(cases) == 0; }
  template <typename T>
  T OneOf(std::initializer_list<T> choices) {
    return choices.begin()[Below(choices.size())];
  }

  StoragePtr DrawStorage() {
    if (OneIn(2)) return Storage::Local();
    return std::make_shared<Storage>(std::make_shared<UnsteadyStore>(), Storage::Options{});
  }

  /// Gives the columns "id" and "text".
  Plan Read(const Stored& stored) {
    const auto files = std::make_shared<FileSet>(DrawStorage(), std::vector{stored.folder}, false);
    const ReadOptions options{.override_num_blocks = OneOf<std::optional<int64_t>>({{}, {}, 2, 9})};
    Plan plan = Must(Plan::Make(kFileReadStep, Must(stored.open(files, options))));
    if (stored.id_column != "id") {
      plan = Must(plan.Then(
          kRenameStep, RenameOptions{{{stored.id_column, "id"}, {stored.text_column, "text"}}}));
    }
    plan = Must(plan.Then(kSelectStep, SelectOptions{{"id", "text"}}));
    return Must(plan.Then(kCastStep, CastOptions{{{"text", arrow::utf8()}}}));
  }

  Plan WithFunction(const Plan& plan, int64_t failing = -1) {
    return Must(plan.Then(
        kFunctionStep, FunctionOptions{.function = std::make_shared<SlowCopy>(failing),
                                       .name = "map_batches(slow_copy)",
                                       .batch_size = OneOf<std::optional<int64_t>>({{}, 50, 128}),
                                       .concurrency = OneOf<std::optional<int>>({{}, {}, 1, 3})}));
  }

  Drawn Draw() {
    std::vector<Stored> sources = corpus_.datasets();
    random_.Shuffle(sources);
    if (!OneIn(4)) {  // Long rows take most of the time.
      std::erase_if(sources, [](const Stored& stored) { return stored.ids[0] >= kFirstLongRow; });
    }
    sources.resize(OneOf({1, 1, 2, 3}));
    std::vector<Plan> plans;
    std::vector<double> weights;
    Ids ids;
    for (const Stored& stored : sources) {
      const Drawn branch = Transformed({Read(stored), stored.ids});
      plans.push_back(branch.plan);
      weights.push_back(static_cast<double>(1 + Below(4)));
      ids.insert(ids.end(), branch.ids.begin(), branch.ids.end());
    }
    std::ranges::sort(ids);
    Drawn drawn{plans[0], ids};
    if (plans.size() > 1) {
      drawn = Transformed({Must(OneIn(3) ? Plan::Make(kUnionStep, UnionOptions(), plans)
                                         : Plan::Make(kMixStep, MixOptions{weights}, plans)),
                           ids});
    }
    drawn.plan = Must(drawn.plan.Then(kOptionsStep, DrawOptions()));
    return drawn;
  }

 private:
  Drawn Transformed(Drawn drawn) {
    namespace compute = arrow::compute;
    auto& [plan, ids] = drawn;
    if (OneIn(4)) {
      const int64_t least = ids[Below(ids.size() / 2)];
      plan = Must(plan.Then(
          kFilterStep, FilterOptions{std::make_shared<compute::Expression>(compute::greater_equal(
                           compute::field_ref("id"), compute::literal(least)))}));
      std::erase_if(ids, [&](int64_t id) { return id < least; });
    }
    if (OneIn(2)) plan = WithFunction(plan);
    if (OneIn(2)) {
      plan = Must(plan.Then(
          kShuffleStep,
          ShuffleStepOptions{.window = OneOf<std::optional<int64_t>>({std::nullopt, 70, 500})}));
      int64_t bytes = 0;
      for (const int64_t id : ids) bytes += TextBytes(id) + 16;
      least_memory_ = std::max(least_memory_, bytes);
    }
    if (OneIn(8)) {
      plan = Must(plan.Then(kRepeatStep, RepeatOptions{2}));
      const Ids once = ids;
      ids.insert(ids.end(), once.begin(), once.end());
      std::ranges::sort(ids);
    }
    return drawn;
  }

  PlanOptions DrawOptions() {
    PlanOptions options{.seed = Below(1000),
                        .threads = OneOf({1, 2, 4, 8}),
                        .memory_limit = least_memory_ + OneOf<int64_t>({0, 0, 4 << 20, 256 << 20})};
    if (OneIn(3)) {
      options.cache_dir = corpus_.folder() + "/cache";
      options.cache_limit = 1 << 20;
    }
    return options;
  }

  const Corpus& corpus_;
  Random random_;
  int64_t least_memory_ = 64 << 10;  ///< A shuffle window has to fit.
};

}  // namespace feedrail::internal::stress
