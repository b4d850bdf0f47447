// The engine and the kernels' own source, on the host-memory driver.

#include <gmock/gmock.h>
#include <sys/stat.h>

#include <future>
#include <random>

#include "absl/strings/str_cat.h"
#include "collectives/engine/checked_sums.h"
#include "collectives/engine/join.h"
#include "collectives/engine/turn.h"
#include "collectives/engine/waiting.h"
#include "collectives/kernels/formats.h"
#include "collectives/kernels/samples.h"
#include "core/base/numa.h"
#include "core/base/status_macros.h"
#include "tests/fakes/cpu_warp.h"
#include "tests/support/local_channel.h"
#include "tests/support/sandbox.h"
#include "tests/support/scoped_variable.h"

namespace nccl_gate::allreduce {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::Each;
using testing::Ge;
using testing::HasSubstr;
using testing::Le;
using tuner::HostForm;

constexpr size_t kCapacity = 8192;

const Driver& FakeDriver() {
  static const Driver driver =
      *Driver::Load(test::BuildPath("tests/tuner/host-memory/libcuda.so.1"));
  return driver;
}

// What `body` says on each rank. Empty: nothing went wrong.
std::vector<std::string> OnRanks(int ranks, auto body, bool has_pipeline = false) {
  static int runs = 0;
  const std::string key = absl::StrCat(getpid(), " ", ++runs);
  std::vector<std::future<absl::Status>> threads;
  threads.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    threads.push_back(std::async(std::launch::async, [&, rank] {
      const EngineOptions options = {.rank = rank,
                                     .ranks = ranks,
                                     .capacity = kCapacity,
                                     .has_pipeline = has_pipeline,
                                     .has_copy_engines = has_pipeline};
      const auto channel = test::JoinOnHost(key, rank, ranks);
      return body(*channel, ShareExchange(*channel, options).value(), options);
    }));
  }
  std::vector<std::string> results;
  results.reserve(ranks);
  for (std::future<absl::Status>& thread : threads) results.emplace_back(thread.get().message());
  return results;
}

// Calls of every size, type, alignment and geometry, one after another.
absl::Status SumAtRandom(bootstrap::Channel&, const std::shared_ptr<Exchange>& exchange,
                         const EngineOptions& options) {
  constexpr size_t kCalls = 150;
  const auto engine = Engine::Open(FakeDriver(), exchange, options).value();
  std::mt19937 shared(1);
  std::mt19937 own(options.rank);
  std::vector<CheckedSums::Case> cases;
  for (size_t i = 0; i < kCalls; ++i) {
    const ElementType type = kElementTypes[shared() % 3];
    const size_t near_an_edge = (1 + shared() % 4) * kPieceBytes / SizeOf(type) + shared() % 3 - 1;
    const size_t choices[] = {1 + shared() % 9, near_an_edge, kCapacity / SizeOf(type),
                              1 + shared() % (kCapacity / SizeOf(type))};
    cases.push_back({type, choices[shared() % 4], own() % 2 * own() % 8, own() % 2 == 0});
  }
  CheckedSums check(FakeDriver(), options.rank, options.ranks);
  absl::Status status = check.Allocate(kCalls * kCapacity, kCalls);
  status.Update(check.Fill(cases, 7));
  for (const AllReduce& sum : check.sums()) {
    const auto from_one_to = [&](unsigned most) {
      return static_cast<unsigned>(1 + shared() % most);
    };
    const Geometry geometry = {
        {static_cast<HostForm>(shared() % 3), static_cast<int>(from_one_to(4))},
        from_one_to(3),
        from_one_to(3) - 1,
        from_one_to(3) - 1};
    status.Update(engine->EnqueueAs(sum, geometry, check.stream()));
  }
  status.Update(AwaitStream(FakeDriver(), check.stream(), 150s));
  return status.ok() ? check.Verify() : status;
}

absl::Status Start(bootstrap::Channel& channel, const std::shared_ptr<Exchange>& exchange,
                   const EngineOptions& options) {
  return OpenAndCheck(FakeDriver(), channel, exchange, options).status();
}

class EveryRankCount : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(HostAllReduce, EveryRankCount, testing::Range(2, 9));

TEST_P(EveryRankCount, GetsTheForetoldBitsAndTouchesNothingElse) {
  EXPECT_THAT(OnRanks(GetParam(), SumAtRandom), Each(""));
}

TEST(HostAllReduce, OneFlagForAWholeSlotWouldGiveWrongSums) {
  const test::ScopedVariable fault("KERNEL_FAULT", "last-word");
  EXPECT_THAT(OnRanks(3, SumAtRandom), testing::Contains(HasSubstr("was wrong")));
}

TEST(HostAllReduce, OneWrongBitOnOneRankFailsTheStartOfAll) {
  EXPECT_THAT(OnRanks(3, Start), Each(""));
  const test::ScopedVariable fault("KERNEL_FAULT", "wrong");
  const std::string elsewhere = "its check failed on another rank";
  EXPECT_THAT(
      OnRanks(3, Start),
      testing::ElementsAre(elsewhere, HasSubstr("its check failed: element 0 of"), elsewhere));
}

TEST(HostAllReduce, AKernelThatNeverHearsFromItsPeerEndsTheStart) {
  const test::ScopedVariable fault("KERNEL_FAULT", "silent");
  EXPECT_THAT(OnRanks(2, Start), Each(HasSubstr("its check failed")));
}

TEST(HostAllReduce, ThreadsOfOneGpuDoNotRaceForAQueueAtTheStart) {
  const test::ScopedVariable fault("KERNEL_FAULT", "racing");
  EXPECT_THAT(OnRanks(4, Start), Each(""));
}

absl::Status SumOnANewStream(bootstrap::Channel& channel, const std::shared_ptr<Exchange>& exchange,
                             const EngineOptions& options, bool in_a_group) {
  const auto engine = Engine::Open(FakeDriver(), exchange, options).value();
  CheckedSums check(FakeDriver(), options.rank, options.ranks);
  RETURN_IF_ERROR(check.Allocate(kCapacity, 1));
  const CheckedSums::Case one = {ElementType::kFloat, 100};
  RETURN_IF_ERROR(check.Fill({&one, 1}, 1));
  channel.Vote("together", true, 60s);
  const tuner::HostShape shape = {HostForm::kOneShot, 1};
  absl::Status status;
  if (in_a_group) {
    Turn turn(*engine);
    turn.AddStream(check.stream());
    status = turn.Begin(/*sums_beside=*/false);
    status.Update(turn.Launch(check.sums()[0], shape, 0).status());
    status.Update(turn.End());
  } else {
    status = engine->Enqueue(check.sums()[0], shape, check.stream());
  }
  if (!channel.Vote("launched", status.ok(), 60s)) engine->Abort();
  status.Update(AwaitStream(FakeDriver(), check.stream(), 60s));
  return status.ok() ? check.Verify() : status;
}

TEST(HostAllReduce, ThreadsOfOneGpuTakeTurnsToLaunchOnANewStream) {
  const test::ScopedVariable fault("KERNEL_FAULT", "racing");
  for (const bool in_a_group : {false, true}) {
    const auto sum = [&](auto&&... rank) { return SumOnANewStream(rank..., in_a_group); };
    EXPECT_THAT(OnRanks(2, sum), Each("")) << in_a_group;
  }
}

TEST(HostAllReduce, ABuildWithoutKernelsSaysSo) {
  const auto start = [](bootstrap::Channel& channel, const std::shared_ptr<Exchange>& exchange,
                        EngineOptions options) {
    options.ptx = "";
    return Start(channel, exchange, options);
  };
  EXPECT_THAT(OnRanks(2, start), Each(HasSubstr("built without NVRTC")));
}

TEST(HostAllReduce, AfterAnAbortARankSendsNothingMore) {
  const size_t size = EngineOptions{0, 2, kCapacity}.ExchangeSize();
  const std::shared_ptr<Exchange> exchange = *Exchange::Map(Exchange::NewFile(size).get(), size, 0);
  const auto engine = Engine::Open(FakeDriver(), exchange, {0, 2, kCapacity}).value();
  CheckedSums check(FakeDriver(), 0, 2);
  ASSERT_TRUE(check.Allocate(2 * kCapacity, 2).ok());
  const CheckedSums::Case cases[] = {{ElementType::kFloat, 1}, {ElementType::kFloat, 2000}};
  ASSERT_TRUE(check.Fill(cases, 1).ok());
  for (const AllReduce& sum : check.sums())
    ASSERT_TRUE(engine->Enqueue(sum, {HostForm::kOneShot, 4}, check.stream()).ok());
  EXPECT_FALSE(AwaitStream(FakeDriver(), check.stream(), 100ms).ok());
  EXPECT_FALSE(engine->IsIdle());

  engine->Abort();
  EXPECT_TRUE(AwaitStream(FakeDriver(), check.stream(), 60s).ok());
  EXPECT_TRUE(engine->IsIdle());
  const std::string_view slots(static_cast<char*>(exchange->memory()) + Exchange::kSharedOffset,
                               size - Exchange::kSharedOffset);
  EXPECT_LT(slots.find_last_not_of('\0'), kSlotBytes);
}

// Sizes around the ends of tiles, chunks and stripes, among calls of the other forms.
template <HostForm kRaw, HostForm kCoded>
absl::Status PipeAtRandom(bootstrap::Channel&, const std::shared_ptr<Exchange>& exchange,
                          const EngineOptions& options) {
  constexpr size_t kCalls = 24;
  const auto engine = Engine::Open(FakeDriver(), exchange, options).value();
  std::mt19937 shared(options.ranks);
  std::mt19937 own(options.rank);
  std::vector<CheckedSums::Case> cases;
  size_t bytes = 0;
  for (size_t i = 0; i < kCalls; ++i) {
    const ElementType type = i % 2 == 0 ? ElementType::kBfloat16 : kElementTypes[shared() % 3];
    // The first two fill whole chunks, and go round their rings.
    const size_t tiles = i < 2 ? kMostChunkTiles * options.ranks * 7 : 1 + shared() % 40;
    const size_t elements =
        i % 4 == 3 ? 1 + shared() % 2000 : tiles * kTileBytes / SizeOf(type) + shared() % 3 - 1;
    cases.push_back({type, elements, own() % 2 * own() % 8, own() % 2 == 0});
    bytes += elements * SizeOf(type);
  }
  CheckedSums check(FakeDriver(), options.rank, options.ranks);
  absl::Status status = check.Allocate(bytes, kCalls);
  // The seed gives some of the coded sums data that does not code.
  status.Update(check.Fill(cases, 7));
  for (size_t i = 0; i < kCalls; ++i) {
    const HostForm form = i % 8 == 7   ? HostForm::kTwoShot
                          : i % 8 == 5 ? HostForm::kPipelined
                          : i % 3 == 2 ? kRaw
                                       : kCoded;
    status.Update(
        engine->Enqueue(check.sums()[i], {form, 1 + static_cast<int>(i % 5)}, check.stream()));
  }
  status.Update(AwaitStream(FakeDriver(), check.stream(), 150s));
  return status.ok() ? check.Verify() : status;
}

constexpr auto kByKernel = PipeAtRandom<HostForm::kPipelined, HostForm::kCoded>;
constexpr auto kByCopies = PipeAtRandom<HostForm::kCopied, HostForm::kCodedCopied>;

TEST_P(EveryRankCount, GetsThemFromTheCopyEnginesToo) {
  EXPECT_THAT(OnRanks(GetParam(), kByCopies, /*has_pipeline=*/true), Each(""));
}

TEST_P(EveryRankCount, GetsThemFromThePipelineToo) {
  EXPECT_THAT(OnRanks(GetParam(), kByKernel, /*has_pipeline=*/true), Each(""));
}

TEST_P(EveryRankCount, KeepsThePipelineWithinItsRingsAtAnySize) {
  for (const int blocks : {1, 16, 64}) {
    for (size_t bytes = 1; bytes < size_t{1} << 36; bytes += bytes / 2 + 1) {
      const Grid grid = PipelineGridFor({HostForm::kCoded, blocks}, bytes, GetParam());
      EXPECT_THAT(grid.blocks, AllOf(Ge(1), Le(blocks), Le(RingsOfARank(GetParam()))));
      EXPECT_THAT(grid.warps, AllOf(Ge(1), Le(kMostChunkTiles)));
    }
  }
}

TEST_P(EveryRankCount, PinsAtMost32MiBForEachRank) {
  const EngineOptions all = {
      .ranks = GetParam(), .capacity = tuner::kMostHostBytes, .has_pipeline = true};
  EXPECT_LE(all.ExchangeSize(), (size_t{32} << 20) * GetParam());
}

// Every pattern of bf16 beside others of its size, and then random bits.
absl::Status CompareForms(bootstrap::Channel&, const std::shared_ptr<Exchange>& exchange,
                          const EngineOptions& options) {
  const auto engine = Engine::Open(FakeDriver(), exchange, options).value();
  std::mt19937 random(options.rank);
  std::vector<uint16_t> input(1 << 17);
  for (size_t i = 0; i < input.size(); ++i)
    input[i] = i <= 0xFFFF ? i + size_t{130} * options.rank : random();
  CUstream stream = nullptr;
  FakeDriver().cuStreamCreate(&stream, 0);
  std::vector<uint16_t> whole = input;
  std::vector<uint16_t> raw = input;
  std::vector<uint16_t> coded = input;
  std::vector<uint16_t> copied = input;
  absl::Status status;
  const auto sum = [&](uint16_t* data, size_t bytes, HostForm form) {
    const auto address = reinterpret_cast<CUdeviceptr>(data);
    status.Update(
        engine->Enqueue({address, address, bytes, ElementType::kBfloat16}, {form, 3}, stream));
  };
  for (size_t at = 0; at < whole.size(); at += kCapacity / 2)
    sum(&whole[at], kCapacity, HostForm::kOneShot);
  sum(raw.data(), 2 * raw.size(), HostForm::kPipelined);
  sum(coded.data(), 2 * coded.size(), HostForm::kCoded);
  sum(copied.data(), 2 * copied.size(), HostForm::kCodedCopied);
  status.Update(AwaitStream(FakeDriver(), stream, 150s));
  if (coded == input || coded != raw || coded != whole || coded != copied)
    status.Update(absl::DataLossError("they differ"));
  return status;
}

TEST(Pipeline, GivesTheSameBitsCodedAndRawAsTheOtherForms) {
  for (const int ranks : {2, 3})
    EXPECT_THAT(OnRanks(ranks, CompareForms, /*has_pipeline=*/true), Each(""));
}

TEST(Pipeline, GivesWrongSumsIfItDoesNotWait) {
  const test::ScopedVariable fault("KERNEL_FAULT", "hasty");
  for (const auto sums : {kByKernel, kByCopies})
    EXPECT_THAT(OnRanks(3, sums, /*has_pipeline=*/true), testing::Contains(HasSubstr("was wrong")));
}

TEST(Pipeline, IsCheckedAtTheStart) {
  EXPECT_THAT(OnRanks(2, Start, /*has_pipeline=*/true), Each(""));
  const test::ScopedVariable fault("KERNEL_FAULT", "coded");
  EXPECT_THAT(OnRanks(2, Start, /*has_pipeline=*/true), Each(HasSubstr("its check failed")));
}

TEST(Pipeline, EndsOnAnAbort) {
  const EngineOptions options = {
      .rank = 0, .ranks = 2, .has_pipeline = true, .has_copy_engines = true};
  const size_t size = options.ExchangeSize();
  for (const HostForm form : {HostForm::kPipelined, HostForm::kCopied}) {
    const auto engine =
        Engine::Open(FakeDriver(), *Exchange::Map(Exchange::NewFile(size).get(), size, 0), options)
            .value();
    CheckedSums check(FakeDriver(), 0, 2);
    ASSERT_TRUE(check.Allocate(kCapacity, 1).ok());
    const CheckedSums::Case cases[] = {{ElementType::kFloat, 2000}};
    ASSERT_TRUE(check.Fill(cases, 1).ok());
    for (int call = 0; call < 2; ++call)
      ASSERT_TRUE(engine->Enqueue(check.sums()[0], {form, 4}, check.stream()).ok());
    EXPECT_FALSE(AwaitStream(FakeDriver(), check.stream(), 100ms).ok());
    engine->Abort();
    EXPECT_TRUE(AwaitStream(FakeDriver(), check.stream(), 60s).ok());
  }
}

TEST(Exchange, TakesItsPagesAtOnceOnlyOnANodeWhereItCanRun) {
  const auto allocated = [](int node) {
    struct stat status = {};
    fstat(Exchange::NewFile(1 << 20, node).get(), &status);
    return status.st_blocks * 512;
  };
  for (const int node : UsableNumaNodes()) EXPECT_GE(allocated(node), 1 << 20);
  EXPECT_EQ(allocated(kMostNumaNodes), 0);
}

TEST(Bfloat16, RoundsTiesToEvenAndKeepsWhatIsNotFinite) {
  const auto narrow = [](unsigned bits) {
    return Bfloats<CpuWarp>::Narrow(CpuWarp::AsFloat(bits));
  };
  EXPECT_EQ(narrow(0x3F808000), 0x3F80);
  EXPECT_EQ(narrow(0x3F818000), 0x3F82);
  EXPECT_EQ(narrow(0x3F808001), 0x3F81);
  EXPECT_EQ(narrow(0x80000000), 0x8000);
  EXPECT_EQ(narrow(0x7F7FFFFF), 0x7F80);
  EXPECT_EQ(narrow(0xFF800000), 0xFF80);
  EXPECT_EQ(narrow(0x7FFFFFFF), 0x7FFF);
  EXPECT_EQ(narrow(0x7F800001), 0x7FFF);
}

TEST(Samples, UseEveryBitOfTheFractionAndTheSign) {
  for (unsigned type = 0; type < 3; ++type) {
    const SampleFormat format = SampleFormatOf(type);
    unsigned varying = 0;
    for (unsigned i = 0; i < 100; ++i)
      varying |= SampleInput(format, 1, 0, i) ^ SampleInput(format, 1, 0, 0);
    const unsigned wanted = ((1U << format.fraction_bits) - 1) | 1U << format.fraction_bits
                                                                    << format.exponent_bits;
    EXPECT_EQ(varying & wanted, wanted);
  }
}

}  // namespace
}  // namespace nccl_gate::allreduce
