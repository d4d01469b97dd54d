// What makes one dataset of others.

#include "feedrail/api/impl/dataset_impl.h"
#include "feedrail/operators/cast.h"
#include "feedrail/operators/expression.h"
#include "feedrail/operators/fill_null.h"
#include "feedrail/operators/key_split.h"
#include "feedrail/operators/projection.h"
#include "feedrail/operators/sample.h"
#include "feedrail/operators/stack_columns.h"
#include "feedrail/plan/sequences.h"
#include "feedrail/plan/streams.h"

namespace feedrail {
namespace internal {
namespace {

/// As with the engine's options, the first `on_warning` that is set counts.
Dataset AddStep(const std::vector<Dataset>& inputs, const StepType& type, std::any options,
                Callbacks callbacks = {}) {
  std::vector<Plan> plans;
  for (const Dataset& dataset : inputs) {
    const DatasetImpl& input = Access::ImplOf(dataset);
    if (!input.plan.ok()) return dataset;
    plans.push_back(*input.plan);
    callbacks.functions.insert(input.callbacks.functions.begin(), input.callbacks.functions.end());
    if (!callbacks.on_warning) callbacks.on_warning = input.callbacks.on_warning;
  }
  return Access::MakeDataset(Plan::Make(type, std::move(options), std::move(plans)),
                             std::move(callbacks));
}

Dataset Refused(const Dataset& input, const char* reason) {
  return input.status().ok() ? Access::MakeDataset(Status::Invalid(reason)) : input;
}

std::map<std::string, int64_t> LimitsByName(const InputLimits& given) {
  std::map<std::string, int64_t> limits;
  for (const auto& [name, value] :
       {std::pair("max_record_bytes", given.max_record_bytes),
        std::pair("max_line_bytes", given.max_line_bytes),
        std::pair("max_chunk_bytes", given.max_chunk_bytes),
        std::pair("max_metadata_bytes", given.max_metadata_bytes),
        std::pair("max_columns", given.max_columns), std::pair("max_nesting", given.max_nesting)}) {
    if (value) limits[name] = *value;
  }
  return limits;
}

}  // namespace
}  // namespace internal

Dataset::Dataset(std::shared_ptr<const internal::DatasetImpl> impl) : impl_(std::move(impl)) {}

arrow::Status Dataset::status() const { return impl_->plan.status(); }

Dataset Dataset::MapBatches(BatchFunction fn, const MapOptions& options) const {
  if (!fn) return MapBatches(BatchFunctionWithContext(), options);
  return MapBatches([fn = std::move(fn)](const internal::BatchPtr& batch,
                                         const CallContext& /*context*/) { return fn(batch); },
                    options);
}

Dataset Dataset::MapBatches(BatchFunctionWithContext fn, const MapOptions& options) const {
  if (!fn) return internal::Refused(*this, "map_batches needs a function, not an empty one.");
  const auto function = std::make_shared<const internal::UserFunction>(
      std::move(fn), options.concurrency.value_or(0));
  return internal::AddStep(
      {*this}, internal::kFunctionStep,
      internal::FunctionOptions{.function = function,
                                .name = "map_batches(" + options.name + ")",
                                .batch_size = options.batch_size,
                                .schema = options.schema,
                                .concurrency = options.concurrency,
                                .errors = {options.on_error == OnError::kSkip, options.max_errors}},
      {.functions = {function}});
}

Dataset Dataset::Filter(const arrow::compute::Expression& expr) const {
  return internal::AddStep(
      {*this}, internal::kFilterStep,
      internal::FilterOptions{std::make_shared<arrow::compute::Expression>(expr)});
}

Dataset Dataset::WithColumn(std::string name, const arrow::compute::Expression& expr) const {
  return internal::AddStep(
      {*this}, internal::kWithColumnStep,
      internal::WithColumnOptions{std::move(name),
                                  std::make_shared<arrow::compute::Expression>(expr)});
}

Dataset Dataset::SelectColumns(std::vector<std::string> columns) const {
  return internal::AddStep({*this}, internal::kSelectStep,
                           internal::SelectOptions{std::move(columns)});
}

Dataset Dataset::DropColumns(std::vector<std::string> columns) const {
  return internal::AddStep({*this}, internal::kDropStep, internal::DropOptions{std::move(columns)});
}

Dataset Dataset::RenameColumns(std::map<std::string, std::string> old_to_new) const {
  return internal::AddStep({*this}, internal::kRenameStep,
                           internal::RenameOptions{std::move(old_to_new)});
}

Dataset Dataset::Cast(std::map<std::string, std::shared_ptr<arrow::DataType>> types) const {
  return internal::AddStep({*this}, internal::kCastStep, internal::CastOptions{std::move(types)});
}

Dataset Dataset::FillNull(std::shared_ptr<arrow::Scalar> value) const {
  if (!value) return internal::Refused(*this, "fill_null needs a value, not a null pointer.");
  return internal::AddStep({*this}, internal::kFillNullStep,
                           internal::FillNullOptions{std::move(value)});
}

Dataset Dataset::FillNull(std::map<std::string, std::shared_ptr<arrow::Scalar>> values) const {
  return internal::AddStep({*this}, internal::kFillNullStep,
                           internal::FillNullOptions{.values = std::move(values)});
}

Dataset Dataset::StackColumns(std::vector<std::string> columns, std::string name,
                              std::shared_ptr<arrow::DataType> type) const {
  return internal::AddStep(
      {*this}, internal::kStackStep,
      internal::StackOptions{std::move(columns), std::move(name), std::move(type)});
}

Dataset Dataset::Limit(int64_t rows) const {
  return internal::AddStep({*this}, internal::kLimitStep, internal::LimitOptions{rows});
}

Dataset Dataset::Repeat(std::optional<int64_t> times) const {
  return internal::AddStep({*this}, internal::kRepeatStep, internal::RepeatOptions{times});
}

Dataset Dataset::Pack(const PackOptions& options) const {
  return internal::AddStep({*this}, internal::kPackStep, options);
}

Dataset Dataset::Bucket(const BucketOptions& options) const {
  return internal::AddStep({*this}, internal::kBucketStep, options);
}

Dataset Dataset::Shuffle(const ShuffleOptions& options) const {
  return internal::AddStep(
      {*this}, internal::kShuffleStep,
      internal::ShuffleStepOptions{options.seed, options.window, options.by_chunk});
}

std::pair<Dataset, Dataset> Dataset::TrainTestSplit(double test_size,
                                                    std::optional<uint64_t> seed) const {
  const auto side = [&](bool is_test) {
    return internal::AddStep({*this}, internal::kSplitStep,
                             internal::SplitOptions{test_size, seed, is_test});
  };
  return {side(false), side(true)};
}

std::pair<Dataset, Dataset> Dataset::TrainTestSplitBy(const std::vector<std::string>& by,
                                                      double test_size,
                                                      std::optional<uint64_t> seed) const {
  const auto side = [&](bool is_test) {
    return internal::AddStep({*this}, internal::kKeySplitStep,
                             internal::KeySplitOptions{by, test_size, seed, is_test});
  };
  return {side(false), side(true)};
}

Dataset Dataset::Sample(double rate, std::optional<uint64_t> seed) const {
  return internal::AddStep({*this}, internal::kSampleStep,
                           internal::SampleOptions{.rate = rate, .seed = seed});
}

Dataset Dataset::Sample(const arrow::compute::Expression& rate,
                        std::optional<uint64_t> seed) const {
  return internal::AddStep(
      {*this}, internal::kSampleStep,
      internal::SampleOptions{.expr = std::make_shared<const arrow::compute::Expression>(rate),
                              .seed = seed});
}

Dataset Dataset::Shard(int64_t rank, int64_t world_size, const ShardOptions& options) const {
  return internal::AddStep(
      {*this}, internal::kShardStep,
      internal::Sharding{rank, world_size, options.remainder, options.rows_per_rank,
                         options.streams, options.mask_column});
}

Dataset Dataset::WithOptions(const Options& options) const {
  return internal::AddStep(
      {*this}, internal::kOptionsStep,
      internal::PlanOptions{options.seed, options.threads, options.memory_limit, options.cache_dir,
                            options.cache_limit, internal::LimitsByName(options.limits)},
      {.on_warning = options.on_warning});
}

Dataset Union(const std::vector<Dataset>& datasets) {
  return internal::AddStep(datasets, internal::kUnionStep, internal::UnionOptions());
}

Dataset Mix(const std::vector<Dataset>& datasets, std::vector<double> weights,
            std::optional<uint64_t> seed) {
  return internal::AddStep(datasets, internal::kMixStep,
                           internal::MixOptions{std::move(weights), seed});
}

Dataset MixNamed(const std::vector<std::pair<std::string, Dataset>>& datasets,
                 const std::vector<MixPhase>& schedule, std::optional<uint64_t> seed) {
  const auto refuse = [](const auto&... words) {
    return internal::Access::MakeDataset(arrow::Status::Invalid(words...));
  };
  if (schedule.empty() || schedule[0].rows_so_far != 0)
    return refuse("a schedule begins at row 0.");
  internal::MixOptions options{.seed = seed};
  std::vector<Dataset> inputs;
  for (const auto& [name, dataset] : datasets) {
    options.names.push_back(name);
    inputs.push_back(dataset);
  }
  for (const auto& [rows_so_far, weights] : schedule) {
    options.later.push_back({rows_so_far});
    for (const std::string& name : options.names) {
      if (!weights.contains(name)) return refuse("the dataset '", name, "' has no weight.");
      options.later.back().weights.push_back(weights.at(name));
    }
    if (weights.size() > datasets.size()) return refuse("a weight has the name of no dataset.");
  }
  options.weights = std::move(options.later.front().weights);
  options.later.erase(options.later.begin());
  return internal::AddStep(inputs, internal::kMixStep, std::move(options));
}

}  // namespace feedrail
