#include "core/probe/helper/topology_file.h"

#include <sys/stat.h>

#include <algorithm>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "core/base/file.h"
#include "core/base/text.h"

namespace nccl_gate {
namespace {

// The numbers of the elements around a device: its <cpu>, and then each <pci> bridge.
using Ancestors = std::vector<int>;

std::map<std::string, Ancestors> PlacesIn(std::string_view xml) {
  std::map<std::string, Ancestors> places;
  Ancestors open;
  int number = 0;
  bool in_comment = false;
  for (std::string_view tag : absl::StrSplit(xml, '<')) {
    in_comment |= tag.starts_with("!--");
    if (in_comment) {
      in_comment = !absl::StrContains(tag, "-->");
      continue;
    }
    tag = tag.substr(0, tag.find('>'));
    if ((tag == "/cpu" || tag == "/pci") && !open.empty()) open.pop_back();
    if (!tag.starts_with("cpu") && !tag.starts_with("pci")) continue;
    if (const size_t at = tag.find("busid=\""); at != std::string_view::npos) {
      const std::string_view rest = tag.substr(tag.find('"', at) + 1);
      places[absl::AsciiStrToLower(rest.substr(0, rest.find('"')))] = open;
    }
    if (!tag.ends_with('/')) open.push_back(++number);
  }
  return places;
}

Path PathBetweenPlaces(const Ancestors& first, const Ancestors& second) {
  const auto shared = std::ranges::mismatch(first, second).in1 - first.begin();
  if (shared < 2) return shared == 0 ? Path::kSys : Path::kPhb;
  return first == second ? Path::kPix : Path::kPxb;
}

}  // namespace

void ApplyTopologyFile(const std::string& path, Machine& machine) {
  // Reading a pipe would take its contents from NCCL.
  if (struct stat status{}; stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return;
  const std::map<std::string, Ancestors> places = PlacesIn(ReadFile(path, kMiB).value_or(""));
  for (Link& link : machine.links) {
    const auto first = places.find(absl::AsciiStrToLower(machine.gpus[link.first].bus_id));
    const auto second = places.find(absl::AsciiStrToLower(machine.gpus[link.second].bus_id));
    if (link.path == Path::kNvl || first == places.end() || second == places.end()) continue;
    link.path = PathBetweenPlaces(first->second, second->second);
  }
}

}  // namespace nccl_gate
