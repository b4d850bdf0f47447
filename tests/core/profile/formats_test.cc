#include <gmock/gmock.h>
#include <sys/stat.h>

#include <nlohmann/json.hpp>

#include "absl/strings/str_replace.h"
#include "core/base/file.h"
#include "core/profile/byte_size.h"
#include "core/profile/profile_json.h"
#include "tests/support/sandbox.h"

namespace nccl_gate::tuner {

void PrintTo(const Rule& rule, std::ostream* out) { *out << Describe(rule); }

namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::string Sample(const std::string& name) {
  return ReadFile(test::SourcePath("tests/core/profile/samples/" + name), kMaxProfileBytes).value();
}

std::vector<Rule> RulesOf(std::string_view text) {
  const absl::StatusOr<Profile> profile = ParseProfile(text);
  EXPECT_TRUE(profile.ok()) << profile.status() << " in " << text;
  return profile.value_or(Profile{}).rules;
}

std::string ErrorOf(std::string_view text) {
  return std::string(ParseProfile(text).status().message());
}

std::string Utf16(std::string_view text, bool little_endian) {
  std::string wide = little_endian ? "\xff\xfe" : "\xfe\xff";
  for (const char letter : text) {
    wide += little_endian ? std::string{letter, 0} : std::string{0, letter};
  }
  return wide;
}

TEST(ProfileJson, ReadsAndWritesTheStoredSchema1File) {
  const std::string stored = Sample("profile-schema-1.json");
  const Profile profile = ParseProfile(stored).value();
  EXPECT_EQ(profile.measured_under,
            (Fingerprint{"2.30.7", 2, 1, "NVIDIA H100", "NCCL_CUMEM_ENABLE=0", ""}));
  EXPECT_THAT(profile.rules,
              ElementsAre(Rule{Collective::kAllReduce, 786432, 1572863,
                               Choice{Algorithm::kRing, Protocol::kSimple, 2}, kAny, kAny, 1, kAny},
                          Rule{Collective::kAllGather, 0, kNoSizeLimit,
                               Choice{Algorithm::kPat, Protocol::kSimple}, 1, 2, kAny, 0}));
  EXPECT_EQ(nlohmann::json::parse(ProfileToJson(profile)), nlohmann::json::parse(stored));
}

TEST(ProfileJson, KeepsOddNamesAndAnEmptyListOfRules) {
  const Fingerprint odd = {"2.21.5", 8, 1, "A \"B\" \\ C\n", "", "NCCL_NET=ü"};
  EXPECT_EQ(ParseProfile(ProfileToJson({odd})).value(), (Profile{odd, {}}));
}

TEST(ProfileJson, ReadsWhatEditorsSave) {
  const std::string stored = Sample("profile-schema-1.json");
  for (const std::string& text :
       {"\xef\xbb\xbf" + stored, Utf16(stored, true), Utf16(stored, false),
        Utf16(stored, true).substr(2), Utf16(stored, false).substr(2),
        // A comment with characters whose low bytes are a line end and a quote.
        Utf16("// ", true) + "\x0a\x01\x22\x20" + Utf16("\n" + stored, true).substr(2),
        "// for the test rack\n" + stored, absl::StrReplaceAll(stored, {{"\n", "\r\n"}}),
        absl::StrReplaceAll(stored, {{"786432", "786432.0"}, {"\"ring\"", "\"Ring\""}})}) {
    EXPECT_EQ(RulesOf(text), RulesOf(stored));
  }
}

TEST(ProfileJson, SaysWhatIsWrong) {
  const std::tuple<const char*, const char*, const char*> cases[] = {
      {"\"schema\": 1", "\"schema\": 2", "it has schema 2, and this nccl-gate reads schema 1"},
      {"\"schema\": 1,", "", "\"schema\" is missing"},
      {"\"channels\"", "\"chanels\"", "rule 1: unknown key \"chanels\""},
      {"\"channels\": 2", "\"channels\": 128", "rule 1: channels must be 1 to 64"},
      {"\"channels\": 2", "\"channels\": 2, \"channels\": 4", "\"channels\" is given twice"},
      {"\"channels\": 2", "\"channels\": 2.5", "\"channels\" must be a whole number"},
      {"\"pat\"", "\"mesh\"", "rule 2: unknown algorithm \"mesh\""},
      {"786432", "-5", "rule 1: \"min_bytes\" must be a whole number of bytes"},
      {"786432", "1e999", "overflow"},
      {"786432", "9999999", "rule 1: the smallest size, 9999999, is above"},
      {"\"2.30.7\"", "23007", "measured_under: \"nccl\" must be a string"},
      {"\"rules\": [", "\"rules\": [7,", "rule 1: expected an object"},
      {"\"nodes\": 1,\n", "\"nodes\": 1\n", "line 7"},
  };
  for (const auto& [from, to, error] : cases) {
    EXPECT_THAT(ErrorOf(absl::StrReplaceAll(Sample("profile-schema-1.json"), {{from, to}})),
                HasSubstr(error));
  }
}

TEST(ProfileJson, RefusesEveryTruncation) {
  const std::string stored = Sample("profile-schema-1.json");
  for (size_t size = 0; size + 1 < stored.size(); ++size) {
    EXPECT_FALSE(ParseProfile(stored.substr(0, size)).ok()) << size;
  }
}

TEST(ProfileJson, RefusesDeepNesting) {
  EXPECT_THAT(ErrorOf("{\"rules\": " + std::string(100000, '[') + std::string(100000, ']') + "}"),
              HasSubstr("nested too deeply"));
}

TEST(CsvRules, LimitsTheNumberAndLengthOfLines) {
  const std::string row = "allreduce,0,1024,ring,simple,-1,-1,-1";
  EXPECT_TRUE(ParseProfile(std::string(99999, '\n') + row).ok());
  EXPECT_THAT(ErrorOf(std::string(100000, '\n') + row), HasSubstr("over 100000 lines"));
  EXPECT_THAT(ErrorOf(row + std::string(100000, ',')), HasSubstr("line 1: over 100000 bytes"));
}

TEST(CsvRules, ReadsTheExampleTunersFormat) {
  EXPECT_THAT(
      RulesOf(Sample("commented.conf")),
      ElementsAre(Rule{Collective::kAllReduce, 0, 65536, Choice{Algorithm::kTree, Protocol::kLl, 2},
                       1, kAny, kAny, kAny},
                  Rule{Collective::kAllReduce, 65537, 4294967295,
                       Choice{Algorithm::kRing, Protocol::kSimple}, 4, 32, 1, kAny},
                  Rule{Collective::kAllGather, 0, 1048576,
                       Choice{Algorithm::kRing, Protocol::kLl128, 8}, kAny, kAny, kAny, 1}));
}

TEST(CsvRules, ReadsWhatPeopleAndSpreadsheetsSave) {
  const std::string row = "allreduce,1024,1048576,ring,simple,2,1,-1";
  const std::vector<Rule> expected = RulesOf(row);
  ASSERT_EQ(expected.size(), 1);
  for (const std::string& text : std::vector<std::string>{
           "\xef\xbb\xbf" + row + "\r\n",
           Utf16(row + "\r\n", true),
           "# old Mac\r" + row + "\r",
           row + ",,,,\n,,,,,,,,,\n  \n",
           row + "  # measured; twice, at least\n",
           "\"# one, two\",,,\nTuning rules,,,\n" + row,
           "sep=;\nallreduce;1024,0;1.048.576;ring;simple;2;1;-1",
           "allreduce,1.024E+03,1.0485760e6,ring,simple,2,1,-1",
           "AllReduce\t1K\t1 MiB\tRING\tSimple\t2\t1\tany",
           "all_reduce,\t1024,\t0x100000,\tring,\tsimple,\t2,\t1,\t-1",
           "\"allreduce\",\"1,024\",\"1,048,576\",\"ring\",\"simple\",2.0,1.0,−1",
           std::string(",Protocol,Algorithm,Collective,Max bytes,Min bytes,ranks,nodes,channels,") +
               "notes\n0,simple,ring,allreduce,1048576,1024,-1,1,2,\"fast, mostly\"",
       }) {
    EXPECT_EQ(RulesOf(text), expected) << text;
  }
}

TEST(CsvRules, NamesTheLineOfABadRow) {
  const std::pair<const char*, const char*> cases[] = {
      {"allreduce,0,1,ring,simple,2,1", "expected 8 to 10 fields, found 7"},
      {"allreduce,0,1,048,576,ring,simple,2,1,2,1,1", "expected 8 to 10 fields, found 12"},
      {"allreduce,0", "expected 8 to 10 fields, found 2"},
      {"allreduce 0 1 ring simple 2 1 2", "expected 8 to 10 fields, found 1"},
      {"alltoall,0,1,ring,simple,2,1,2", "unknown collective \"alltoall\""},
      {"allreduce,0,1,rnig,simple,2,1,2", "unknown algorithm \"rnig\""},
      {"allreduce,0,1,ring,ll64,2,1,2", "unknown protocol \"ll64\""},
      {"allreduce,0,4.29E+09,ring,simple,2,1,2", "max_bytes: \"4.29E+09\" is not a whole number"},
      {"allreduce,,1,ring,simple,2,1,2", "min_bytes: \"\" is not a whole number"},
      {"allreduce,2,1,ring,simple,2,1,2", "the smallest size, 2, is above the largest, 1"},
      {"allreduce,0,1,ring,simple,200,1,2", "channels must be 1 to 64"},
      {"allreduce,0,1,ring,simple,2,one,2", "nNodes: \"one\" is not a count"},
      {"allreduce,0,1,ring,simple,2,1,0", "counts of nodes, ranks and pipelined operations"},
      {"allreduce,0,1,ring,simple,2,1,2,1,2", "the condition on registered buffers"},
      {"allreduce,0,1,ring,simple,2,1,2,#N/A", "numPipeOps: \"#N/A\" is not a count"},
      {"collective,min,max,algo,proto,channels,nodes,ranks,regBuf", "unknown column \"regBuf\""},
      {"collective,min_bytes,max_bytes,algorithm", "the header has no column protocol"},
  };
  for (const auto& [row, error] : cases) {
    EXPECT_THAT(ErrorOf(std::string("# rules\r\n\r\n") + row + "\nreduce,0,1,ring,ll,1,1,2"),
                HasSubstr(std::string("line 3: ") + error));
  }
  EXPECT_THAT(ErrorOf("reduce,0,1,ring,ll,1,1,2\nstray words"), HasSubstr("line 2: expected"));
  EXPECT_THAT(ErrorOf("# nothing\n"), HasSubstr("has no CSV rule"));
}

TEST(CsvRules, HasALimit) {
  std::string text;
  for (size_t i = 0; i < kMaxRules; ++i) text += "reduce,0,1,ring,ll,1,1,2\n";
  EXPECT_EQ(RulesOf(text).size(), kMaxRules);
  EXPECT_EQ(ErrorOf(text + "reduce,0,1,ring,ll,1,1,2"), "line 4097: over 4096 rules");
}

TEST(ByteSize, RefusesWhatIsAmbiguousOrTooLarge) {
  EXPECT_EQ(ParseByteSize("18446744073709551615").value(), kNoSizeLimit);
  EXPECT_EQ(ParseByteSize("3gb").value(), uint64_t{3} << 30);
  for (const char* text : {"", "K", "1.024", "1.000", "1,5", "1.5M", "1,500 M", "-1", "12,34,567",
                           "18446744073709551616", "16777216T", "0x"}) {
    EXPECT_FALSE(ParseByteSize(text).ok()) << text;
  }
}

TEST(ReadProfile, NamesTheFileAndNeverWaits) {
  const test::Sandbox sandbox;
  ASSERT_EQ(mkfifo(sandbox.Path("pipe").c_str(), 0600), 0);
  for (const std::string& path :
       {sandbox.Path("missing"), sandbox.root(), sandbox.Path("pipe"), sandbox.Write("empty", ""),
        sandbox.Write("huge", std::string(kMaxProfileBytes + 1, '\n'))}) {
    EXPECT_THAT(std::string(ReadProfile(path).status().message()),
                testing::StartsWith(path + ": "));
  }
}

}  // namespace
}  // namespace nccl_gate::tuner
