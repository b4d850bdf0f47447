// `nccl-gate tune` as installed, with its measuring process, over an NCCL and a driver that work
// on host memory. Nothing here depends on how long a call takes.

#include <gmock/gmock.h>

#include "core/base/file.h"
#include "core/base/process.h"
#include "core/base/text.h"
#include "core/profile/profile.h"
#include "tests/support/sandbox.h"

namespace nccl_gate {
namespace {

using testing::HasSubstr;
using testing::Not;

class TuneCommand : public testing::Test {
 protected:
  Completed Run(std::vector<std::string> arguments) const {
    arguments.insert(arguments.begin(), {test::BuildPath("bin/nccl-gate"), "tune"});
    return RunCommand({arguments, environment_}, std::chrono::seconds(150)).value();
  }

  // A setting that wins by chance is tried at large sizes, which this NCCL takes minutes for.
  Completed Tune(std::vector<std::string> arguments, const char* settings = "none") const {
    arguments.insert(arguments.end(),
                     {"-o", profile_, "--max-size", "1K", "--runs", "2", "--settings", settings});
    return Run(arguments);
  }

  test::Sandbox sandbox_;
  std::string profile_ = sandbox_.Path("profile.json");
  EnvironmentChanges environment_ = {
      {"LD_LIBRARY_PATH", test::BuildPath("tests/tuner/host-memory")},
      {"NCCL_GATE_LIBRARY", test::BuildPath("tests/tuner/host-memory/libnccl.so.2")},
      {"NCCL_GATE_CACHE_DIR", sandbox_.Path("cache")},
      {"NCCL_GATE_MODE", std::nullopt},
      {"ASAN_OPTIONS", "verify_asan_link_order=0"}};
};

TEST_F(TuneCommand, ChecksEveryCollectiveAndWritesAProfileAndAChart) {
  const Completed run =
      Tune({"--collectives", "broadcast,reduce,allgather,reducescatter,allreduce"});
  ASSERT_EQ(run.status, 0) << run.errors;
  EXPECT_THAT(run.errors, AllOf(HasSubstr("100% done"), Not(HasSubstr("failed"))));
  EXPECT_THAT(run.output, testing::ContainsRegex("reducescatter .*\n +1 KiB +ring/ll "));
  const tuner::Fingerprint measured = *tuner::ReadProfile(profile_).value().measured_under;
  EXPECT_EQ(measured.nccl, "2.30.7");
  EXPECT_EQ(measured.ranks, 3);
  EXPECT_THAT(ReadFile(sandbox_.Path("profile.svg"), kMiB).value(), HasSubstr("allgather: time"));
}

TEST_F(TuneCommand, LeavesOutAChoiceThatFails) {
  for (const auto& [fault, reason] :
       {std::pair("wrong", "the result was wrong"), std::pair("hang", "no answer in 4 s"),
        std::pair("crash", "rank [01]: killed by signal 9")}) {
    environment_["TREE_FAULT"] = fault;
    const Completed run =
        Tune({"--collectives", "allreduce", "--devices", "0,2", "--timeout", "4"});
    ASSERT_EQ(run.status, 0) << run.errors;
    EXPECT_THAT(run.errors,
                testing::ContainsRegex("tree/simple failed at allreduce 1 KiB and is left out: " +
                                       std::string(reason)));
    EXPECT_THAT(ReadFile(profile_, kMiB).value(), Not(HasSubstr("tree")));
  }
}

TEST_F(TuneCommand, LeavesOutASettingWithWrongSums) {
  environment_["WRONG_WITH"] = "NCCL_NTHREADS";
  const Completed run = Tune({"--collectives", "allreduce"}, "threads");
  ASSERT_EQ(run.status, 0) << run.errors;
  EXPECT_THAT(run.output,
              testing::ContainsRegex("NCCL_NTHREADS=256 +failed: the result was wrong"));
  EXPECT_THAT(tuner::ReadProfile(profile_).value().settings, testing::IsEmpty());
}

TEST_F(TuneCommand, MeasuresAgainstTheUsersOwnTuner) {
  const std::string vendor = test::BuildPath("tests/tuner/lib/libnccl-tuner-acme4.so");
  const auto is_the_default = testing::ContainsRegex("1 KiB +tree/simple ");
  environment_["NCCL_TUNER_PLUGIN"] = vendor;
  EXPECT_THAT(Tune({"--collectives", "allreduce"}).output, is_the_default);

  environment_["NCCL_TUNER_PLUGIN"] = std::nullopt;
  sandbox_.Write("libnccl-tuner.so", ReadFile(vendor, kGiB).value());
  *environment_["LD_LIBRARY_PATH"] += ":" + sandbox_.root();
  EXPECT_THAT(Tune({"--collectives", "allreduce"}).output, is_the_default);
}

TEST_F(TuneCommand, KeepsTheOldProfileWhenItCannotMeasure) {
  sandbox_.Write("profile.json", "old");
  environment_["NCCL_GATE_MODE"] = "report";
  const Completed run = Tune({});
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(run.errors, HasSubstr("NCCL_GATE_MODE must be fix or strict"));
  EXPECT_EQ(ReadFile(profile_, kMiB).value(), "old");
}

TEST_F(TuneCommand, RefusesBadArguments) {
  const std::pair<std::vector<std::string>, const char*> cases[] = {
      {{"--devices", "0,7"}, "there is no GPU 7 among the 3 visible"},
      {{"--devices", "0"}, "at least two"},
      {{"--collectives", "alltoall"}, "unknown collective \"alltoall\""},
      {{"--min-size", "1M"}, "--min-size is above --max-size"},
      {{"--min-size", "0"}, "--min-size: sizes go from"},
      {{"--min-size", "big"}, "\"big\" is not a whole number"},
      {{"--chart", sandbox_.Path("absent/chart.svg")}, "No such file or directory"},
      {{"--chart", sandbox_.root()}, "is a directory"},
      {{"--chart", profile_}, "name the same file"},
  };
  for (const auto& [arguments, error] : cases) {
    const Completed run = Tune(arguments);
    EXPECT_EQ(run.status, 2) << error;
    EXPECT_THAT(run.errors, HasSubstr(error));
    EXPECT_FALSE(ReadFile(profile_, kMiB).ok());
  }
}

TEST_F(TuneCommand, ShowsRulesOrTheirFirstError) {
  const Completed good = Run({"--show", test::SourcePath("tests/core/profile/samples/rules.csv")});
  EXPECT_EQ(good.status, 0);
  EXPECT_THAT(good.output,
              HasSubstr("\nbroadcast, 1024 to 1048576 bytes: ring/ll128, 8 channels\n"));
  const Completed bad = Run({"--show", sandbox_.Write("bad.csv", "\nreduce,0,1,ring,ll,1,1")});
  EXPECT_EQ(bad.status, 2);
  EXPECT_THAT(bad.errors, HasSubstr("bad.csv: line 2: expected 8 to 10 fields"));
}

}  // namespace
}  // namespace nccl_gate
