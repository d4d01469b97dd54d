#include "feedrail/exec/operators/quotas.h"

#include <numeric>
#include <span>

#include "feedrail/core/random.h"

namespace feedrail::internal {
namespace {

constexpr int kShareBits = 62;

/// Divides the draws between the two halves of the weights, and so on down.
void Apportion(std::span<const double> weights, int64_t draws, uint64_t key,
               std::span<int64_t> quotas) {
  if (weights.size() == 1) quotas[0] = draws;
  if (weights.size() <= 1 || draws == 0) return;
  const size_t half = weights.size() / 2;
  const double left = std::accumulate(weights.begin(), weights.begin() + half, 0.0);
  const double right = std::accumulate(weights.begin() + half, weights.end(), 0.0);
  const auto share = static_cast<int64_t>(left / (left + right) * (int64_t{1} << kShareBits));
  const auto to_left =
      static_cast<int64_t>((__int128_t{draws} * share + (key >> (64 - kShareBits))) >> kShareBits);
  Apportion(weights.first(half), to_left, Hash(key, 0), quotas.first(half));
  Apportion(weights.subspan(half), draws - to_left, Hash(key, 1), quotas.subspan(half));
}

}  // namespace

std::vector<int64_t> QuotasOf(const std::vector<double>& weights, int64_t draws, uint64_t key) {
  std::vector<int64_t> quotas(weights.size());
  Apportion(weights, draws, key, quotas);
  return quotas;
}

}  // namespace feedrail::internal
