#include "cli/doctor/search.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/settings/table.h"
#include "core/settings/variables.h"

namespace nccl_gate::cli {
namespace {

// These only say where things are or what is logged, or the self-test sets them itself.
bool IsWorthUnsetting(const std::string& name) {
  return name.starts_with("NCCL_") && !name.starts_with("NCCL_GATE_") &&
         !name.starts_with("NCCL_DEBUG") && !name.starts_with("NCCL_COMM_") &&
         !name.ends_with("_HOME") && !name.ends_with("_ROOT") && !name.ends_with("_VERSION") &&
         name != "NCCL_HOSTID" && !Variable(name.c_str()).empty();
}

std::string DescribeAll(const SearchSwitches& switches) {
  return absl::StrJoin(switches, ", ",
                       [](std::string* out, const SearchSwitch& one) { *out += one.Describe(); });
}

class Searcher {
 public:
  Searcher(std::chrono::seconds limit, const RunWithSwitches& run) : limit_(limit), run_(run) {}

  // Keeps the last set that passed.
  bool Passes(const SearchSwitches& switches) {
    const auto start = Clock::now();
    SelfTestRun run = run_(switches, limit_);
    ++result.runs;
    if (!run.passed) return false;
    // Now that it is known how long a run takes, a hang need not be waited out.
    const auto took = std::chrono::ceil<std::chrono::seconds>(Clock::now() - start);
    limit_ = std::min(limit_, 3 * took + std::chrono::seconds(5));
    result.switches = switches;
    result.run = std::move(run);
    return true;
  }

  bool TryEachAlone(const SearchSwitches& switches) {
    return std::ranges::any_of(switches, [&](const SearchSwitch& one) { return Passes({one}); });
  }

  // One of the switches may itself break what the others cure.
  bool TryAllButOne(const SearchSwitches& switches) {
    for (auto left_out = std::ssize(switches); switches.size() > 2 && left_out-- > 0;) {
      if (Passes(Without(switches, left_out))) return true;
    }
    return false;
  }

  // The most costly first. No switch passes alone, so two are the fewest.
  void DropWhatIsNotNeeded() {
    for (auto index = std::ssize(result.switches); index-- > 0 && result.switches.size() > 2;) {
      Passes(Without(result.switches, index));
    }
  }

  SearchResult result;

 private:
  static SearchSwitches Without(SearchSwitches switches, ptrdiff_t index) {
    switches.erase(switches.begin() + index);
    return switches;
  }

  std::chrono::seconds limit_;
  const RunWithSwitches& run_;
};

}  // namespace

std::string SearchSwitch::Describe() const {
  return value ? absl::StrCat(name, "=", *value) : "unset " + name;
}

SearchSwitches SwitchesToTry(const Facts& facts, const UserSettings& user) {
  SearchSwitches switches;
  for (const auto& [name, setting] : user.values) {
    if (IsWorthUnsetting(name)) switches.push_back({name, std::nullopt, "NCCL's default applies"});
  }
  const int version = facts.library ? facts.library->version : 0;
  const auto add = [&](bool applies, Setting setting, const char* value, const char* cost) {
    const UserSetting* present = user.Find(setting->name);
    if (applies && (version == 0 || version >= setting->since) &&
        (present == nullptr || present->value != value)) {
      switches.push_back({setting->name, value, cost});
    }
  };
  const std::vector<Gpu>& gpus = facts.machine.gpus;
  const bool several = gpus.size() > 1;
  const bool rdma = facts.process.rdma_devices > 0;
  add(true, "NCCL_RUNTIME_CONNECT", "0", "a slower init and more GPU memory");
  add(true, "NCCL_CUMEM_HOST_ENABLE", "0", "host buffers move to /dev/shm");
  add(rdma, "NCCL_DMABUF_ENABLE", "0", "none where nvidia-peermem is loaded");
  add(true, "NCCL_CUMEM_ENABLE", "0", "no symmetric memory, a slower init and more of /dev/shm");
  add(true, "NCCL_TUNER_PLUGIN", "none", "no vendor's tuning");
  add(several && std::ranges::any_of(gpus, &Gpu::multicast_claimed), "NCCL_NVLS_ENABLE", "0",
      "no reduction in the NVSwitch, so large all-reduces are slower");
  add(true, "NCCL_ALGO", "Ring", "small collectives are slower on many ranks");
  add(true, "NCCL_PROTO", "Simple", "small collectives are slower");
  add(true, "NCCL_NET_PLUGIN", "none", "no vendor's network between hosts");
  add(rdma, "NCCL_NET_GDR_LEVEL", "LOC", "traffic between hosts is copied through host memory");
  add(std::ranges::any_of(gpus, &Gpu::in_fabric_clique), "NCCL_MNNVL_ENABLE", "0",
      "no NVLink between hosts");
  add(several, "NCCL_P2P_LEVEL", "NVL", "GPUs without NVLink talk through host memory");
  add(several, "NCCL_P2P_DISABLE", "1", "all GPUs talk through host memory, which is much slower");
  add(rdma, "NCCL_IB_DISABLE", "1", "hosts talk over sockets, which is much slower");
  add(several, "NCCL_SHM_DISABLE", "1", "GPUs without P2P talk over the network, much slower");
  add(several, "NCCL_SOCKET_IFNAME", "lo", "the job cannot leave this host");
  return switches;
}

SearchResult FindSwitches(const SearchSwitches& switches, std::chrono::seconds limit,
                          const RunWithSwitches& run) {
  Searcher searcher(limit, run);
  // All at once is the likeliest to pass, and a pass shortens the wait for every hang after it.
  const bool all_pass = searcher.Passes(switches);
  if (!searcher.TryEachAlone(switches)) {
    if (!all_pass && !searcher.TryAllButOne(switches)) return searcher.result;
    searcher.DropWhatIsNotNeeded();
  }
  // A failure that comes and goes would credit whichever switch was tried at the time.
  SearchResult found = searcher.result;
  if (!searcher.Passes(found.switches) || searcher.Passes({})) found = {.comes_and_goes = true};
  found.runs = searcher.result.runs;
  return found;
}

SearchResult SearchThisMachine(const Facts& facts, const UserSettings& user, const SelfTest& test,
                               std::chrono::seconds limit) {
  if (!test.skipped.empty()) return {.skipped = "the all-reduce did not run: " + test.skipped};
  if (test.gated.passed) return {.skipped = "the all-reduce passes with the gate"};
  const SearchSwitches all = SwitchesToTry(facts, user);
  return FindSwitches(all, limit, [&](const SearchSwitches& switches, std::chrono::seconds time) {
    EnvironmentChanges changes;
    for (const SearchSwitch& one : switches) changes[one.name] = one.value;
    SelfTestRun run = RunGatedSelfTest(facts, changes, time);
    Log(absl::StrCat("with ",
                     switches.empty()      ? "no switch"
                     : switches.size() > 3 ? absl::StrCat(switches.size(), " switches")
                                           : DescribeAll(switches),
                     run.passed ? " it passes" : " it fails"));
    return run;
  });
}

std::string SearchText(const SearchResult& result) {
  if (!result.skipped.empty()) return absl::StrCat("search: not made, as ", result.skipped, "\n\n");
  const std::string start = absl::StrCat("search, in ", result.runs, " runs: ");
  if (result.comes_and_goes) {
    return start + "the failure comes and goes, so no switch can be credited\n\n";
  }
  if (result.switches.empty()) return start + "none of NCCL's switches helps\n\n";
  std::string text = start + "the all-reduce passes with this, which was not applied\n";
  for (const SearchSwitch& one : result.switches) {
    absl::StrAppend(&text, "  ", Sanitise(one.Describe()), "  (cost: ", one.cost, ")\n");
  }
  if (!result.run.timings.empty()) {
    const Timing& largest = result.run.timings.back();
    absl::StrAppendFormat(&text, "  It then takes %s at %s.\n", FormatBytes(largest.bytes),
                          FormatBandwidth(largest.gigabytes_per_second()));
  }
  return text + "\n";
}

}  // namespace nccl_gate::cli
