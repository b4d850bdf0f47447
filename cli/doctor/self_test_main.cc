// A checked all-reduce, one process to a rank.
//
//   nccl-gate-self-test LIBNCCL GPUS                             over that many GPUs
//   nccl-gate-self-test LIBNCCL GPU,... FIRST_RANK RANKS ID_FILE  as a part of a larger job
//
// Prints "timing BYTES MICROSECONDS" for each size, or "warning TEXT" with NCCL's last warning.

#include <dlfcn.h>
#include <sys/prctl.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "cli/ranks/rank_processes.h"
#include "core/base/log.h"
#include "core/base/text.h"

namespace nccl_gate {
namespace {

// Some faults show only from 512 KiB, where NCCL changes protocol.
constexpr size_t kSizes[] = {kKiB, kMiB, 32 * kMiB};

struct RankPlacement {
  std::vector<int> gpus;  // Of the ranks here.
  int first_rank = 0;
  int ranks = 0;
  std::string id_file;  // Rank 0 writes it, and the other parts read it.
};

RankPlacement ParsePlacement(const std::vector<std::string>& words) {
  if (words.size() == 1) {
    const int gpus = std::stoi(words[0]);
    RankPlacement placement{.ranks = std::max(gpus, 2)};
    for (int rank = 0; rank < placement.ranks; ++rank)
      placement.gpus.push_back(gpus > 1 ? rank : 0);
    return placement;
  }
  RankPlacement placement{{}, std::stoi(words[1]), std::stoi(words[2]), words[3]};
  for (const std::string_view gpu : absl::StrSplit(words[0], ','))
    placement.gpus.push_back(std::stoi(std::string(gpu)));
  return placement;
}

ncclUniqueId ObtainId(const RankPlacement& placement, const Rank& rank, Meeting& meeting) {
  ncclUniqueId id{};
  if (placement.first_rank == 0) {
    id = meeting.NewId(rank);
    if (rank.index == 0 && !placement.id_file.empty())
      std::ofstream(placement.id_file).write(id.internal, sizeof id);
  } else if (!std::ifstream(placement.id_file).read(id.internal, sizeof id)) {
    throw std::runtime_error("cannot read NCCL's id");
  }
  return id;
}

void Exercise(const nccl::Api& nccl, const RankPlacement& placement, int index, Meeting& meeting) {
  Rank rank(nccl, placement.gpus[index], placement.first_rank + index, placement.ranks,
            std::end(kSizes)[-1]);
  rank.Join(ObtainId(placement, rank, meeting));
  for (const size_t bytes : kSizes) {
    rank.Refill(bytes);
    rank.Enqueue({bytes});
    rank.Wait();
    rank.Verify({bytes});
    const double microseconds = rank.Time({bytes}, 5);
    if (index == 0) std::printf("timing %zu %f\n", bytes, microseconds);
  }
  meeting.AwaitAll();
  rank.Leave();
}

int Main(const std::string& library, const RankPlacement& placement) {
  const auto ranks_here = static_cast<int>(placement.gpus.size());
  return RunRanks(RankKind::kProcesses, ranks_here, [&](int index, Meeting& meeting) {
    if (placement.gpus == std::vector{0, 0}) {
      // NCCL takes two ranks on one GPU only if they seem to be on two hosts.
      setenv("NCCL_HOSTID", absl::StrCat("self-test-", index).c_str(), 1);
      setenv("NCCL_SOCKET_IFNAME", "lo", 0);
    }
    const nccl::Api nccl = ValueOrThrow(nccl::Api::Load(library));
    try {
      Exercise(nccl, placement, index, meeting);
    } catch (const std::exception&) {
      if (void* last_error = dlsym(nccl.handle, "ncclGetLastError")) {
        std::printf("warning %s\n",
                    reinterpret_cast<const char* (*)(ncclComm_t)>(last_error)(nullptr));
      }
      throw;
    }
  });
}

}  // namespace
}  // namespace nccl_gate

int main(int argc, char** argv) try {
  if (argc != 3 && argc != 6) {
    nccl_gate::Log("this program is internal; see `nccl-gate doctor`");
    return 2;
  }
  // It runs in a process group of its own, which an interrupt from the terminal does not reach.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  return nccl_gate::Main(argv[1], nccl_gate::ParsePlacement({argv + 2, argv + argc}));
} catch (const std::exception& error) {
  nccl_gate::Log(error.what());
  return 1;
}
