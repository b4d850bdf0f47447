#include "core/profile/profile_json.h"

#include <algorithm>
#include <climits>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>
#include <stdexcept>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/base/json_shape.h"
#include "core/base/text.h"

namespace nccl_gate::tuner {
namespace {

using nlohmann::json;
using nlohmann::ordered_json;

constexpr int kSchema = 1;

// Reads the members of one object. The first thing wrong with them throws std::invalid_argument.
class ObjectReader {
 public:
  ObjectReader(const json& object, std::string place) : object_(object), place_(std::move(place)) {
    Require(object.is_object(), "expected an object");
  }

  void Require(bool holds, const auto&... problem) const {
    if (!holds) throw std::invalid_argument(absl::StrCat(place_, problem...));
  }

  void Check(const absl::Status& status) const { Require(status.ok(), status.message()); }

  template <typename Value>
  Value Take(const absl::StatusOr<Value>& parsed) const {
    Check(parsed.status());
    return *parsed;
  }

  const json* Optional(const std::string& key) {
    known_.insert(key);
    const auto member = object_.find(key);
    return member == object_.end() || member->is_null() ? nullptr : &*member;
  }

  const json& Required(const std::string& key) {
    const json* value = Optional(key);
    Require(value != nullptr, "\"", key, "\" is missing");
    return *value;
  }

  std::string Text(const std::string& key) {
    const json& value = Required(key);
    Require(value.is_string(), "\"", key, "\" must be a string");
    return value.get<std::string>();
  }

  uint64_t Bytes(const std::string& key, uint64_t absent) {
    const json* value = Optional(key);
    if (value == nullptr) return absent;
    Require(value->is_number_unsigned() || IsWhole(*value, 0, 0x1p53), "\"", key,
            "\" must be a whole number of bytes");
    return value->get<uint64_t>();
  }

  int Count(const std::string& key) {
    const json* value = Optional(key);
    if (value == nullptr) return kAny;
    Require(IsWhole(*value, INT_MIN, INT_MAX), "\"", key, "\" must be a whole number");
    return value->get<int>();
  }

  int RequiredCount(const std::string& key) {
    Required(key);
    const int count = Count(key);
    Require(count >= 1, "\"", key, "\" must be positive");
    return count;
  }

  // A misspelt condition would otherwise widen its rule without a word.
  void RefuseUnknownKeys() const {
    for (const auto& member : object_.items())
      Require(known_.contains(member.key()), "unknown key ", Quote(member.key()));
  }

 private:
  static bool IsWhole(const json& value, double low, double high) {
    if (!value.is_number()) return false;
    const double number = value.get<double>();
    return number >= low && number <= high && number == std::floor(number);
  }

  const json& object_;
  std::string place_;
  std::set<std::string> known_;
};

Rule ReadRule(const json& object, size_t number) {
  ObjectReader reader(object, absl::StrCat("rule ", number, ": "));
  const Rule rule = {.collective = reader.Take(ParseCollective(reader.Text("collective"))),
                     .min_bytes = reader.Bytes("min_bytes", 0),
                     .max_bytes = reader.Bytes("max_bytes", kNoSizeLimit),
                     .choice = {.algorithm = reader.Take(ParseAlgorithm(reader.Text("algorithm"))),
                                .protocol = reader.Take(ParseProtocol(reader.Text("protocol"))),
                                .channels = reader.Take(ToChannelCount(reader.Count("channels")))},
                     .nodes = reader.Count("nodes"),
                     .ranks = reader.Count("ranks"),
                     .pipelined_ops = reader.Count("pipelined_ops"),
                     .registered = reader.Count("registered")};
  reader.Check(Validate(rule));
  reader.RefuseUnknownKeys();
  return rule;
}

HostRange ReadHostRange(const json& object, size_t number) {
  ObjectReader reader(object, absl::StrCat("host_all_reduce ", number, ": "));
  const auto form = std::find(kHostFormNames.begin(), kHostFormNames.end(), reader.Text("form"));
  reader.Require(form != kHostFormNames.end(), "\"form\" must be one of ",
                 absl::StrJoin(kHostFormNames, ", "));
  const HostRange range = {
      reader.Bytes("min_bytes", 0),
      reader.Bytes("max_bytes", 0),
      {static_cast<HostForm>(form - kHostFormNames.begin()), reader.RequiredCount("blocks")}};
  reader.Check(Validate(range));
  reader.RefuseUnknownKeys();
  return range;
}

std::vector<HostRange> ReadHostRanges(ObjectReader& reader) {
  const json* list = reader.Optional("host_all_reduce");
  if (list == nullptr) return {};
  reader.Require(list->is_array() && list->size() <= kMostHostRanges,
                 "\"host_all_reduce\" must be a list of at most ", kMostHostRanges);
  std::vector<HostRange> ranges;
  for (const json& object : *list) ranges.push_back(ReadHostRange(object, ranges.size() + 1));
  return ranges;
}

Fingerprint ReadFingerprint(const json& object) {
  ObjectReader reader(object, "measured_under: ");
  Fingerprint fingerprint = {.nccl = reader.Text("nccl"),
                             .ranks = reader.RequiredCount("ranks"),
                             .nodes = reader.RequiredCount("nodes"),
                             .gpus = reader.Text("gpus"),
                             .plan = reader.Text("plan"),
                             .links = reader.Text("links")};
  if (reader.Optional("topology") != nullptr) {
    fingerprint.host = {reader.Text("driver"), reader.Text("topology"), reader.Text("net_plugin"),
                        reader.Text("variables")};
  }
  if (reader.Optional("devices") != nullptr) fingerprint.devices = reader.Text("devices");
  reader.RefuseUnknownKeys();
  return fingerprint;
}

InitSettings ReadSettings(ObjectReader& reader) {
  const json* object = reader.Optional("settings");
  if (object == nullptr) return {};
  reader.Require(object->is_object(), "\"settings\" must be an object");
  InitSettings settings;
  for (auto member = object->begin(); member != object->end(); ++member) {
    const std::string value = member->is_string() ? member->get<std::string>() : member->dump();
    const absl::Status valid = ValidateSetting(member.key(), value);
    reader.Require(valid.ok(), "settings: ", valid.message());
    settings[member.key()] = value;
  }
  return settings;
}

Profile ReadDocument(const json& document) {
  ObjectReader reader(document, "");
  const int schema = reader.RequiredCount("schema");
  reader.Require(schema == kSchema, "it has schema ", schema, ", and this nccl-gate reads schema ",
                 kSchema);
  const json& measured_under = reader.Required("measured_under");
  const json& rules = reader.Required("rules");
  reader.Require(rules.is_array() && rules.size() <= kMaxRules,
                 "\"rules\" must be a list of at most ", kMaxRules);
  Profile profile = {.settings = ReadSettings(reader),
                     .usual_channels = reader.Take(ToChannelCount(reader.Count("usual_channels"))),
                     .memory_bytes = reader.Bytes("memory_bytes", 0),
                     .host_all_reduce = ReadHostRanges(reader),
                     .host_numa_node = reader.Count("host_numa_node")};
  // NCCL can crash on a count above what the communicator has.
  reader.Require(profile.usual_channels <= NumberOf(profile.settings, kLeastChannels),
                 "\"usual_channels\" needs a ", kLeastChannels, " of at least as many");
  reader.Require(profile.memory_bytes <= 64 * kGiB, "\"memory_bytes\" is above 64 GiB");
  reader.Require(profile.host_numa_node >= kAny, "\"host_numa_node\" is negative");
  reader.RefuseUnknownKeys();

  const Fingerprint& measured = profile.measured_under.emplace(ReadFingerprint(measured_under));
  reader.Require(
      !profile.TurnsAnythingOn() || measured.host, "a profile with ",
      profile.settings.empty() ? "host_all_reduce" : "settings",
      " needs the driver, topology, net_plugin and variables that it was measured under");
  reader.Require(
      profile.host_all_reduce.empty() || (measured.ranks >= 2 && measured.ranks <= kMostHostRanks),
      "host_all_reduce is for 2 to ", kMostHostRanks, " ranks");
  for (const json& object : rules)
    profile.rules.push_back(ReadRule(object, profile.rules.size() + 1));
  return profile;
}

ordered_json RuleToJson(const Rule& rule) {
  ordered_json object = {{"collective", Name(rule.collective)}, {"min_bytes", rule.min_bytes}};
  if (rule.max_bytes != kNoSizeLimit) object["max_bytes"] = rule.max_bytes;
  object["algorithm"] = Name(rule.choice.algorithm);
  object["protocol"] = Name(rule.choice.protocol);
  if (rule.choice.channels != 0) object["channels"] = rule.choice.channels;
  if (rule.nodes != kAny) object["nodes"] = rule.nodes;
  if (rule.ranks != kAny) object["ranks"] = rule.ranks;
  if (rule.pipelined_ops != kAny) object["pipelined_ops"] = rule.pipelined_ops;
  if (rule.registered != kAny) object["registered"] = rule.registered;
  return object;
}

}  // namespace

absl::StatusOr<Profile> ProfileFromJson(std::string_view text) {
  if (absl::Status shape = CheckJsonShape(text); !shape.ok()) return shape;
  try {
    return ReadDocument(json::parse(text, nullptr, true, /*ignore_comments=*/true));
  } catch (const std::invalid_argument& error) {
    return absl::InvalidArgumentError(error.what());
  } catch (const json::exception& error) {
    // Without the library's error id in front, and the raw input behind.
    std::string_view message = error.what();
    message.remove_prefix(message.find(' ') + 1);
    return absl::InvalidArgumentError(
        message.substr(0, message.find("; last read")).substr(0, 200));
  }
}

std::string ProfileToJson(const Profile& profile) {
  const Fingerprint& measured = profile.measured_under.value();
  ordered_json under = {{"nccl", measured.nccl},   {"ranks", measured.ranks},
                        {"nodes", measured.nodes}, {"gpus", measured.gpus},
                        {"plan", measured.plan},   {"links", measured.links}};
  // A release that does not know a key refuses the whole file, and so is never misled by it.
  if (measured.host) {
    under.update({{"driver", measured.host->driver},
                  {"topology", measured.host->topology},
                  {"net_plugin", measured.host->transport},
                  {"variables", measured.host->variables}});
  }
  if (!measured.devices.empty()) under["devices"] = measured.devices;
  ordered_json document = {{"schema", kSchema}, {"measured_under", under}};
  if (!profile.settings.empty()) document["settings"] = profile.settings;
  if (profile.usual_channels != 0) document["usual_channels"] = profile.usual_channels;
  if (profile.memory_bytes != 0) document["memory_bytes"] = profile.memory_bytes;
  for (const auto& [min_bytes, max_bytes, shape] : profile.host_all_reduce) {
    document["host_all_reduce"].push_back({{"min_bytes", min_bytes},
                                           {"max_bytes", max_bytes},
                                           {"form", kHostFormNames[static_cast<int>(shape.form)]},
                                           {"blocks", shape.blocks}});
  }
  if (profile.host_numa_node != kAny) document["host_numa_node"] = profile.host_numa_node;
  ordered_json& rules = document["rules"] = ordered_json::array();
  for (const Rule& rule : profile.rules) rules.push_back(RuleToJson(rule));
  return document.dump(2, ' ', false, json::error_handler_t::replace) + "\n";
}

}  // namespace nccl_gate::tuner
