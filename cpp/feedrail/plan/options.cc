#include "feedrail/plan/options.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <string_view>

#include "feedrail/core/byte_sizes.h"
#include "feedrail/core/machine.h"

namespace feedrail::internal {
namespace {

constexpr int kMostThreads = 4096;

/// The model, the user's functions and the page cache need most of the machine's memory.
constexpr int64_t kShareOfMemory = 4;

template <typename T>
Result<T> ParseInteger(std::string_view text) {
  T value = 0;
  const char* last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data(), last, value);
  if (error != std::errc() || end != last) return Status::Invalid("'", text, "' is no integer");
  return value;
}

Result<std::string> ParseText(std::string_view text) { return std::string(text); }

template <typename T>
Status FillFrom(const char* variable, Result<T> (*parse)(std::string_view),
                std::optional<T>& option) {
  const char* text = std::getenv(variable);
  if (option || text == nullptr || *text == '\0') return Status::OK();
  Result<T> value = parse(text);
  if (!value.ok()) return WithContext(value.status(), variable);
  option = *std::move(value);
  return Status::OK();
}

Result<Limits> WithGiven(const std::map<std::string, int64_t>& given) {
  Limits limits;
  const auto ceilings = limits.all();
  for (const auto& [name, value] : given) {
    const auto found = std::ranges::find(ceilings, name, &Ceiling::option);
    if (found == ceilings.end()) return Status::Invalid("there is no limit '", name, "'");
    ARROW_RETURN_NOT_OK((*found)->Set(value));
  }
  return limits;
}

Result<Limits> ResolveLimits(const std::map<std::string, int64_t>& given) {
  ARROW_ASSIGN_OR_RAISE(Limits limits, WithGiven(given));
  for (Ceiling* ceiling : limits.all()) {
    if (given.contains(std::string(ceiling->option()))) continue;
    std::optional<int64_t> value;
    ARROW_RETURN_NOT_OK(FillFrom(
        ceiling->variable(), ceiling->counts_bytes() ? ParseBytes : ParseInteger<int64_t>, value));
    if (value) ARROW_RETURN_NOT_OK(WithContext(ceiling->Set(*value), ceiling->variable()));
  }
  return limits;
}

Status CheckPlanOptions(const PlanOptions& x) {
  if (x.threads && (*x.threads < 1 || *x.threads > kMostThreads)) {
    return Status::Invalid("threads must be from 1 to ", kMostThreads, ", not ", *x.threads);
  }
  for (const auto& [name, bytes] :
       {std::pair("memory_limit", x.memory_limit), std::pair("cache_limit", x.cache_limit)}) {
    if (bytes.value_or(1) < 1) return Status::Invalid(name, " must be positive, not ", *bytes);
  }
  return WithGiven(x.limits).status();
}

Result<uint64_t> ParseSeed(std::string_view text) {
  return ParseInteger<int64_t>(text).Map([](int64_t seed) { return static_cast<uint64_t>(seed); });
}

}  // namespace

PlanOptions PlanOptions::Over(const PlanOptions& older) const {
  const auto pick = [](const auto& mine, const auto& theirs) { return mine ? mine : theirs; };
  std::map<std::string, int64_t> all_limits = limits;
  all_limits.insert(older.limits.begin(), older.limits.end());
  return {pick(seed, older.seed),
          pick(threads, older.threads),
          pick(memory_limit, older.memory_limit),
          pick(cache_dir, older.cache_dir),
          pick(cache_limit, older.cache_limit),
          std::move(all_limits),
          pick(ordering, older.ordering)};
}

void Visit(Fields& field, PlanOptions& x) {
  field("seed", x.seed);
  field("threads", x.threads);
  field("memory_limit", x.memory_limit);
  field("cache_dir", x.cache_dir);
  field("cache_limit", x.cache_limit);
  field("limits", x.limits);
  std::optional<int> version;
  if (x.ordering != nullptr) version = x.ordering->version;
  field("ordering", version);
  if (version && x.ordering == nullptr) x.ordering = FindOrdering(*version);
  field.Require(CheckPlanOptions(x));
}

Result<Settings> Resolve(const PlanOptions& options) {
  PlanOptions filled = options;
  ARROW_RETURN_NOT_OK(FillFrom("FEEDRAIL_SEED", ParseSeed, filled.seed));
  ARROW_RETURN_NOT_OK(FillFrom("FEEDRAIL_THREADS", ParseInteger<int>, filled.threads));
  ARROW_RETURN_NOT_OK(FillFrom("FEEDRAIL_MEMORY_LIMIT", ParseBytes, filled.memory_limit));
  ARROW_RETURN_NOT_OK(FillFrom("FEEDRAIL_CACHE_DIR", ParseText, filled.cache_dir));
  ARROW_RETURN_NOT_OK(FillFrom("FEEDRAIL_CACHE_LIMIT", ParseBytes, filled.cache_limit));
  ARROW_RETURN_NOT_OK(CheckPlanOptions(filled));
  ARROW_ASSIGN_OR_RAISE(const Limits limits, ResolveLimits(filled.limits));
  const Machine machine = MachineShare();
  return Settings{
      .seed = filled.seed.value_or(0),
      .threads = filled.threads.value_or(machine.cores),
      .memory_limit = filled.memory_limit.value_or(machine.memory_bytes / kShareOfMemory),
      .cache = {filled.cache_dir.value_or(""), filled.cache_limit.value_or(0)},
      .limits = limits,
      .ordering = filled.ordering != nullptr ? filled.ordering : &CurrentOrdering()};
}

Status SettleSplit(double test_share, std::optional<uint64_t>& seed, const PlanOptions& plan) {
  if (!(test_share > 0 && test_share < 1)) {
    return Status::Invalid("test_size is a share of the rows, above 0 and below 1, not ",
                           test_share);
  }
  if (seed) return {};
  ARROW_ASSIGN_OR_RAISE(const Settings settings, Resolve(plan));
  seed = settings.seed;
  return {};
}

}  // namespace feedrail::internal
