// All-reduces among other work, on data whose sums are exact in any order.

#include <deque>
#include <random>

#include "cli/ranks/captured_work.h"
#include "tests/collectives/library/scenarios.h"

namespace nccl_gate::test {
namespace {

using tuner::Collective;

enum Manner { kPlain, kOneGroup, kGroupsOnRankZero, kSomeInGraphs, kOneForkedGraph, kMannerCount };

// Each lane has a stream and buffers of its own. The last also has its own communicator.
class Mixer {
 public:
  static constexpr size_t kLaneCount = 4;

  explicit Mixer(const Member& member) : meeting_(member.meeting) {
    for (size_t lane = 0; lane < kLaneCount; ++lane)
      lanes_.emplace_back(member.nccl, 0, member.index, member.count, kLargestSum);
    Rank& first = lanes_.front();
    first.Check(first.driver.cuEventCreate(&event_, CU_EVENT_DISABLE_TIMING), "cuEventCreate");
    first.Join(meeting_.NewId(first));
    for (Rank& lane : lanes_) lane.comm = first.comm;
    lanes_.back().Join(meeting_.NewId(first));
    SayWhoSums(first);
  }

  void Run(int rounds) {
    for (int round = 0; round < rounds; ++round)
      RunRound(static_cast<Manner>(round % kMannerCount));
    lanes_.front().driver.cuEventDestroy(event_);
    lanes_.front().Leave();
    lanes_.back().Leave();
  }

 private:
  void RunRound(Manner manner) {
    for (size_t lane = 0; lane < kLaneCount; ++lane) {
      const auto other = static_cast<Collective>(random_() % 5);
      work_[lane] = {.bytes = 64 + random_() % (size_t{64} << random_() % 12),
                     .collective = random_() % 3 == 0 ? other : Collective::kAllReduce,
                     .type = kElementTypes[random_() % 3]};
      // On a shared GPU, NCCL must connect while no kernel waits for a peer.
      lanes_[lane].Enqueue(work_[lane]);
      lanes_[lane].Wait();
      meeting_.AwaitAll();
    }
    std::deque<CapturedWork> graphs;
    const Rank& first = lanes_.front();
    if (manner == kOneForkedGraph) graphs.emplace_back(first.driver, first.stream, [&] { Fork(); });
    for (size_t lane = 0; manner == kSomeInGraphs && lane < kLaneCount; lane += 2)
      graphs.emplace_back(first.driver, lanes_[lane].stream, [&] { EnqueueTwice(lane); });

    for (int replay = 0; replay < 2; ++replay) {
      meeting_.AwaitAll();
      for (size_t lane = 0; lane < kLaneCount; ++lane)
        lanes_[lane].Refill(work_[lane].bytes, work_[lane].type);
      meeting_.AwaitAll();
      // The others' kernels all queue up before this rank's first can answer.
      if (first.index == replay) usleep(2000);
      Enqueue(manner, graphs);
      for (const Rank& lane : lanes_) lane.Wait();
      meeting_.AwaitAll();
      for (size_t lane = 0; lane < kLaneCount; ++lane) lanes_[lane].Verify(work_[lane]);
    }
    meeting_.AwaitAll();
    graphs.clear();
    meeting_.AwaitAll();
  }

  void EnqueueTwice(size_t lane) const {
    lanes_[lane].Enqueue(work_[lane]);
    lanes_[lane].Enqueue(work_[lane]);
  }

  void Follow(const Rank& later, const Rank& earlier) const {
    later.Check(later.driver.cuEventRecord(event_, earlier.stream), "cuEventRecord");
    later.Check(later.driver.cuStreamWaitEvent(later.stream, event_, 0), "cuStreamWaitEvent");
  }

  // Branches with no order among them.
  void Fork() const {
    for (size_t lane = 1; lane < kLaneCount; ++lane) Follow(lanes_[lane], lanes_.front());
    for (size_t lane = 0; lane < kLaneCount; ++lane) EnqueueTwice(lane);
    for (size_t lane = 1; lane < kLaneCount; ++lane) Follow(lanes_.front(), lanes_[lane]);
  }

  void Enqueue(Manner manner, const std::deque<CapturedWork>& graphs) const {
    const Rank& first = lanes_.front();
    const auto each_lane = [&] {
      for (size_t lane = 0; lane < kLaneCount; ++lane) {
        const auto call = [&] { lanes_[lane].Enqueue(work_[lane]); };
        if (manner == kSomeInGraphs && lane % 2 == 0) {
          graphs[lane / 2].Launch(lanes_[lane].stream);
        } else if (manner == kGroupsOnRankZero && first.index == 0) {
          InGroup(first, [&] { InGroup(first, call); });
        } else {
          call();
        }
      }
    };
    if (manner == kOneForkedGraph) return graphs.front().Launch(first.stream);
    if (manner == kOneGroup) return InGroup(first, each_lane);
    each_lane();
  }

  Meeting& meeting_;
  std::deque<Rank> lanes_;
  std::array<Operation, kLaneCount> work_ = {};
  std::mt19937 random_{1};
  CUevent event_ = nullptr;
};

}  // namespace

void MixWork(const Member& member) { Mixer(member).Run(12 * kMannerCount); }

void DriveAllFromOneThread(const nccl::Api& nccl, int count) {
  std::deque<Rank> ranks;
  for (int index = 0; index < count; ++index)
    ranks.emplace_back(nccl, 0, index, count, kLargestSum);
  const Rank& first = ranks.front();
  const auto sum_and_leave = [&] {
    const Operation operation{.bytes = 20000, .type = ElementType::kHalf};
    for (Rank& rank : ranks) rank.Refill(operation.bytes, operation.type);
    InGroup(first, [&] {
      for (const Rank& rank : ranks) rank.Enqueue(operation);
    });
    for (const Rank& rank : ranks) rank.Wait();
    for (Rank& rank : ranks) {
      rank.Verify(operation);
      SayWhoSums(rank);
    }
    for (Rank& rank : ranks) rank.Leave();
  };

  std::vector<ncclComm_t> comms(count);
  first.Check(nccl.CommInitAll(comms.data(), count, std::vector<int>(count).data()),
              "ncclCommInitAll");
  for (Rank& rank : ranks) rank.comm = comms[rank.index];
  sum_and_leave();

  ncclUniqueId id;
  first.Check(nccl.GetUniqueId(&id), "ncclGetUniqueId");
  InGroup(first, [&] {
    for (Rank& rank : ranks) rank.Join(id);
  });
  sum_and_leave();
}

void GroupManySumsRankByRank(const nccl::Api& nccl, int count) {
  constexpr int kSums = 30;
  std::deque<Rank> ranks;
  for (int index = 0; index < count; ++index)
    ranks.emplace_back(nccl, index, index, count, kLargestSum);
  std::vector<ncclComm_t> comms(count);
  ranks.front().Check(nccl.CommInitAll(comms.data(), count, nullptr), "ncclCommInitAll");
  const Operation operation{.bytes = 20000, .type = ElementType::kHalf};
  for (Rank& rank : ranks) {
    rank.comm = comms[rank.index];
    rank.Refill(operation.bytes, operation.type);
  }
  InGroup(ranks.front(), [&] {
    for (int call = 0; call < count * kSums; ++call) ranks[call / kSums].Enqueue(operation);
  });
  for (Rank& rank : ranks) {
    rank.Wait();
    rank.Verify(operation);
    SayWhoSums(rank);
  }
  for (Rank& rank : ranks) rank.Leave();
}

}  // namespace nccl_gate::test
