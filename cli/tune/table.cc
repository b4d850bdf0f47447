#include "cli/tune/table.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/base/text.h"

namespace nccl_gate::tune {
namespace {

std::string FormatFingerprint(const tuner::Fingerprint& fingerprint) {
  std::string text = Sanitise(Headline(fingerprint)) + "\n";
  if (!fingerprint.plan.empty()) absl::StrAppend(&text, "plan: ", Sanitise(fingerprint.plan), "\n");
  if (!fingerprint.links.empty())
    absl::StrAppend(&text, "links: ", Sanitise(fingerprint.links), "\n");
  if (const std::optional<tuner::HostFingerprint>& host = fingerprint.host) {
    for (const auto& [name, value] :
         {std::pair("driver", host->driver), std::pair("topology", host->topology),
          std::pair("net plugin", host->transport), std::pair("variables", host->variables)}) {
      if (!value.empty()) absl::StrAppend(&text, name, ": ", Sanitise(value), "\n");
    }
  }
  return text;
}

std::string FormatRow(const Point& point) {
  const double untuned = point.UntunedMicroseconds();
  std::string row =
      absl::StrFormat("%13s  %-21s %10.1f", FormatBytes(point.bytes),
                      point.untuned_choice ? Describe(*point.untuned_choice) : "?", untuned);
  if (point.Kept() || point.proof) {
    absl::StrAppendFormat(&row, "  %-25s %10.1f %8.2f %5.1f%%",
                          point.Kept() ? Describe(*point.challenger) : "-",
                          untuned / point.Speedup(), point.Speedup(),
                          100 * (point.proof ? std::abs(point.proof->control - 1) : point.Noise()));
  } else {
    absl::StrAppend(&row, point.runs.empty() ? "  -" : "  - (a gain did not repeat)");
  }
  return row + "\n";
}

}  // namespace

std::string Headline(const tuner::Fingerprint& fingerprint) {
  return absl::StrCat(
      fingerprint.ranks, " ranks on ", fingerprint.gpus,
      fingerprint.nodes > 1 ? absl::StrCat(" in ", fingerprint.nodes, " nodes") : "", ", NCCL ",
      fingerprint.nccl);
}

std::string FormatTable(const SweepResult& result) {
  std::string table = FormatFingerprint(result.fingerprint);
  for (auto point = result.points.begin(); point != result.points.end();) {
    const Collective collective = point->collective;
    absl::StrAppendFormat(&table, "\n%13s  %-21s %10s  %-25s %10s %8s %6s\n", Name(collective),
                          "default", "us", "tuned", "us", "speedup", "noise");
    double log_sum = 0;
    int count = 0;
    for (; point != result.points.end() && point->collective == collective; ++point, ++count) {
      table += FormatRow(*point);
      log_sum += std::log(point->Speedup());
    }
    absl::StrAppendFormat(&table, "%85s %8.2f\n", "geometric mean", std::exp(log_sum / count));
  }
  return table;
}

std::string FormatAttempts(const std::vector<Attempt>& attempts) {
  if (attempts.empty()) return "";
  std::string text = absl::StrFormat("%-24s %s\n", "setting", "speedup over the best before it");
  for (const auto& [setting, outcome, is_kept] : attempts)
    absl::StrAppendFormat(&text, "%-24s %s%s\n", setting, Sanitise(outcome),
                          is_kept ? "; kept" : "");
  return text + "\n";
}

std::string FormatHostSearch(const HostSearch& search) {
  const bool is_first = search.family == HostFamily::kWhole;
  std::string text = absl::StrFormat("%13s %14s  %-29s %10s %8s %6s\n", "allreduce",
                                     is_first ? "tuned NCCL, us" : "so far, us",
                                     "through host memory", "us", "speedup", "noise");
  for (const HostPoint& point : search.points) {
    const Point& size = point.size;
    absl::StrAppendFormat(&text, "%13s %14.1f  %-29s %10.1f %8.2f %5.1f%%%s\n",
                          FormatBytes(size.bytes), size.UntunedMicroseconds(),
                          Describe(point.shape), size.UntunedMicroseconds() / size.MedianSpeedup(),
                          size.MedianSpeedup(), 100 * size.Noise(),
                          point.Kept() ? ""
                          : is_first   ? "  (left to NCCL)"
                                       : "  (not taken)");
  }
  if (search.ranges.empty())
    return absl::StrCat(text, is_first ? "The" : "The pipelined",
                        " host all-reduce wins at no size here.\n\n");
  return absl::StrCat(text, "The long check found no wrong element in ", search.checked_sums,
                      " sums (", search.checked_elements, " elements).\n\n");
}

std::string FormatSettings(const tuner::Profile& profile) {
  std::string text;
  for (const tuner::HostRange& range : profile.host_all_reduce) {
    absl::StrAppend(&text, "host all-reduce (experimental): ", tuner::DescribeSizes({&range, 1}),
                    ", ", Describe(range.shape), "\n");
  }
  if (profile.host_numa_node != tuner::kAny)
    absl::StrAppend(&text, "its host memory: NUMA node ", profile.host_numa_node, "\n");
  if (profile.settings.empty()) return text;
  return absl::StrCat(
      text, "settings: ", tuner::Describe(profile.settings), "\nmemory: ",
      profile.memory_bytes == 0
          ? "no more than NCCL's own settings take"
          : absl::StrCat("up to ", FormatBytes(profile.memory_bytes),
                         " more in each rank of each communicator, on the GPU with P2P and else "
                         "on the host"),
      "\n");
}

std::string VariablesFor(const tuner::Fingerprint& fingerprint, std::string_view path) {
  // NCCL counts ranks that only the network joins as separate nodes, even on one host.
  return absl::StrCat("NCCL_GATE_PROFILE=", path,
                      fingerprint.nodes > 1 ? " NCCL_GATE_PROFILE_ALL_HOSTS=1" : "");
}

std::string FormatProfile(const tuner::Profile& profile) {
  std::string text = profile.measured_under ? FormatFingerprint(*profile.measured_under)
                                            : "CSV rules, tied to no machine\n";
  text += FormatSettings(profile);
  for (const tuner::Rule& rule : profile.rules) absl::StrAppend(&text, Describe(rule), "\n");
  return text;
}

}  // namespace nccl_gate::tune
