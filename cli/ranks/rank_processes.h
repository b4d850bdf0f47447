#pragma once

#include <pthread.h>
#include <sys/mman.h>

#include <cerrno>
#include <functional>
#include <system_error>

#include "cli/ranks/rank.h"

namespace nccl_gate {

// An object that later forks of this process share with it. It is never freed.
template <typename T>
T& SharedWithChildren(auto... arguments) {
  void* memory =
      mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  return *new (memory) T{arguments...};
}

// Where the ranks of one machine meet, as threads or as forks.
class Meeting {
 public:
  explicit Meeting(int ranks);

  void AwaitAll() { pthread_barrier_wait(&barrier_); }
  // Every rank calls it, and gets the id that rank 0 makes.
  ncclUniqueId NewId(const Rank& rank);

 private:
  pthread_barrier_t barrier_{};
  ncclUniqueId id_{};
};

enum class RankKind { kProcesses, kThreads };

// Runs `body` for each rank. The first failure is printed as "rank N: WHAT", ends the others, and
// makes the status 1. For processes, the caller must not have started CUDA.
int RunRanks(RankKind kind, int ranks, const std::function<void(int index, Meeting&)>& body);

}  // namespace nccl_gate
