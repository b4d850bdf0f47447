#include "cli/job/launcher.h"

#include <netdb.h>

#include <algorithm>
#include <cstring>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/settings/variables.h"

namespace nccl_gate::cli {
namespace {

struct Launcher {
  const char* rank;
  const char* size;
  const char* size_here;
  const char* job;
};

// The innermost first: what runs in a Slurm allocation inherits Slurm's variables too.
constexpr Launcher kLaunchers[] = {
    {"RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "TORCHELASTIC_RUN_ID"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE",
     "PMIX_NAMESPACE"},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", "SLURM_JOB_ID"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "", "SLURM_JOB_ID"}};

absl::StatusOr<int> NumberIn(std::string_view what, const std::string& text, int least, int most) {
  int number = 0;
  if (absl::SimpleAtoi(text, &number) && number >= least && number <= most) return number;
  return absl::InvalidArgumentError(
      absl::StrCat(what, " is ", Quote(text), ", and must be from ", least, " to ", most));
}

absl::StatusOr<int> ChoosePort(const std::string& given, const std::string& job) {
  if (!given.empty()) return NumberIn("the port of --address", given, 1, UINT16_MAX);
  if (const std::string store = Variable("MASTER_PORT"); !store.empty()) {
    // PyTorch's store has that one.
    ASSIGN_OR_RETURN(const int port, NumberIn("MASTER_PORT", store, 1, UINT16_MAX - 1));
    return port + 1;
  }
  // Below the ports that the kernel hands out.
  return 20000 + static_cast<int>(std::stoull(Digest(job), nullptr, 16) % 10000);
}

}  // namespace

std::string FirstSlurmHost(std::string_view list) {
  std::string host;
  for (size_t at = 0; at < list.size() && list[at] != ','; ++at) {
    if (list[at] != '[') {
      host += list[at];
      continue;
    }
    host += list.substr(at + 1, list.find_first_of("-,]", at) - at - 1);
    at = std::min(list.find(']', at), list.size());
  }
  return host;
}

absl::StatusOr<Placement> ReadPlacement(const std::string& address) {
  const Launcher* launcher = std::ranges::find_if(kLaunchers, [](const Launcher& entry) {
    return !Variable(entry.rank).empty() && !Variable(entry.size).empty();
  });
  if (launcher == std::end(kLaunchers)) {
    return absl::InvalidArgumentError(
        "--job needs a launcher: start it with srun, torchrun --no-python or mpirun, or set RANK, "
        "WORLD_SIZE and MASTER_ADDR");
  }
  ASSIGN_OR_RETURN(const int size,
                   NumberIn(launcher->size, Variable(launcher->size), 1, kMostJobRanks));
  ASSIGN_OR_RETURN(const int rank, NumberIn(launcher->rank, Variable(launcher->rank), 0, size - 1));
  Placement place{rank, size, address, "", absl::StrCat(Variable(launcher->job), "/", size)};

  // An IPv6 address has colons of its own, and takes a port only when it is in brackets.
  const size_t colon = address.rfind(':');
  if (colon != std::string::npos && (address.find(':') == colon || address[colon - 1] == ']')) {
    place.host = address.substr(0, colon);
    place.port = address.substr(colon + 1);
  }
  if (place.host.empty()) place.host = Variable("MASTER_ADDR");
  if (place.host.empty() && (size == 1 || Variable(launcher->size_here) == absl::StrCat(size)))
    place.host = "localhost";
  // In an allocation, mpirun's step holds only its daemons, and its own host may be in none.
  const bool is_mpirun =
      !Variable("OMPI_COMM_WORLD_RANK").empty() || !Variable("MPI_LOCALNRANKS").empty();
  if (place.host.empty())
    place.host = FirstSlurmHost(Variable(is_mpirun ? "SLURM_JOB_NODELIST" : "SLURM_STEP_NODELIST"));
  if (place.host.empty()) {
    return absl::InvalidArgumentError(
        "this launcher does not say where rank 0 runs: give that host as --address HOST");
  }
  std::erase_if(place.host, [](char letter) { return letter == '[' || letter == ']'; });
  const std::string step = is_mpirun ? "" : Variable("SLURM_STEP_ID");
  ASSIGN_OR_RETURN(const int port, ChoosePort(place.port, place.job + step));
  place.port = absl::StrCat(port);
  return place;
}

absl::StatusOr<SocketAddress> Placement::Resolve() const {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), port.c_str(), &hints, &found))
    return absl::NotFoundError(
        absl::StrCat("cannot find ", Quote(host), ": ", gai_strerror(error)));
  // Hosts order a name's addresses differently, so all prefer IPv4.
  const addrinfo* chosen = found;
  while (chosen != nullptr && chosen->ai_family != AF_INET) chosen = chosen->ai_next;
  if (chosen == nullptr) chosen = found;
  SocketAddress resolved{.size = chosen->ai_addrlen};
  std::memcpy(&resolved.storage, chosen->ai_addr, resolved.size);
  freeaddrinfo(found);
  return resolved;
}

}  // namespace nccl_gate::cli
