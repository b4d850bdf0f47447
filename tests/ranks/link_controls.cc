// Runs the P2P trial with GPU 0 at both ends, and prints how it ended.

#include <cstdio>

#include "core/probe/referee.h"

int main() try {
  using namespace nccl_gate;
  Referee referee(Driver::kSoname, std::chrono::seconds(10));
  referee.first_worker().AwaitInventory(referee.start_limit());
  std::puts(referee.Judge({TrialKind::kP2p, 0, 0, true}).Describe().c_str());
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
