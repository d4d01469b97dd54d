// Options, fingerprints and orderings, below the public API.

#include <arrow/array.h>
#include <arrow/compute/api_scalar.h>
#include <arrow/record_batch.h>

#include <nlohmann/json.hpp>

#include "feedrail/loader/loader.h"
#include "feedrail/plan/read.h"
#include "feedrail/plan/streams.h"
#include "support.h"

namespace feedrail::internal {

struct EarlyOptions {
  int64_t rows = 5;
  int64_t threads = 1;
};

struct LaterOptions : EarlyOptions {
  bool is_added = false;
};

void Visit(Fields& field, EarlyOptions& x) {
  field("rows", x.rows, {.least = 1});
  field("threads", x.threads, {.is_hashed = false});
}

void Visit(Fields& field, LaterOptions& x) {
  Visit(field, static_cast<EarlyOptions&>(x));
  field("is_added", x.is_added);
}

namespace {

template <typename Given>
uint64_t HashOfOptions(Given given) {
  Given defaults;
  return Must(Fields::Fingerprint([&](Fields& field) { Visit(field, given); },
                                  [&](Fields& field) { Visit(field, defaults); }));
}

Result<EarlyOptions> EarlyOptionsOf(const char* json) {
  return OptionsFrom<EarlyOptions>({std::make_shared<nlohmann::json>(nlohmann::json::parse(json))});
}

TEST_CASE("options are read by name and checked") {
  CHECK(Must(EarlyOptionsOf(R"({"threads": 3})")).rows == 5);
  CHECK(Must(EarlyOptionsOf(R"({"rows": 3})")).rows == 3);
  CHECK(EarlyOptionsOf(R"({"rows": 0})").status().message() == "rows must be at least 1, not 0.");
  CHECK(EarlyOptionsOf(R"({"rows": "3"})").status().message() ==
        "rows must be an integer, not '3'.");
  CHECK(EarlyOptionsOf(R"({"row": 3})").status().message() == "there is no argument 'row'.");
  CHECK(ArgumentsFrom(EarlyOptions{.rows = 0}).status().IsInvalid());
}

TEST_CASE("a fingerprint outlives a new option and ignores those that only tune") {
  const uint64_t early = HashOfOptions(EarlyOptions{.rows = 7});
  CHECK(early != HashOfOptions(EarlyOptions{.rows = 8}));
  CHECK(early == HashOfOptions(EarlyOptions{.rows = 7, .threads = 9}));
  CHECK(early == HashOfOptions(LaterOptions{{.rows = 7}}));
  CHECK(early != HashOfOptions(LaterOptions{{.rows = 7}, true}));
}

/// A training loop over a shuffle, in a release whose ordering is `newest`.
class OrderedLoop {
 public:
  explicit OrderedLoop(const OrderingPolicy* newest, Rank rank = {}) : rank_(rank) {
    Plan plan = Must(Plan::Make(kRangeStep, RangeOptions{.rows = 6000}));
    plan = Must(plan.Then(kShuffleStep, ShuffleStepOptions{.window = 500}));
    plan = Must(plan.Then(kShardStep, Sharding()));
    plan = Must(plan.Then(kOptionsStep, PlanOptions{.ordering = newest}));
    loader_ = Must(Loader::Make(plan, {.batch_size = 100}));
  }

  /// The rows of so many batches of the next pass.
  std::vector<int64_t> Take(int batches = 1000) {
    const auto format = [](const BatchRows& rows) -> Result<Item> {
      return Item{rows.block->Slice(rows.offset, rows.rows)};
    };
    const auto pass = Must(loader_->Start(rank_, {.format = format}, cancellation_)).pass;
    std::vector<int64_t> ids;
    for (; batches > 0; --batches) {
      while (!pass->Await(kMillisecond)) {
      }
      const auto batch = Must(pass->Take());
      if (!batch) break;
      const auto rows = std::static_pointer_cast<arrow::RecordBatch>(batch->item);
      const int64_t* values = rows->column_data(0)->GetValues<int64_t>(1);
      ids.insert(ids.end(), values, values + rows->num_rows());
    }
    state_ = Must(loader_->Save(rank_, 0, cancellation_));
    pass->Close();
    return ids;
  }

  const std::string& state() const { return state_; }
  Status Load(const std::string& state) { return loader_->Load({state}, rank_, *cancellation_); }

 private:
  Rank rank_;
  std::shared_ptr<Cancellation> cancellation_ = std::make_shared<Cancellation>();
  std::shared_ptr<Loader> loader_;
  std::string state_;
};

/// It cuts the source into other splits, and interleaves fewer of them.
OrderingPolicy NextOrdering() {
  OrderingPolicy next = CurrentOrdering();
  ++next.version;
  next.shuffle.splits_for_ranks = 10;
  next.shuffle.fewest_interleaved = next.shuffle.most_interleaved = 3;
  return next;
}

TEST_CASE("a state finishes its epoch in its own ordering, and the next epoch has the newest") {
  const OrderingPolicy next = NextOrdering();
  const std::vector<int64_t> old_order = OrderedLoop(nullptr).Take();
  OrderedLoop fresh(&next);
  CHECK(fresh.Take() != old_order);

  OrderedLoop before(nullptr);
  std::vector<int64_t> ids = before.Take(17);
  // The state that is saved in between still names the old ordering.
  OrderedLoop between(&next);
  Must(between.Load(before.state()));
  std::ranges::copy(between.Take(9), std::back_inserter(ids));
  OrderedLoop after(&next);
  Must(after.Load(between.state()));
  std::ranges::copy(after.Take(), std::back_inserter(ids));
  CHECK(ids == old_order);
  CHECK(after.Take() == fresh.Take());
  CHECK(before.Load(after.state()).message().find("newer version") != std::string::npos);
}

TEST_CASE("a state between epochs starts the next in the newest ordering") {
  const OrderingPolicy next = NextOrdering();
  OrderedLoop before(nullptr);
  OrderedLoop fresh(&next);
  before.Take();
  fresh.Take();
  OrderedLoop after(&next);
  Must(after.Load(before.state()));
  CHECK(after.Take() == fresh.Take());
}

TEST_CASE("a state of an earlier ordering resumes on other ranks with the rows that it had left") {
  const OrderingPolicy next = NextOrdering();
  std::vector<int64_t> ids = OrderedLoop(nullptr, {0, 2}).Take(6);
  OrderedLoop stopped(nullptr, {1, 2});
  std::ranges::copy(stopped.Take(6), std::back_inserter(ids));
  for (int64_t rank = 0; rank < 3; ++rank) {
    OrderedLoop resumed(&next, {rank, 3});
    Must(resumed.Load(stopped.state()));
    std::ranges::copy(resumed.Take(), std::back_inserter(ids));
  }
  CHECK(ids.size() == 6000 && std::set(ids.begin(), ids.end()).size() == 6000);
}

}  // namespace
}  // namespace feedrail::internal
