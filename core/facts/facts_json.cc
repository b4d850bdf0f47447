#include "core/facts/facts_json.h"

#include <limits>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <type_traits>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/base/json_shape.h"

namespace nccl_gate {
namespace {

using Json = nlohmann::ordered_json;
// Keeping the order of keys takes quadratic time, and reading has no use for it.
using InputJson = nlohmann::json;

constexpr int kSchema = 1;

// Each type's members, listed once for reading and writing.

void Members(Outcome& outcome, auto&& member) {
  member("state", outcome.state);
  member("failure", outcome.failure);
  member("call", outcome.call);
  member("error", outcome.error);
  member("detail", outcome.detail);
}

void Members(Feature& feature, auto&& member) {
  member("claimed", feature.claimed);
  Members(feature.trial, member);
}

void Members(Gpu& gpu, auto&& member) {
  member("name", gpu.name);
  member("architecture", gpu.architecture);
  member("multicast_claimed", gpu.multicast_claimed);
  member("in_fabric_clique", gpu.in_fabric_clique);
  member("nvlink_bridged", gpu.nvlink_bridged);
  member("rdma_with_vmm", gpu.rdma_with_vmm);
  member("busy", gpu.busy);
  member("exhausted", gpu.exhausted);
  member("uuid", gpu.uuid);
  member("bus_id", gpu.bus_id);
  member("fabric_state", gpu.fabric_state);
  for (size_t i = 0; i < gpu.features.size(); ++i) member(kGpuFeatures[i].name, gpu.features[i]);
}

void Members(Link& link, auto&& member) {
  member("first", link.first);
  member("second", link.second);
  member("path", link.path);
  member("p2p", link.p2p);
}

void Members(SharedMemory& shm, auto&& member) {
  member("exists", shm.exists);
  member("writable", shm.writable);
  member("size", shm.size);
  member("available", shm.available);
}

void Members(Machine& machine, auto&& member) {
  member("probed_in_process", machine.probed_in_process);
  member("driver", machine.driver);
  member("driver_cuda_version", machine.driver_cuda_version);
  member("driver_release", machine.driver_release);
  member("kernel", machine.kernel);
  member("nvml", machine.nvml);
  member("hidden_nvml", machine.hidden_nvml);
  member("gpus", machine.gpus);
  member("links", machine.links);
  member("multicast", machine.multicast);
  member("host_gpus", machine.host_gpus);
  member("amd_cpu", machine.amd_cpu);
  member("shm", machine.shm);
}

void Members(Interface& interface, auto&& member) {
  member("name", interface.name);
  member("ipv4", interface.ipv4);
  member("ipv6", interface.ipv6);
}

void Members(NamedValue& setting, auto&& member) {
  member("name", setting.name);
  member("value", setting.value);
}

void Members(XmlFile& file, auto&& member) {
  member("unreadable", file.unreadable);
  member("malformed", file.malformed);
  member("channel_gpus", file.channel_gpus);
}

void Members(RdmaPort& port, auto&& member) {
  member("name", port.name);
  member("lacks_gid", port.lacks_gid);
}

void Members(SetupFacts& setup, auto&& member) {
  member("topology_file", setup.topology_file);
  member("graph_file", setup.graph_file);
  member("lacks_net_plugin", setup.lacks_net_plugin);
  member("rdma_ports", setup.rdma_ports);
  member("lacks_peer_memory", setup.lacks_peer_memory);
  member("lacks_dma_buf", setup.lacks_dma_buf);
  member("missing_functions", setup.missing_functions);
  member("shadowed_by", setup.shadowed_by);
}

void Members(ProcessFacts& process, auto&& member) {
  member("rdma_devices", process.rdma_devices);
  member("memlock_soft", process.memlock_soft);
  member("memlock_hard", process.memlock_hard);
  member("stack_unlimited", process.stack_unlimited);
  member("thread_stack", process.thread_stack);
  member("interfaces", process.interfaces);
  member("settings", process.settings);
  member("holds_all_ranks", process.holds_all_ranks);
  member("setup", process.setup);
}

void Members(Library& library, auto&& member) {
  member("path", library.path);
  member("version", library.version);
  member("cuda_version", library.cuda_version);
  member("architectures", library.architectures);
  member("ptx_architectures", library.ptx_architectures);
}

void Members(Facts& facts, auto&& member) {
  member("source", facts.source);
  member("note", facts.note);
  member("machine", facts.machine);
  member("process", facts.process);
  member("library", facts.library);
}

const auto& Names(State) { return kStateNames; }
const auto& Names(Failure) { return kFailureNames; }
const auto& Names(Path) { return kPathNames; }

template <typename T>
constexpr bool kIsVector = false;
template <typename T>
constexpr bool kIsVector<std::vector<T>> = true;
template <typename T>
constexpr bool kIsOptional = false;
template <typename T>
constexpr bool kIsOptional<std::optional<T>> = true;

template <typename T>
Json Write(T& value) {
  if constexpr (std::is_enum_v<T>) {
    return Names(value)[static_cast<size_t>(value)];
  } else if constexpr (std::is_integral_v<T> || std::is_same_v<T, std::string>) {
    return value;
  } else if constexpr (kIsOptional<T>) {
    return value ? Write(*value) : Json();
  } else if constexpr (kIsVector<T>) {
    Json array = Json::array();
    for (auto& element : value) array.push_back(Write(element));
    return array;
  } else {
    Json object = Json::object();
    Members(value, [&](const char* name, auto& member) {
      Json written = Write(member);
      // What went well needs no failure, call, error and detail.
      const bool is_noise = written == Json("") || written == kFailureNames[0] ||
                            (written == 0 && std::string_view(name) == "error");
      if (!is_noise) object[name] = std::move(written);
    });
    return object;
  }
}

void Require(bool holds, const std::string& where, std::string_view what) {
  if (!holds) throw std::invalid_argument(absl::StrCat(where, " must be ", what));
}

template <typename T>
void Read(const InputJson& json, T& value, const std::string& where) {
  if constexpr (std::is_enum_v<T>) {
    const auto& names = Names(value);
    const auto found = std::find(names.begin(), names.end(), json);
    Require(found != names.end(), where, "one of " + absl::StrJoin(names, ", "));
    value = static_cast<T>(found - names.begin());
  } else if constexpr (std::is_same_v<T, bool>) {
    Require(json.is_boolean(), where, "true or false");
    value = json.get<bool>();
  } else if constexpr (std::is_integral_v<T>) {
    Require(json.is_number_unsigned() &&
                json.get<uint64_t>() <= static_cast<uint64_t>(std::numeric_limits<T>::max()),
            where, "a whole number, not negative");
    value = json.get<T>();
  } else if constexpr (std::is_same_v<T, std::string>) {
    Require(json.is_string(), where, "a string");
    // It comes from a driver or a stranger's report, and goes to a terminal.
    value = Sanitise(json.get<std::string>());
  } else if constexpr (kIsOptional<T>) {
    if (!json.is_null()) Read(json, *(value = typename T::value_type()), where);
  } else if constexpr (kIsVector<T>) {
    Require(json.is_array(), where, "an array");
    value.clear();
    for (size_t i = 0; i < json.size(); ++i) {
      Read(json[i], value.emplace_back(), absl::StrCat(where, "[", i, "]"));
    }
  } else {
    Require(json.is_object(), where, "an object");
    Members(value, [&](const char* name, auto& member) {
      const auto found = json.find(name);
      if (found != json.end()) Read(*found, member, where.empty() ? name : where + "." + name);
    });
  }
}

Facts Parse(std::string_view text) {
  Require(text.size() <= kFactsSizeLimit, "the document",
          "at most " + FormatBytes(kFactsSizeLimit));
  if (const absl::Status shape = CheckJsonShape(text); !shape.ok()) {
    throw std::invalid_argument(std::string(shape.message()));
  }
  const InputJson document = InputJson::parse(text);
  // A report, and the output of `doctor`, hold them as a member.
  const InputJson& json = document.contains("facts") ? document["facts"] : document;
  Require(json.is_object() && json.contains("machine"), "the document",
          "a report, or the output of `nccl-gate probe` or `doctor --json`");
  Require(json.value("schema", InputJson()) == kSchema, "schema",
          "the number 1; a higher one needs a newer nccl-gate");
  Facts facts;
  Read(json, facts, "");
  for (const Link& link : facts.machine.links) {
    Require(std::max(link.first, link.second) < std::ssize(facts.machine.gpus), "machine.links",
            "between GPUs in machine.gpus");
  }
  return facts;
}

}  // namespace

std::string FactsToJson(const Facts& facts, JsonStyle style) {
  Facts copy = facts;
  for (Gpu& gpu : copy.machine.gpus) {
    if (style != JsonStyle::kInternal) gpu.uuid = gpu.bus_id = gpu.fabric_state = "";
  }
  Json json = {{"schema", kSchema}};
  json.update(Write(copy));
  return json.dump(style == JsonStyle::kIndented ? 2 : -1, ' ', false,
                   Json::error_handler_t::replace);
}

absl::StatusOr<Facts> FactsFromJson(std::string_view text) {
  try {
    return Parse(text);
  } catch (const InputJson::exception& error) {
    const std::string_view message = error.what();
    return absl::InvalidArgumentError(
        absl::StrCat("not JSON:", message.substr(message.find(']') + 1, 200)));
  } catch (const std::invalid_argument& error) {
    return absl::InvalidArgumentError(error.what());
  }
}

std::string MachineToText(const Machine& machine) {
  return FactsToJson({.machine = machine}, JsonStyle::kInternal);
}

std::optional<Machine> MachineFromText(std::string_view text) {
  absl::StatusOr<Facts> facts = FactsFromJson(text);
  return facts.ok() ? std::optional(std::move(facts->machine)) : std::nullopt;
}

}  // namespace nccl_gate
