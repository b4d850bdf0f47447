// Files that users may have kept open whole. Never change them to make this pass.

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "core/base/file.h"
#include "core/facts/facts_json.h"
#include "tests/support/sandbox.h"

namespace nccl_gate {
namespace {

void ExpectNothingLost(const std::string& file, const std::string& pointer) {
  using nlohmann::json;
  const std::string text = ReadFile(test::SourcePath(file), kFactsSizeLimit).value();
  const json stored = json::parse(text)[json::json_pointer(pointer)];
  const json opened = json::parse(FactsToJson(FactsFromJson(text).value(), JsonStyle::kCompact));
  ASSERT_TRUE(stored.contains("machine"));
  for (const json& change : json::diff(stored, opened)) EXPECT_EQ(change["op"], "add") << change;
}

TEST(Schema1, Facts) { ExpectNothingLost("tests/machines/h200-healthy.json", ""); }

TEST(Schema1, Report) { ExpectNothingLost("tests/cli/stored/report-schema-1.json", "/facts"); }

TEST(Schema1, ASettingMayHaveTheValueNone) {
  const Facts facts{.process = {.settings = {{"NCCL_NET_PLUGIN", "none"}}}};
  const Facts opened = FactsFromJson(FactsToJson(facts, JsonStyle::kCompact)).value();
  EXPECT_EQ(opened.process.settings.at(0).value, "none");
}

}  // namespace
}  // namespace nccl_gate
