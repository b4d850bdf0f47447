// Finds out whether all ranks of a communicator are on this host and mean to do the same.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>

#include "core/base/unique_fd.h"

namespace nccl_gate::job {

// The caller stands for `brought` of the ranks. True if callers with this key stand for all of them
// within `patience` of the first. That one counts, and tells the others, so all get one answer.
bool AllRanksAreHere(const std::string& key, int ranks, int brought,
                     std::chrono::milliseconds patience);

// The same with one caller for each rank. If all are here, each gets the file that the counter has
// made, which is empty if it could make none.
std::optional<UniqueFd> ShareAmongRanks(const std::string& key, int ranks,
                                        std::chrono::milliseconds patience,
                                        const std::function<UniqueFd()>& make);

}  // namespace nccl_gate::job
