#include "cli/doctor/search.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace nccl_gate::test {
namespace {

using namespace std::chrono_literals;

// The switches are letters, the cheapest first.
std::string SearchLetters(const std::function<bool(const std::string&)>& passes,
                          std::vector<std::chrono::seconds>* limits = nullptr) {
  const auto letters = [](const cli::SearchSwitches& switches) {
    std::string text;
    for (const cli::SearchSwitch& one : switches) text += one.name;
    return text;
  };
  const cli::SearchResult result =
      cli::FindSwitches({{"a"}, {"b"}, {"c"}, {"d"}, {"e"}}, 1000s,
                        [&](const cli::SearchSwitches& switches, std::chrono::seconds limit) {
                          if (limits != nullptr) limits->push_back(limit);
                          return cli::SelfTestRun{.passed = passes(letters(switches))};
                        });
  EXPECT_LE(result.runs, 3 * 5 + 3);
  return result.comes_and_goes ? "comes and goes" : letters(result.switches);
}

bool HasLetters(const std::string& set, const std::string& wanted) {
  return std::includes(set.begin(), set.end(), wanted.begin(), wanted.end());
}

TEST(SwitchSearch, FindsTheCheapestOfTheSmallestSets) {
  const auto any_of = [](const std::vector<std::string>& cures) {
    return SearchLetters([&](const std::string& set) {
      return std::any_of(cures.begin(), cures.end(),
                         [&](const std::string& cure) { return HasLetters(set, cure); });
    });
  };
  EXPECT_EQ(any_of({"d", "b"}), "b");
  EXPECT_EQ(any_of({"ab", "e"}), "e");
  EXPECT_EQ(any_of({"ce", "bd"}), "bd");
  EXPECT_EQ(any_of({"ace"}), "ace");
  EXPECT_EQ(any_of({}), "");
}

TEST(SwitchSearch, GetsPastASwitchThatBreaksTheTest) {
  EXPECT_EQ(SearchLetters([](auto& set) { return HasLetters(set, "ad") && !HasLetters(set, "c"); }),
            "ad");
}

TEST(SwitchSearch, CreditsNoSwitchForAFailureThatComesAndGoes) {
  EXPECT_EQ(SearchLetters([](auto&) { return true; }), "comes and goes");
  int runs = 0;
  EXPECT_EQ(SearchLetters([&](auto&) { return ++runs == 3; }), "comes and goes");
}

TEST(SwitchSearch, WaitsLessOnceARunHasPassed) {
  std::vector<std::chrono::seconds> limits;
  SearchLetters([](auto& set) { return HasLetters(set, "c"); }, &limits);
  EXPECT_EQ(limits.front(), 1000s);
  EXPECT_LT(limits.back(), 100s);
}

}  // namespace
}  // namespace nccl_gate::test
