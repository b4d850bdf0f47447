// usage: communicators NCCL STEP...
// Two processes that make one communicator after another, each in the way that a step names.

#include <dlfcn.h>

#include <iostream>

#include "cli/ranks/rank_processes.h"

namespace nccl_gate {
namespace {

void Take(std::string_view step, Rank& rank, Meeting& meeting) {
  const nccl::Api& nccl = rank.nccl;
  const ncclUniqueId common = meeting.NewId(rank);
  ncclUniqueId own{};
  rank.Check(nccl.GetUniqueId(&own), "ncclGetUniqueId");
  ncclComm_t comms[2] = {};
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  ncclResult_t result = ncclInvalidArgument;
  if (step == "pair") {
    result = nccl.CommInitRank(&rank.comm, 2, common, rank.index);
  } else if (step == "remote-peer" || step == "four") {
    result = nccl.CommInitRank(comms, step == "four" ? 4 : 2, own, 0);
  } else if (step == "all") {
    result = nccl.CommInitAll(comms, 2, nullptr);
  } else if (step == "group" || step == "mixed-group") {
    nccl.GroupStart();
    nccl.CommInitRank(&comms[0], 2, step == "group" ? own : common,
                      step == "group" ? 0 : rank.index);
    nccl.CommInitRank(&comms[1], 2, own, 1);
    result = nccl.GroupEnd();
  } else if (step == "grow") {
    using Grow =
        ncclResult_t(ncclComm_t, int, const ncclUniqueId*, int, ncclComm_t*, ncclConfig_t*);
    result = reinterpret_cast<Grow*>(dlsym(RTLD_DEFAULT, "ncclCommGrow"))(rank.comm, 3, &common, -1,
                                                                          comms, nullptr);
  } else if (step == "configured" || step == "non-blocking" || step == "sharing" ||
             step == "one-rank-capped") {
    if (step == "non-blocking") config.blocking = 0;
    if (step == "sharing") config.splitShare = 1;
    if (step == "one-rank-capped" && rank.index == 1) config.maxCTAs = 4;
    result = nccl.CommInitRankConfig(comms, 2, common, rank.index, &config);
  }
  rank.Check(result, std::string(step).c_str());
}

}  // namespace
}  // namespace nccl_gate

int main(int argc, char** argv) try {
  using namespace nccl_gate;
  const nccl::Api nccl = ValueOrThrow(nccl::Api::Load(argv[1]));
  return RunRanks(RankKind::kProcesses, 2, [&](int index, Meeting& meeting) {
    Rank rank(nccl, index, index, 2, 1024);
    for (int step = 2; step < argc; ++step) Take(argv[step], rank, meeting);
  });
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
