// What the hardware can do, kept from job to job.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "core/facts/facts.h"

namespace nccl_gate {

// Whether a result holds until the machine changes, rather than for the job that obtained it.
bool IsCacheable(const Outcome& outcome);

// Gives `machine` the cacheable results that `known` has for the same GPUs and pairs.
void RecallResults(const Machine& known, Machine& machine);

struct FactCache {
  std::string directory;  // Empty: nothing is kept.
  std::string host_key;   // Changes with whatever can change a result.
  std::string view_key;   // Changes also with the GPUs that are visible and the trials wanted.

  // What the last probe of this view found, if that still holds. Where it can have changed,
  // `read_conditions` is asked for the GPUs' `busy` and `fabric_state`, which is cheap.
  std::optional<Machine> Find(const std::function<Machine(const Machine&)>& read_conditions) const;

  // The results for every GPU and pair that any probe of this host has seen.
  Machine Known() const;

  void Store(const Machine& machine) const;

 private:
  std::optional<Machine> Read(const std::string& key, const char* ending) const;
  void Write(const std::string& key, const char* ending, const Machine& machine) const;
};

}  // namespace nccl_gate
