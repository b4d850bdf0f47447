// Rules on what the settings name: files, networks, addresses and algorithms.

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/base/text.h"
#include "core/nccl/releases.h"
#include "core/policy/planner.h"
#include "core/policy/policy.h"
#include "core/settings/choice_list.h"

namespace nccl_gate {
namespace {

// "NCCL_NET="IB" from the environment".
std::string AsSet(const UserSettings& user, const char* name) {
  const UserSetting* setting = user.Find(name);
  return setting == nullptr
             ? name
             : absl::StrCat(name, "=", Quote(setting->value), " from ", setting->source);
}

void PlanXmlFile(Planner& planner, const char* name, const std::optional<XmlFile>& file,
                 Handling if_unreadable) {
  if (!file) return;
  const auto add = [&](Handling handling, const std::string& fault) {
    const UserSetting* setting = planner.user.Find(name);
    planner.plan.Add(
        handling,
        {Cause("topology-file-unfit"), absl::StrCat("the file that ", name, " names ", fault),
         absl::StrCat("correct it, or remove ", name, " from ",
                      setting != nullptr ? setting->source : "the settings")});
  };
  const int gpus = planner.machine.host_gpus;
  if (!file->unreadable.empty()) {
    add(if_unreadable, absl::StrCat("cannot be read (", file->unreadable, ")"));
  } else if (!file->malformed.empty() && planner.NcclBefore(nccl::since::kUnreadSource)) {
    add(Handling::kRefuse, absl::StrCat("has ", file->malformed, ", at which NCCL's parser fails"));
  } else if (gpus > 0 && file->channel_gpus > gpus && !planner.AnyGpu(&Gpu::in_fabric_clique)) {
    add(Handling::kWarn,
        absl::StrCat("is for ", file->channel_gpus, " GPUs, and there are ", gpus, " here"));
  }
}

void PlanNetwork(Planner& planner) {
  const std::string network = planner.user.Value("NCCL_NET");
  const ProcessFacts& process = planner.facts.process;
  if (network.empty() || !process.setup.lacks_net_plugin) return;
  const auto add = [&](Handling handling, const char* fault) {
    planner.plan.Add(handling, WithRemedy(Cause("net-unavailable"),
                                          absl::StrCat(AsSet(planner.user, "NCCL_NET"), fault)));
  };
  if (!absl::EqualsIgnoreCase(network, "IB")) {
    // The program's own run path may yet lead NCCL to one.
    add(Handling::kWarn, " needs a plugin, and none is on the library path");
  } else if (process.rdma_devices == 0) {
    add(Handling::kRefuse, " needs an RDMA device, and /dev/infiniband has none");
  } else if (planner.Effective("NCCL_IB_DISABLE") != 0) {
    add(Handling::kRefuse, " names the network that NCCL_IB_DISABLE turns off");
  }
}

bool MayUseRdma(const Facts& facts, const UserSettings& user) {
  const UserSetting* network = user.Find("NCCL_NET");
  return facts.process.rdma_devices > 0 && user.Integer("NCCL_IB_DISABLE").value_or(0) == 0 &&
         (network == nullptr || absl::StartsWithIgnoreCase(network->value, "IB"));
}

std::vector<std::string> PortsWithoutGid(const Facts& facts, const UserSettings& user) {
  std::vector<std::string> names;
  for (const RdmaPort& port : facts.process.setup.rdma_ports) {
    if (port.lacks_gid && MayUseRdma(facts, user)) names.push_back(port.name);
  }
  return names;
}

Finding EmptyGid(const std::vector<std::string>& ports, const UserSettings& user) {
  return WithRemedy(Cause("rdma-gid-wrong"),
                    absl::StrCat(AsSet(user, "NCCL_IB_GID_INDEX"), " names an empty entry of ",
                                 absl::StrJoin(ports, ", ")));
}

void PlanChoiceList(Planner& planner, const char* name) {
  const UserSetting* setting = planner.user.Find(name);
  // Earlier releases ignore an unknown word, and later ones may know more.
  if (setting == nullptr || !planner.NcclFrom(nccl::since::kStrictAlgorithmLists) ||
      !planner.NcclBefore(nccl::since::kUnreadSource)) {
    return;
  }
  if (const auto unknown = UnknownChoice(name, setting->value)) {
    planner.plan.Add(
        Handling::kRefuse,
        {Cause("bad-setting"), absl::StrCat("in ", AsSet(planner.user, name), ", ", *unknown),
         "correct or unset it"});
  }
}

void PlanShadowedLibrary(Planner& planner) {
  const SetupFacts& setup = planner.facts.process.setup;
  if (setup.missing_functions.empty()) return;
  planner.plan.Add(
      Handling::kWarn,
      WithRemedy(Cause("library-shadowed"),
                 absl::StrCat("the installed PyTorch needs ", setup.missing_functions.front(),
                              ", and the libnccl in ",
                              setup.shadowed_by.empty() ? "its environment" : setup.shadowed_by,
                              " lacks it")));
}

void PlanExhaustedGpus(Planner& planner) {
  // With one that has room, the job may be meant for that one.
  if (planner.machine.gpus.empty() || !planner.AllGpus(&Gpu::exhausted)) {
    return;
  }
  planner.plan.Add(Handling::kWarn,
                   WithRemedy(Cause("gpu-memory-full"),
                              "no visible GPU has " + FormatBytes(kLeastGpuMemory) + " free"));
}

void AddReleaseRisks(const Facts& facts, std::vector<Finding>& risks) {
  using namespace nccl::since;
  const int version = facts.library ? facts.library->version : 0;
  if (version == 0) return;
  const auto add = [&](Cause cause, const char* fault, int cure) {
    risks.push_back({cause, absl::StrCat("NCCL ", FormatNcclVersion(version), fault),
                     absl::StrCat("install ", FormatNcclVersion(cure), " or later")});
  };
  const auto is_blackwell_server = [](const Gpu& gpu) { return gpu.architecture / 10 == 10; };
  if (version < kBlackwellServers && std::ranges::any_of(facts.machine.gpus, is_blackwell_server)) {
    add(Cause("library-unfit"), " is older than this GPU, and is reported to crash in large jobs",
        kBlackwellServers);
  }
  if (version < kOrderedBootstrap) {
    add(Cause("release-bug"), " can fail a large job's init with \"Message truncated\"",
        kOrderedBootstrap);
  }
  if (version >= kNicFusion && version < kSoundNicFusion && facts.process.rdma_devices > 1) {
    add(Cause("release-bug"),
        " fuses NICs, and on some hosts then fails with \"Could not find NET with id\"",
        kSoundNicFusion);
  }
}

}  // namespace

void PlanSetup(Planner& planner) {
  const SetupFacts& setup = planner.facts.process.setup;
  // Without its topology file NCCL goes on, by what it finds itself.
  PlanXmlFile(planner, "NCCL_TOPO_FILE", setup.topology_file, Handling::kWarnAcrossHosts);
  PlanXmlFile(planner, "NCCL_GRAPH_FILE", setup.graph_file, Handling::kRefuse);
  PlanNetwork(planner);
  const std::vector<std::string> ports = PortsWithoutGid(planner.facts, planner.user);
  if (!ports.empty() && ports.size() == setup.rdma_ports.size()) {
    planner.plan.Add(Handling::kWarnAcrossHosts, EmptyGid(ports, planner.user));
  }
  PlanChoiceList(planner, "NCCL_ALGO");
  PlanChoiceList(planner, "NCCL_PROTO");
  PlanShadowedLibrary(planner);
  PlanExhaustedGpus(planner);
}

Cause CauseOfDriverFailure(const Outcome& driver) {
  constexpr int kSystemNotReady = 802;
  constexpr int kSystemDriverMismatch = 803;
  constexpr int kNoForwardCompatibility = 804;
  if (driver.crashed_or_hung()) return Cause("driver-unresponsive");
  if (driver.error == kSystemNotReady) return Cause("fabric-manager-down");
  if (driver.error == kSystemDriverMismatch || driver.error == kNoForwardCompatibility) {
    return Cause("driver-mismatched");
  }
  return Cause("no-driver");
}

std::vector<Finding> FindRisks(const Facts& facts, const UserSettings& user) {
  const SetupFacts& setup = facts.process.setup;
  std::vector<Finding> risks;
  const std::vector<std::string> ports = PortsWithoutGid(facts, user);
  if (!ports.empty() && ports.size() < setup.rdma_ports.size())
    risks.push_back(EmptyGid(ports, user));
  if (MayUseRdma(facts, user) && setup.lacks_peer_memory &&
      (setup.lacks_dma_buf || user.Integer("NCCL_DMABUF_ENABLE") == 0)) {
    risks.push_back({Cause("gpudirect-rdma-broken"),
                     "there is neither nvidia-peermem nor dma-buf, so traffic between hosts is "
                     "copied through host memory",
                     "run modprobe nvidia-peermem, or use the open kernel module with dma-buf on"});
  }
  const std::vector<Gpu>& gpus = facts.machine.gpus;
  if (const auto full = std::ranges::find_if(gpus, &Gpu::exhausted);
      full != gpus.end() && !std::ranges::all_of(gpus, &Gpu::exhausted)) {
    risks.push_back(WithRemedy(Cause("gpu-memory-full"),
                               absl::StrCat("GPU ", full - gpus.begin(), " has less than ",
                                            FormatBytes(kLeastGpuMemory), " free")));
  }
  AddReleaseRisks(facts, risks);
  return risks;
}

}  // namespace nccl_gate
