#include "core/base/json_shape.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "core/facts/facts_json.h"

namespace nccl_gate {
namespace {

using testing::HasSubstr;

std::string Nested(size_t levels) { return std::string(levels, '[') + std::string(levels, ']'); }

std::string ListOfObjects(size_t objects) {
  std::string text = "[{}";
  for (size_t i = 1; i < objects; ++i) text += ",{}";
  return text + "]";
}

std::string ErrorOf(std::string_view text) { return std::string(CheckJsonShape(text).message()); }

TEST(JsonShape, LimitsNesting) {
  EXPECT_EQ(ErrorOf(Nested(kMostJsonLevels)), "");
  EXPECT_THAT(ErrorOf(Nested(kMostJsonLevels + 1)), HasSubstr("over 32 levels"));
}

TEST(JsonShape, LimitsObjectsAndArrays) {
  EXPECT_EQ(ErrorOf(ListOfObjects(kMostJsonContainers - 1)), "");
  EXPECT_THAT(ErrorOf(ListOfObjects(kMostJsonContainers)), HasSubstr("over 50000 objects"));
}

TEST(JsonShape, RefusesAKeyOnlyWhenOneObjectRepeatsIt) {
  EXPECT_EQ(ErrorOf(R"({"a": {"a": 1, "b": [{"b": 2}]}, "b": 3})"), "");
  EXPECT_EQ(ErrorOf(R"({"a": [{"b": 1}], /* note */ "a": 2})"), "\"a\" is given twice");
}

TEST(JsonShape, GuardsFacts) {
  const std::string text =
      R"({"schema": 1, "machine": {"gpus": )" + ListOfObjects(kMostJsonContainers) + "}}";
  EXPECT_THAT(std::string(FactsFromJson(text).status().message()), HasSubstr("over 50000 objects"));
}

TEST(JsonShape, AdmitsAHostWith128Gpus) {
  Facts facts;
  facts.machine.gpus.resize(128);
  for (int first = 0; first < 128; ++first) {
    for (int second = 0; second < first; ++second) {
      facts.machine.links.push_back({.first = first, .second = second});
    }
  }
  const absl::StatusOr<Facts> opened = FactsFromJson(FactsToJson(facts, JsonStyle::kIndented));
  ASSERT_TRUE(opened.ok()) << opened.status();
  EXPECT_TRUE(*opened == facts);
}

}  // namespace
}  // namespace nccl_gate
