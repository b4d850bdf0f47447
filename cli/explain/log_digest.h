// What one pass over a job's logs keeps of them.
#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cli/explain/call_sites.h"

namespace nccl_gate {

// A number that the log does not tell.
inline constexpr int kUnknown = -1;

// The process that wrote a line, as far as that line tells. One process can be several of these.
struct LogProcess {
  // For `communicator_size`: another process names this rank, so the file is not its own.
  static constexpr int kNamedByPeer = -1;

  uint32_t file = 0;
  std::string host;
  int pid = kUnknown;
  int device = kUnknown;
  int rank = kUnknown;
  int communicator_size = 0;  // The one that `rank` counts in. 0: the job.
  int task = kUnknown;        // Slurm's or MPI's, which may be a rank or a launcher of ranks.

  bool operator==(const LogProcess&) const = default;
};

struct LogTime {
  int64_t microseconds = 0;  // Into the year, which most logs leave out.
  std::string text;

  bool operator==(const LogTime&) const = default;
};

struct Excerpt {
  uint64_t line = 0;  // Of its file, from 1.
  std::string text;
  uint32_t process = 0;
  std::optional<LogTime> time;

  bool operator==(const Excerpt&) const = default;
};

// What a log shows without showing a cause.
enum Sign {
  // Failures.
  kCudaError,
  kSystemError,
  kInternalError,
  kInvalidUsage,
  kProxyError,
  kRefusedConnection,
  kCollectiveTimeout,
  kCrash,
  kTraceback,
  // Context, which is no failure by itself.
  kFirstCollectiveTimeout,
  kInInitCall,
  kInCollectiveCall,
  kInitBegan,
  kInitEnded,
  kUsesP2p,
  kUsesNetwork,
  kRdmaWarning,
  kKernelTooLarge,
  kBlackwellServer,
  kSignCount,
};
using Signs = std::bitset<kSignCount>;
inline constexpr Signs kFailureSigns((1U << kFirstCollectiveTimeout) - 1);

// A name and a value that ranks should share: a setting, kRelease or kNetwork.
using Trait = std::pair<std::string, std::string>;
inline constexpr const char* kRelease = "NCCL release";
inline constexpr const char* kNetwork = "network";

struct ProcessRecord {
  LogProcess who;
  Signs signs;
  std::vector<uint16_t> traits;  // Indices into the digest's.

  bool operator==(const ProcessRecord&) const = default;
};

// The messages from one place whose words fit a signature. Whether that place does can depend on a
// version that the log names later.
struct Match {
  Cause cause;
  const Signature* signature;  // Null for a line of the gate's own.
  Certainty certainty;
  Location location;
  Excerpt excerpt;  // The earliest.
  uint64_t count = 0;
  std::set<uint32_t> processes;
  std::map<std::string, int> peers;  // The hosts or addresses named, and by how many processes.

  bool operator==(const Match&) const = default;
};

// Warnings that differ only in their numbers.
struct FoldedWarning {
  Excerpt first;
  uint64_t count = 0;

  bool operator==(const FoldedWarning&) const = default;
};

struct LogDigest {
  std::vector<std::string> files;
  std::vector<ProcessRecord> processes;
  bool too_many_processes = false;  // Each file's further ones are taken for one.
  int largest_communicator = 0;
  std::set<int> versions;
  std::vector<std::pair<Trait, Excerpt>> traits;
  std::map<std::string, std::string> host_of_address;
  std::vector<Match> matches;
  std::map<Cause, Excerpt> repaired;      // By the gate.
  std::vector<FoldedWarning> warnings;    // NCCL's first few, known or not.
  std::optional<Excerpt> unplaced_error;  // One that would tell a cause if it had its location.
  std::array<std::optional<Excerpt>, kSignCount> signs;  // The earliest of each.

  bool operator==(const LogDigest&) const = default;
};

}  // namespace nccl_gate
