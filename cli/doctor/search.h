// `doctor --search`: which of NCCL's switches make a failing self-test pass.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cli/doctor/self_test.h"
#include "core/settings/user_settings.h"

namespace nccl_gate::cli {

struct SearchSwitch {
  std::string name;
  std::optional<std::string> value;  // None: unset it.
  std::string cost;

  // "NCCL_P2P_DISABLE=1" or "unset NCCL_ALGO".
  std::string Describe() const;
};
using SearchSwitches = std::vector<SearchSwitch>;

// Those that can change anything here, the cheapest in speed first.
SearchSwitches SwitchesToTry(const Facts& facts, const UserSettings& user);

struct SearchResult {
  std::string skipped;      // The reason; empty if it ran.
  SearchSwitches switches;  // Empty if nothing helps.
  bool comes_and_goes = false;
  SelfTestRun run;  // With those switches.
  int runs = 0;
};

// Runs the self-test in fresh processes.
using RunWithSwitches =
    std::function<SelfTestRun(const SearchSwitches&, std::chrono::seconds limit)>;

// The cheapest switch that passes alone, or else a set from which none can be dropped. It makes at
// most three runs for each switch, and three more.
SearchResult FindSwitches(const SearchSwitches& switches, std::chrono::seconds limit,
                          const RunWithSwitches& run);

// Nothing is applied.
SearchResult SearchThisMachine(const Facts& facts, const UserSettings& user, const SelfTest& test,
                               std::chrono::seconds limit);

std::string SearchText(const SearchResult& result);

}  // namespace nccl_gate::cli
