// usage: net_collectives NCCL ID_FILE RANKS RANK SIZE...
// One rank of a job on a real GPU. It checks every element of five operations at each size in
// bytes, and replays the smaller ones from graphs. With the size "die", the last rank is killed
// amid all-reduces instead, and the others must get an error and abort.

#include <chrono>
#include <csignal>
#include <cstring>
#include <functional>
#include <iostream>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cli/ranks/rank.h"
#include "core/base/file.h"
#include "core/base/text.h"

namespace nccl_gate::test {
namespace {

using namespace std::chrono_literals;

constexpr size_t kLargestInGraph = 8 * kMiB;
constexpr size_t kChunkWords = kMiB;
constexpr size_t kAbortWords = 4 * kMiB;

class Job : Rank {
 public:
  Job(const nccl::Api& api, const std::string& id_file, int ranks, int rank, size_t largest)
      : Rank(api, 0, rank, ranks, largest + kKiB) {
    ncclUniqueId id{};
    if (rank == 0) {
      Check(nccl.GetUniqueId(&id), "ncclGetUniqueId");
      WriteFileAtomically(id_file, {id.internal, sizeof id}, 0600).IgnoreError();
    }
    absl::StatusOr<std::string> bytes;
    while (!(bytes = ReadFile(id_file, sizeof id)).ok()) std::this_thread::sleep_for(10ms);
    std::memcpy(id.internal, bytes->data(), bytes->size());
    Join(id);
  }

  void CheckOperations(size_t bytes) {
    const size_t words = bytes / sizeof(uint32_t);
    const size_t share = (words + count - 1) / count;
    const uint32_t everyone = count * (count + 1) / 2;
    const int previous = (index + count - 1) % count;
    void* in = Pointer(input);
    void* out = Pointer(output);
    const auto type = ncclInt32;
    Try(
        "all-reduce", words, words,
        [&] { return nccl.AllReduce(in, out, words, type, ncclSum, comm, stream); },
        [&](size_t i) { return Base(i) * everyone; });
    Try(
        "all-gather", share, share * count,
        [&] { return nccl.AllGather(in, out, share, type, comm, stream); },
        [&](size_t i) { return Base(i % share) * (i / share + 1); });
    Try(
        "reduce-scatter", share * count, share,
        [&] { return nccl.ReduceScatter(in, out, share, type, ncclSum, comm, stream); },
        [&](size_t i) { return Base(index * share + i) * everyone; });
    Try(
        "broadcast", words, words,
        [&] { return nccl.Broadcast(in, out, words, type, count - 1, comm, stream); },
        [&](size_t i) { return Base(i) * count; });
    Try(
        "send/receive", words, words,
        [&] {
          Check(nccl.GroupStart(), "ncclGroupStart");
          Check(nccl.Send(in, words, type, (index + 1) % count, comm, stream), "ncclSend");
          Check(nccl.Recv(out, words, type, previous, comm, stream), "ncclRecv");
          return nccl.GroupEnd();
        },
        [&](size_t i) { return Base(i) * (previous + 1); });
    std::cout << "checked " << bytes << "\n" << std::flush;
  }

  using Rank::Leave;

  void OutliveLastRank() {
    ncclResult_t error = ncclSuccess;
    auto started = std::chrono::steady_clock::now();
    for (int round = 0; error == ncclSuccess; ++round) {
      started = std::chrono::steady_clock::now();
      Check(nccl.AllReduce(Pointer(input), Pointer(output), kAbortWords, ncclInt32, ncclSum, comm,
                           stream),
            "ncclAllReduce");
      if (round == 3 && index == count - 1) std::raise(SIGKILL);
      while (error == ncclSuccess && driver.cuStreamQuery(stream) == CUDA_ERROR_NOT_READY) {
        Check(nccl.CommGetAsyncError(comm, &error), "ncclCommGetAsyncError");
      }
    }
    std::cout << "error " << error << " after "
              << (std::chrono::steady_clock::now() - started) / 1ms << " ms\n";
    Check(nccl.CommAbort(comm), "ncclCommAbort");
    std::cout << "aborted\n";
  }

 private:
  // Rank R contributes Base * (R + 1). It changes for every run, so stale data cannot pass.
  uint32_t Base(size_t position) const { return position * 2654435761U + run_ * 40503U; }

  template <typename Expected>
  void Try(const char* name, size_t input_words, size_t output_words,
           const std::function<ncclResult_t()>& enqueue, Expected expected) {
    const auto run = [&](const std::function<void()>& launch) {
      ++run_;
      Fill(input_words);
      launch();
      Check(driver.cuStreamSynchronize(stream), name);
      Verify(name, output_words, expected);
    };
    run([&] { Check(enqueue(), name); });
    if (output_words * sizeof(uint32_t) > kLargestInGraph) return;

    CUgraph graph = nullptr;
    CUgraphExec executable = nullptr;
    Check(driver.cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL), "begin capture");
    Check(enqueue(), name);
    Check(driver.cuStreamEndCapture(stream, &graph), "end capture");
    Check(driver.cuGraphInstantiateWithFlags(&executable, graph, 0), "instantiate");
    for (int replay = 0; replay < 2; ++replay) {
      run([&] { Check(driver.cuGraphLaunch(executable, stream), "cuGraphLaunch"); });
    }
    Check(driver.cuGraphExecDestroy(executable), "cuGraphExecDestroy");
    Check(driver.cuGraphDestroy(graph), "cuGraphDestroy");
  }

  void Fill(size_t words) {
    for (size_t start = 0; start < words; start += kChunkWords) {
      const size_t length = std::min(kChunkWords, words - start);
      for (size_t i = 0; i < length; ++i) chunk_[i] = Base(start + i) * (index + 1);
      Check(driver.cuMemcpyHtoD(input + start * sizeof(uint32_t), chunk_.data(),
                                length * sizeof(uint32_t)),
            "cuMemcpyHtoD");
    }
    Check(driver.cuCtxSynchronize(), "cuCtxSynchronize");
  }

  template <typename Expected>
  void Verify(const char* name, size_t words, Expected expected) {
    for (size_t start = 0; start < words; start += kChunkWords) {
      const size_t length = std::min(kChunkWords, words - start);
      Check(driver.cuMemcpyDtoH(chunk_.data(), output + start * sizeof(uint32_t),
                                length * sizeof(uint32_t)),
            "cuMemcpyDtoH");
      for (size_t i = 0; i < length; ++i) {
        if (chunk_[i] == static_cast<uint32_t>(expected(start + i))) continue;
        throw std::runtime_error(absl::StrCat(name, ": word ", start + i, " of ", words, " wrong"));
      }
    }
  }

  uint32_t run_ = 0;
  std::vector<uint32_t> chunk_ = std::vector<uint32_t>(kChunkWords);
};

void Run(const std::vector<std::string>& arguments) {
  const bool dies = arguments.at(4) == "die";
  std::vector<size_t> sizes;
  size_t largest = kAbortWords * sizeof(uint32_t);
  for (size_t i = 4; !dies && i < arguments.size(); ++i) {
    largest = std::max(largest, sizes.emplace_back(std::stoul(arguments[i])));
  }
  const nccl::Api api = ValueOrThrow(nccl::Api::Load(arguments[0]));
  Job job(api, arguments[1], std::stoi(arguments[2]), std::stoi(arguments[3]), largest);
  if (dies) return job.OutliveLastRank();
  for (const size_t size : sizes) job.CheckOperations(size);
  job.Leave();
}

}  // namespace
}  // namespace nccl_gate::test

int main(int argc, char** argv) {
  try {
    nccl_gate::test::Run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cout << "failed: " << error.what() << "\n" << std::flush;
    std::_Exit(1);  // NCCL's threads may be stuck.
  }
}
