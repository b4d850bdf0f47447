#include "cli/ranks/rank_processes.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <map>
#include <system_error>
#include <thread>
#include <vector>

namespace nccl_gate {

Meeting::Meeting(int ranks) {
  pthread_barrierattr_t attributes;
  pthread_barrierattr_init(&attributes);
  pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_barrier_init(&barrier_, &attributes, ranks);
}

ncclUniqueId Meeting::NewId(const Rank& rank) {
  AwaitAll();
  if (rank.index == 0) rank.Check(rank.nccl.GetUniqueId(&id_), "ncclGetUniqueId");
  AwaitAll();
  return id_;
}

int RunRanks(RankKind kind, int ranks, const std::function<void(int, Meeting&)>& body) {
  Meeting& meeting = SharedWithChildren<Meeting>(ranks);
  const auto run = [&](int index) {
    try {
      body(index, meeting);
      std::fflush(nullptr);
    } catch (const std::exception& error) {
      std::fprintf(stderr, "rank %d: %s\n", index, error.what());
      std::fflush(nullptr);
      // A failed rank's peers would wait for ever, and so would NCCL's own exit handlers.
      _exit(1);
    }
  };

  std::vector<std::jthread> threads;
  std::map<pid_t, int> rank_of;
  for (int index = 0; index < ranks; ++index) {
    if (kind == RankKind::kThreads) {
      threads.emplace_back(run, index);
      continue;
    }
    const pid_t child = fork();
    if (child < 0) throw std::system_error(errno, std::generic_category(), "fork");
    if (child == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      run(index);
      _exit(0);
    }
    rank_of[child] = index;
  }
  if (kind == RankKind::kThreads) return 0;
  int status = 0;
  for (pid_t child = 0; (child = wait(&status)) >= 0;) {
    if (WIFSIGNALED(status))
      std::fprintf(stderr, "rank %d: killed by signal %d\n", rank_of[child], WTERMSIG(status));
    if (status != 0) return 1;
  }
  return 0;
}

}  // namespace nccl_gate
