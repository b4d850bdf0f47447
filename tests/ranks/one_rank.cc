// usage: one_rank LIBRARY RANK RANKS ID_FILE WORD...
// One rank of a job on GPU 0, so that each can have its own NCCL, variables and host. Rank 0 writes
// the id to the file. The words are:
//
//   grouped, non-blocking   how it joins
//   encrypt                 it calls ncclSetEncryption first
//   hold                    it reads a line from its input before it joins
//   start-early             NCCL starts CUDA, unseen by the gate, before it joins
//   own-id                  it makes the id itself, as with NCCL_COMM_ID

#include <dlfcn.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <fstream>
#include <set>

#include "cli/ranks/rank.h"

namespace nccl_gate::test {
namespace {

using Clock = std::chrono::steady_clock;
using Words = std::set<std::string>;

void ShowTime(const char* what, Clock::time_point start) {
  const std::chrono::duration<double> elapsed = Clock::now() - start;
  std::printf("%s after %f s\n", what, elapsed.count());
  std::fflush(stdout);
}

ncclUniqueId ObtainId(const Rank& rank, const std::string& file, const Words& words) {
  ncclUniqueId id{};
  if (rank.index != 0 && !words.contains("own-id")) {
    while (!std::ifstream(file).read(id.internal, sizeof id)) usleep(2000);
    return id;
  }
  const Clock::time_point start = Clock::now();
  rank.Check(rank.nccl.GetUniqueId(&id), "ncclGetUniqueId");
  ShowTime("made the id", start);
  if (rank.index == 0) std::ofstream(file).write(id.internal, sizeof id);
  return id;
}

void Encrypt() {
  const struct {
    size_t size;
    unsigned magic, version;
    int mode;
  } config{sizeof config, 0, 0, 1};
  reinterpret_cast<ncclResult_t (*)(const void*)>(dlsym(RTLD_DEFAULT, "ncclSetEncryption"))(
      &config);
}

void Join(Rank& rank, const ncclUniqueId& id, const Words& words) {
  const nccl::Api& nccl = rank.nccl;
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = words.contains("non-blocking") ? 0 : 1;
  const Clock::time_point start = Clock::now();
  if (words.contains("grouped")) nccl.GroupStart();
  ncclResult_t result = nccl.CommInitRankConfig(&rank.comm, rank.count, id, rank.index, &config);
  if (words.contains("grouped")) result = nccl.GroupEnd();
  ShowTime("returned", start);
  while (result == ncclInProgress) {
    usleep(2000);
    rank.Check(nccl.CommGetAsyncError(rank.comm, &result), "ncclCommGetAsyncError");
  }
  ShowTime("ended", start);
  rank.Check(result, "the init");
}

void Main(const std::vector<std::string>& arguments) {
  constexpr size_t kBytes = 4096;
  const nccl::Api nccl = ValueOrThrow(nccl::Api::Load(arguments.at(1)));
  const std::string& id_file = arguments.at(4);
  const Words words(arguments.begin() + 5, arguments.end());
  Rank rank(nccl, 0, std::stoi(arguments[2]), std::stoi(arguments[3]), kBytes);
  rank.Refill(kBytes);
  if (void* memory = nullptr; words.contains("start-early"))
    reinterpret_cast<decltype(&ncclMemAlloc)>(dlsym(nccl.handle, "ncclMemAlloc"))(&memory, 1);
  if (words.contains("encrypt")) Encrypt();
  const ncclUniqueId id = ObtainId(rank, id_file, words);
  if (words.contains("hold")) {
    std::fputs("holding\n", stderr);
    std::getchar();
  }
  Join(rank, id, words);
  if (!words.contains("non-blocking")) {
    rank.Enqueue({kBytes});
    rank.Wait();
    rank.Verify({kBytes});
    std::printf("right sums\n");
    rank.Leave();
  }
}

}  // namespace
}  // namespace nccl_gate::test

// NCCL's exit handlers may wait for an init that never ends.
int main(int argc, char** argv) {
  int status = 0;
  try {
    nccl_gate::test::Main({argv, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    status = 1;
  }
  std::fflush(nullptr);
  _exit(status);
}
