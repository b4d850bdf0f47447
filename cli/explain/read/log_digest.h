// What one pass over a job's logs keeps of them.
#pragma once

#include <array>
#include <bitset>
#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cli/explain/read/call_sites.h"
#include "cli/explain/read/log_time.h"
#include "cli/explain/read/pattern.h"
#include "core/policy/job_state.h"

namespace nccl_gate {

struct Identity {
  std::string host;  // Empty: not known.
  int rank = kUntold;

  bool is_known() const { return !host.empty() || rank != kUntold; }
  auto operator<=>(const Identity&) const = default;
};

// The process that wrote a line, as far as that line tells. One process can be several of these.
struct LogProcess {
  // For `communicator_size`: another process names this rank, so the file is not its own.
  static constexpr int kNamedByPeer = -1;

  uint32_t file = 0;
  std::string host;
  int pid = kUntold;
  int device = kUntold;
  int rank = kUntold;
  int communicator_size = 0;    // The one that `rank` counts in. 0: the job.
  int task = kUntold;           // Slurm's or MPI's, which may be a rank or a launcher of ranks.
  bool is_from_kernel = false;  // The line is the host's own record, and may not concern the job.

  bool operator==(const LogProcess&) const = default;
};

struct Excerpt {
  uint64_t line = 0;  // Of its file, from 1. Zero in a file that is not made of lines.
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
  kServerTimeout,
  kDeepEpTimeout,
  kCrash,
  kTraceback,
  kProcessDied,
  // Context, which is no failure by itself.
  kFirstCollectiveTimeout,
  kInInitCall,
  kInCollectiveCall,
  kInitBegan,
  kInitEnded,
  kNcclFrame,
  kSentTooMuch,
  kUsesP2p,
  kUsesNetwork,
  kRdmaWarning,
  kKernelTooLarge,
  kBlackwellServer,
  kDumpSignal,
  kServerWaits,
  kServerWentOn,
  kStrangeConnection,
  kNoRdmaDevice,
  kRdmaExpected,
  kSocketsChosen,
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
  bool has_dump = false;         // Of the flight recorder's.

  bool operator==(const ProcessRecord&) const = default;
};

// The messages from one place whose words fit a signature. Whether that place does can depend on a
// version that the log names later.
struct Match {
  enum Source { kJob, kGate, kKernel };

  Cause cause;
  const Signature* signature;  // Null where a reader has made sense of the line.
  Certainty certainty;
  Location location;
  Source source = kJob;
  Identity named;           // The culprit, where the line names one.
  std::string detail;       // What the line means, where its words do not say.
  std::string_view remedy;  // Where the line calls for another than the cause's.

  // Messages that come long after these replace them.
  Excerpt excerpt;  // The earliest.
  std::optional<LogTime> latest;
  bool is_fatal = false;  // It is an exception, or is certain, or tells of a process's end.
  uint64_t count = 0;
  std::set<uint32_t> processes;
  std::map<std::string, int> peers;  // The hosts or addresses named, and by how many processes.

  bool operator==(const Match&) const = default;
};

// Where one rank stands in one of PyTorch's process groups.
struct RankReport {
  enum Source { kTimeout, kCounts, kRecorder };

  Source source = kTimeout;
  std::string group;   // Empty: the line does not name it.
  int rank = kUntold;  // In the group.
  bool is_waiting = false;
  NumberedCall at;  // The call that it waits in, or else its last.
  double seconds = 0;
  std::vector<NumberedCall> comparable;  // Calls that must be the same on every rank.
  std::vector<Traffic> traffic;          // Its unfinished sends and receives.
  Excerpt evidence;

  bool operator==(const RankReport&) const = default;
};

// A communicator whose ranks, as NCCL's RAS has it, have launched different numbers of calls.
struct RasCommunicator {
  struct Count {
    uint64_t calls = 0;
    int holders = 0;
    std::vector<int> ranks;  // RAS lists only those of a small minority.

    bool operator==(const Count&) const = default;
  };

  std::map<std::string, std::vector<Count>> counts;  // By the kind of collective.
  std::map<int, uint32_t> processes;                 // By rank.
  Excerpt evidence;

  bool operator==(const RasCommunicator&) const = default;
};
using RasSnapshot = std::map<std::string, RasCommunicator>;

// A process's main thread, as py-spy shows it.
struct PythonStack {
  int pid = kUntold;
  bool is_in_collective = false;
  Excerpt top;  // Its text is the frame.

  bool operator==(const PythonStack&) const = default;
};

// Why a line speaks for a cause short of proof, or why it does not count.
struct Hint {
  Cause cause;
  std::string reason;
  Excerpt excerpt;

  bool operator==(const Hint&) const = default;
};

// The lines of a file's last failure and of its last sign of a good end. Zero: it has none.
struct FileEnding {
  uint64_t failure = 0;
  uint64_t success = 0;
  uint64_t teardown = 0;  // A communicator was destroyed, which a job that fails may do too.
  uint64_t lines = 0;
  std::optional<Excerpt> exception;  // The first of the program's own that it did not get over.

  bool operator==(const FileEnding&) const = default;
};

// Warnings that differ only in their numbers.
struct FoldedWarning {
  Excerpt first;
  uint64_t count = 0;

  bool operator==(const FoldedWarning&) const = default;
};

// A program that writes more than the other ranks' tracebacks after an exception has got over it.
inline constexpr uint64_t kMostLinesAfterAnException = 2000;
inline constexpr int kLargestJob = 1 << 20;
inline constexpr size_t kMostRankReports = 32768;

struct LogDigest {
  std::vector<std::string> files;
  std::vector<FileEnding> endings;  // One for each file.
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
  std::optional<LogTime> last_failure;
  bool has_succeeded = false;
  std::vector<Hint> set_aside;  // Evidence of a cause, but not of this failure.

  std::vector<RankReport> reports;
  std::map<std::string, std::vector<int>> groups;  // The job's ranks in each process group.
  std::vector<RasSnapshot> ras;                    // The last two.
  bool too_many_reports = false;                   // Then the ranks are not compared.
  std::vector<PythonStack> stacks;
  std::vector<Hint> hints;

  bool operator==(const LogDigest&) const = default;
};

}  // namespace nccl_gate
