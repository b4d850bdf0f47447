#include "plugin/tuner/cost_table.h"

namespace nccl_gate::tuner {

std::optional<Choice> CostTable::Cheapest() const {
  std::optional<Choice> cheapest;
  for (const Choice pair : kAllPairs) {
    if (Offers(pair) && (!cheapest || At(pair) < At(*cheapest))) cheapest = pair;
  }
  return cheapest;
}

bool CostTable::AnyUsable(std::span<const float> costs) {
  return std::any_of(costs.begin(), costs.end(), IsUsable);
}

PairSet CostTable::Offered() const {
  PairSet offered = 0;
  for (const Choice pair : kAllPairs) {
    if (Offers(pair)) offered |= PairBit(pair);
  }
  return offered;
}

}  // namespace nccl_gate::tuner
