#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/common/library_search.h"
#include "core/elf/library_file.h"
#include "core/policy/policy.h"
#include "tests/core/elf/library_image.h"
#include "tests/support/sandbox.h"
#include "tests/support/scoped_variable.h"

namespace nccl_gate::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

TEST(LibraryFile, ReadsAReleasedNccl) {
  if (access(REAL_NCCL, R_OK) != 0) GTEST_SKIP() << "needs scripts/fetch-deps.sh DIR nccl";
  const auto library = ReadLibraryFile(REAL_NCCL);
  ASSERT_TRUE(library.ok()) << library.status();
  EXPECT_EQ(library->version, 22705);
  EXPECT_EQ(library->cuda_version, 12090);
  EXPECT_THAT(library->architectures, testing::IsSupersetOf({70, 80, 90, 100, 120}));
  EXPECT_THAT(library->ptx_architectures, ElementsAre(120));
}

TEST(LibraryFile, TakesTargetsFromTheCollectivesAndPtxFromTheirObjects) {
  const Sandbox sandbox;
  const auto library = ReadLibraryFile(sandbox.Write(
      "lib", LibraryImage("NCCL version 2.26.2-vendor+cuda12.2",
                          FatBinary({100}) + FatBinary({90, 80}, {}, 64) + FatBinary({120}),
                          FatBinary({80, 90}, {90}))));
  ASSERT_TRUE(library.ok()) << library.status();
  EXPECT_EQ(library->version, 22602);
  EXPECT_EQ(library->cuda_version, 12020);
  EXPECT_THAT(library->architectures, ElementsAre(80, 90));
  EXPECT_THAT(library->ptx_architectures, ElementsAre(90));
}

TEST(LibraryFile, FindsTheVersionAcrossReads) {
  const Sandbox sandbox;
  for (size_t padding = 32768 - 60; padding < 32768; ++padding) {
    const std::string constants = std::string("NCCL version %d") + std::string(padding, '\0') +
                                  "NCCL version 2.30.7+cuda13.3";
    const auto library = ReadLibraryFile(sandbox.Write("lib", LibraryImage(constants)));
    ASSERT_TRUE(library.ok()) << padding;
    EXPECT_EQ(library->cuda_version, 13030);
  }
}

TEST(LibraryFile, RejectsWhatIsNoNccl) {
  const Sandbox sandbox;
  const std::string image = LibraryImage("NCCL version 2.27.5+cuda12.9", FatBinary({90}));
  ASSERT_EQ(mkfifo(sandbox.Path("pipe").c_str(), 0600), 0);
  for (const std::string& path :
       {sandbox.Path("missing"), sandbox.root(), sandbox.Path("pipe"), sandbox.Write("empty", ""),
        sandbox.Write("cut", image.substr(0, image.size() - 1)),
        sandbox.Write("other", LibraryImage("zlib 1.3"))}) {
    EXPECT_THAT(std::string(ReadLibraryFile(path).status().message()), HasSubstr(path));
  }
}

Machine MachineWith(int driver, const std::vector<int>& architectures) {
  Machine machine{.driver_cuda_version = driver};
  for (const int architecture : architectures)
    machine.gpus.push_back({.architecture = architecture});
  return machine;
}

std::vector<PlannedFinding> Try(const Machine& machine, const Library& library) {
  Plan plan;
  JudgeLibrary(machine, library, plan);
  return plan.findings;
}

MATCHER_P3(Says, handling, cause, package, "") {
  *result_listener << arg.finding.Line();
  return arg.handling == handling && arg.finding.cause == cause &&
         arg.finding.action.find(package) != std::string::npos;
}

// As read from NVIDIA's wheels.
const Library k2215{"", 22105, 12040, {50, 60, 61, 70, 80, 90}, {90}};
const Library k2262{"", 22602, 12020, {50, 60, 61, 70, 80, 90}, {90}};
const Library k2275{"", 22705, 12090, {50, 60, 61, 70, 80, 90, 100, 120}, {120}};
const Library k2289{"", 22809, 13000, {75, 80, 90, 100, 110, 120}, {120}};

TEST(LibraryRules, AcceptsWhatRuns) {
  EXPECT_THAT(Try(MachineWith(12020, {89}), k2275), IsEmpty()) << "an older minor driver";
  EXPECT_THAT(Try(MachineWith(12080, {100}), k2262), IsEmpty()) << "through PTX";
  EXPECT_THAT(Try(MachineWith(13000, {103, 121}), k2289), IsEmpty()) << "same generation";
}

TEST(LibraryRules, SaysNothingAboutTheUnknown) {
  EXPECT_THAT(Try(MachineWith(12020, {120}), {}), IsEmpty());
  EXPECT_THAT(Try(MachineWith(0, {0}), k2289), IsEmpty());
}

TEST(LibraryRules, RefusesALibraryWithoutCodeForOneGpu) {
  EXPECT_THAT(Try(MachineWith(13000, {90, 70, 70}), k2289),
              ElementsAre(Says(Handling::kRefuse, Cause("library-unfit"), "nccl-cu12>=2.28.9")));
}

TEST(LibraryRules, KnowsWorkstationBlackwell) {
  EXPECT_THAT(Try(MachineWith(12080, {120}), k2215),
              ElementsAre(Says(Handling::kRefuse, Cause("library-unfit"), "nccl-cu12>=2.27.5")));
  EXPECT_THAT(Try(MachineWith(12080, {120}), k2262),
              ElementsAre(Says(Handling::kWarn, Cause("library-unfit"), "nccl-cu12>=2.27.5")));
  EXPECT_THAT(Try(MachineWith(13000, {120, 121}), k2262),
              ElementsAre(Says(Handling::kRefuse, Cause("library-unfit"), "nccl-cu12>=2.27.5")));
  EXPECT_THAT(Try(MachineWith(12080, {120}), k2275), IsEmpty());
}

TEST(LibraryRules, RefusesADriverThatIsTooOld) {
  EXPECT_THAT(Try(MachineWith(12020, {89}), k2289),
              ElementsAre(Says(Handling::kRefuse, Cause("driver-too-old"), "nccl-cu12>=2.28.9")));
  EXPECT_THAT(Try(MachineWith(11080, {80}), k2262),
              ElementsAre(Says(Handling::kRefuse, Cause("driver-too-old"), "'nvidia-nccl-cu11'")));
  EXPECT_THAT(Try(MachineWith(12020, {90}), {"", 22705, 12090, {80}, {80}}),
              ElementsAre(Says(Handling::kRefuse, Cause("driver-too-old"), "upgrade the driver")));
}

TEST(LibrarySearch, ListsEachFileOnceAndFindsTheFitOne) {
  const Sandbox sandbox;
  const std::string wheel =
      sandbox.Write("my env/lib/python3.12/site-packages/nvidia/nccl/lib/libnccl.so.2",
                    LibraryImage("NCCL version 2.28.9+cuda13.0", FatBinary({90})));
  chmod(sandbox.Write("my env/bin/python3", "").c_str(), 0700);
  sandbox.Write("my env/pyvenv.cfg", "");
  const std::string junk = sandbox.Write("junk/libnccl.so.2", "junk");
  const std::string conda = sandbox.Write(
      "conda/lib/libnccl.so.2", LibraryImage("NCCL version 2.27.5+cuda12.9", FatBinary({70, 90})));
  ASSERT_EQ(symlink("junk", sandbox.Path("alias").c_str()), 0);
  const ScopedVariable variables[] = {
      {"PATH", sandbox.Path("my env/bin")},
      {"LD_LIBRARY_PATH", sandbox.Path("junk") + "::" + sandbox.Path("alias")},
      {"CONDA_PREFIX", sandbox.Path("conda")},
      {"HOME", std::nullopt},
      {"VIRTUAL_ENV", std::nullopt},
      {"PYTHONPATH", std::nullopt}};

  std::vector<std::string> paths = InstalledNcclPaths();
  paths.resize(3);  // The machine's own follow.
  EXPECT_THAT(paths, ElementsAre(wheel, junk, conda));
  EXPECT_EQ(FindFitLibrary(MachineWith(13000, {90})).value_or(Library{}).path, wheel);
  EXPECT_EQ(FindFitLibrary(MachineWith(13000, {70})).value_or(Library{}).path, conda);
  EXPECT_EQ(FindFitLibrary(MachineWith(13000, {20})), std::nullopt);
}

class LayeredEnvironment : public testing::Test {
 protected:
  std::string InstallNccl(const std::string& packages) const {
    return sandbox_.Write(packages + "/nvidia/nccl/lib/libnccl.so.2", "");
  }

  void Configure(const std::string& system_packages) const {
    chmod(sandbox_.Write("env/bin/python3", "").c_str(), 0700);
    sandbox_.Write("env/pyvenv.cfg", "home = " + sandbox_.Path("base = 1/bin") +
                                         "\r\ninclude-system-site-packages = " + system_packages);
  }

  std::string FirstFound() const {
    const ScopedVariable variables[] = {{"PATH", sandbox_.Path("env/bin")},
                                        {"LD_LIBRARY_PATH", sandbox_.Path("system")},
                                        {"HOME", sandbox_.Path("user")},
                                        {"VIRTUAL_ENV", std::nullopt},
                                        {"PYTHONPATH", std::nullopt}};
    return InstalledNcclPaths().at(0);
  }

  Sandbox sandbox_;
  std::string system_ = sandbox_.Write("system/libnccl.so.2", "");
};

TEST_F(LayeredEnvironment, SeesItsBaseOnlyIfItWasMadeTo) {
  const std::string base = InstallNccl("base = 1/local/lib/python3.12/dist-packages");
  Configure("false");
  EXPECT_EQ(FirstFound(), system_);
  Configure("True");
  EXPECT_EQ(FirstFound(), base);
  const std::string users = InstallNccl("user/.local/lib/python3.12/site-packages");
  EXPECT_EQ(FirstFound(), users);
  const std::string own = InstallNccl("env/lib/python3.12/site-packages");
  EXPECT_EQ(FirstFound(), own);
}

TEST_F(LayeredEnvironment, FollowsPathFiles) {
  Configure("false");
  const std::string site = "env/lib/python3.12/site-packages/";
  const std::string absolute = InstallNccl("other packages");
  const std::string relative = InstallNccl(site + "more");
  InstallNccl(site + "#more");
  sandbox_.Write(site + ".hidden.pth", "more");
  sandbox_.Write(site + "b.pth", "#more\nimport more\n\ngone\n");
  EXPECT_EQ(FirstFound(), system_);
  sandbox_.Write(site + "c.pth", "\xEF\xBB\xBF" + sandbox_.Path("other packages") + " \r\n");
  EXPECT_EQ(FirstFound(), absolute);
  sandbox_.Write(site + "a.pth", "more");
  EXPECT_EQ(FirstFound(), relative);
}

}  // namespace
}  // namespace nccl_gate::test
