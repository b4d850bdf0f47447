#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include "cli/doctor/settings_advice.h"
#include "core/settings/conf_file.h"
#include "core/settings/settings_reader.h"
#include "tests/support/sandbox.h"
#include "tests/support/scoped_variable.h"

namespace nccl_gate::test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using namespace std::string_literals;

UserSettings Parse(const std::string& contents, int version = 0) {
  UserSettings settings;
  ApplyConfFile(contents, "nccl.conf", version, settings);
  return settings;
}

std::vector<std::string> Advise(const std::string& contents, int version = 0,
                                const Machine& machine = {}, const Plan& plan = {}) {
  return SettingsAdvice(Parse(contents, version),
                        {.machine = machine, .library = Library{.version = version}}, plan);
}

std::string Value(const UserSettings& settings, const char* name) {
  const UserSetting* setting = settings.Find(name);
  return setting == nullptr ? "unset" : setting->value;
}

TEST(SettingsAdvice, KnowsWhichReleaseTakesAValue) {
  for (const auto& [line, before, from] :
       {std::tuple{"NCCL_P2P_LEVEL=P2C\n", 22602, 22703}, {"NCCL_DEBUG=INFO \n", 22809, 23007}}) {
    EXPECT_THAT(Advise(line, before), Contains(HasSubstr("NCCL_"))) << line;
    EXPECT_THAT(Advise(line, from), IsEmpty()) << line;
  }
}

TEST(UserSettings, ParsesNumbersAsNcclDoes) {
  const std::pair<const char*, std::optional<int64_t>> cases[] = {
      {"1", 1},     {" -2 ", -2},       {"0x10", 16},
      {"010", 8},   {"4M", 4},          {"true", 0},
      {"\"1\"", 0}, {"", std::nullopt}, {"99999999999999999999", std::nullopt}};
  for (const auto& [text, number] : cases) {
    EXPECT_EQ(Parse("NCCL_X="s + text).Integer("NCCL_X"), number) << text;
  }
  EXPECT_EQ(Parse("").Integer("NCCL_X"), std::nullopt);
}

TEST(ConfFile, FollowsTheRelease) {
  EXPECT_EQ(Value(Parse("NCCL_X=a\r\n", 22907), "NCCL_X"), "a\r");
  EXPECT_EQ(Value(Parse("NCCL_X=a\r\n", 23003), "NCCL_X"), "a");
  const std::string long_comment = std::string(4095, '#') + "NCCL_X=1\n";
  EXPECT_EQ(Value(Parse(long_comment, 22907), "NCCL_X"), "unset");
  EXPECT_EQ(Value(Parse(long_comment, 23003), "NCCL_X"), "1");
  EXPECT_EQ(Value(Parse("NCCL_X=" + std::string(2000, 'a')), "NCCL_X").size(), 1023);
}

TEST(ConfFile, NamesEachLineThatNcclIgnores) {
  const std::pair<std::string, const char*> cases[] = {
      {"export NCCL_P2P_DISABLE=1", "remove `export`"},
      {"\xEF\xBB\xBFNCCL_P2P_DISABLE=1", "byte-order mark"},
      {"  NCCL_P2P_DISABLE=1", "indented"},
      {"NCCL_P2P_DISABLE = 1", "space before"},
      {"NCCL_P2P_DISABLE: 1", "no `=`"},
      {"nccl_p2p_disable=1", "upper case"},
      {"ENV NCCL_P2P_DISABLE=1", "not just a name"},
      {"# a comment\rNCCL_P2P_DISABLE=1\r", "CR alone"},
      {"\xFF\xFEN\0C\0C\0L\0_\0X\0=\0001\0\n\0"s, "UTF-16"}};
  for (const auto& [contents, remark] : cases) {
    const UserSettings settings = Parse(contents);
    EXPECT_THAT(settings.values, IsEmpty()) << contents;
    EXPECT_THAT(settings.file_problems, ElementsAre(HasSubstr(remark))) << contents;
  }
}

TEST(SettingsReader, TakesTheEnvironmentThenOneUserFileThenTheSystems) {
  const Sandbox sandbox;
  const std::string system = sandbox.Write("etc", "NCCL_A=system\nNCCL_B=system\nNCCL_C=system\n");
  sandbox.Write("home/.nccl.conf", "NCCL_A=home\nNCCL_B=home\nNCCL_C=home\n");
  const ScopedVariable variables[] = {
      {"HOME", sandbox.Path("home")}, {"NCCL_A", ""}, {"NCCL_CONF_FILE", std::nullopt}};
  EXPECT_EQ(Value(ReadUserSettings(23003, system), "NCCL_A"), "");
  EXPECT_EQ(Value(ReadUserSettings(23003, system), "NCCL_B"), "home");
  EXPECT_EQ(Value(ReadUserSettings(22907, system), "NCCL_B"), "system");
  EXPECT_THAT(ReadUserSettings(22907, system).file_problems, Contains(HasSubstr("not in $HOME")));

  const ScopedVariable named("NCCL_CONF_FILE", sandbox.Write("named", "\nNCCL_B=named"));
  const UserSettings settings = ReadUserSettings(0, system);
  EXPECT_EQ(Value(settings, "NCCL_B"), "named");
  EXPECT_EQ(settings.values.at("NCCL_B").source, sandbox.Path("named line 2"));
  EXPECT_EQ(Value(settings, "NCCL_C"), "system");
  EXPECT_EQ(Value(ReadUserSettings(22203, system), "NCCL_B"), "system");
}

TEST(SettingsReader, ReportsAFileThatItCannotRead) {
  const Sandbox sandbox;
  const ScopedVariable home("HOME", std::nullopt);
  ASSERT_EQ(mkfifo(sandbox.Path("pipe").c_str(), 0600), 0);
  sandbox.Write("huge", std::string(2 << 20, '#'));
  for (const char* name : {"missing", "pipe", "huge"}) {
    const ScopedVariable named("NCCL_CONF_FILE", sandbox.Path(name));
    EXPECT_THAT(ReadUserSettings(0, sandbox.Path("etc")).file_problems,
                ElementsAre(HasSubstr(name)));
  }
}

TEST(SettingsAdvice, NamesWhatNcclMisreads) {
  const std::pair<const char*, const char*> cases[] = {
      {"NCCL_P2P_DISABLE=true", "reads that as 0"},
      {"NCCL_NVLS_ENABLE=\"1\"", "reads that as 0"},
      {"NCCL_BUFFSIZE=8M", "reads that as 8"},
      {"NCCL_IB_TIMEOUT=022", "reads that as 18"},
      {"NCCL_P2P_DISABLE=2", "1 only"},
      {"NCCL_P2P_LEVEL=nvl", "upper case"},
      {"NCCL_DEBUG=1", "no such level"},
      {"NCCL_SOCKET_IFNAME=\"eth0\"", "quotes"},
      {"NCCL_SOCKET_IFNAME=eth0\r\n", "carriage return"},
      {"NCCL_SOCKET_IFNAME=eth0 ", "white space"},
      {"NCCL_SOCKET_IFNAME=eth0 # fast", "comment"},
      {"NCCL_DEBUG_FILE=$HOME/log", "expands neither"},
      {"NCCL_P2P_DISABLED=1", "it has NCCL_P2P_DISABLE"},
      {"NCCL_NVLS_DISABLE=1", "it has NCCL_NVLS_ENABLE"},
      {"NCCL_ENV_PLUGIN=gate", "came with 2.28.7"},
      {"NCCL_ALGO=Ring\nNCCL_ALGO=Tree", "the first value stands"}};
  for (const auto& [contents, remark] : cases) {
    EXPECT_THAT(Advise(contents, 22705), ElementsAre(HasSubstr(remark))) << contents;
  }
}

TEST(SettingsAdvice, IsSilentOnWhatWorksAsMeant) {
  EXPECT_THAT(Advise("\xEF\xBB\xBF# NCCL_DEBUG=INFO\n\n  # NCCL_X=1\nTORCH_NCCL_BLOCKING_WAIT=1\n"
                     "NCCL_IB_DISABLE=1 # no fabric\nNCCL_PXN_DISABLE= 1\r\nNCCL_DEBUG=info\n"
                     "NCCL_SOCKET_IFNAME=^docker0,lo\nNCCL_P2P_LEVEL=2\nNCCL_VERSION=2.27.5-1\n"
                     "NCCL_BUFFSIZE=0x400000\nNCCL_GATE_MODE=fix\nNCCL_ALGO=\nNCCL_GIN_ENABLE=0\n",
                     22705),
              IsEmpty());
}

TEST(SettingsAdvice, CallsASwitchNeedlessOnlyAfterATrial) {
  const Feature works{.claimed = true, .trial = {.state = State::kWorks}};
  Machine machine{
      .gpus = {{}, {}}, .links = {{.second = 1, .p2p = works}}, .multicast = works.trial};
  for (Gpu& gpu : machine.gpus) gpu.features.fill(works);
  for (const char* line :
       {"NCCL_P2P_DISABLE=1", "NCCL_P2P_LEVEL=LOC", "NCCL_SHM_DISABLE=1", "NCCL_CUMEM_ENABLE=0",
        "NCCL_CUMEM_HOST_ENABLE=0", "NCCL_NVLS_ENABLE=0"}) {
    EXPECT_THAT(Advise(line, 0, machine), ElementsAre(HasSubstr("does not need it"))) << line;
    EXPECT_THAT(Advise(line, 0, {.gpus = {{}, {}}}), IsEmpty()) << line;
  }
  Plan plan;
  plan.Add(Handling::kRepair, {Cause("ipc-broken")});
  EXPECT_THAT(Advise("NCCL_P2P_DISABLE=1", 0, machine, plan), IsEmpty());
  machine.links[0].p2p.trial.state = State::kBroken;
  EXPECT_THAT(Advise("NCCL_P2P_DISABLE=1", 0, machine), IsEmpty());
}

}  // namespace
}  // namespace nccl_gate::test
