#include "cli/explain/line_prefix.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "cli/explain/log_message.h"

namespace nccl_gate {
namespace {

constexpr size_t kLongestHost = 96;

bool IsHostCharacter(char c) { return absl::ascii_isalnum(c) || c == '-' || c == '.' || c == '_'; }

int TakeLeadingNumber(std::string_view& text) {
  if (text.empty() || !absl::ascii_isdigit(text[0])) return kUnknown;
  int number = kUnknown;
  text.remove_prefix(std::from_chars(text.begin(), text.end(), number).ptr - text.data());
  return number;
}

int TakeTrailingNumber(std::string_view& text) {
  size_t start = text.size();
  while (start > 0 && absl::ascii_isdigit(text[start - 1])) --start;
  std::string_view digits = text.substr(start);
  text = text.substr(0, start);
  return TakeLeadingNumber(digits);
}

std::string_view TrailingHost(std::string_view text) {
  size_t start = text.size();
  while (start > 0 && text.size() - start < kLongestHost && IsHostCharacter(text[start - 1])) {
    --start;
  }
  return text.substr(start);
}

std::string_view After(std::string_view text, std::string_view label) {
  const size_t at = text.find(label);
  return at == kNowhere ? std::string_view() : text.substr(at + label.size());
}

// "HOST:PID:THREAD " before "[DEVICE]".
bool ReadNcclHeader(std::string_view text, ProcessView& process) {
  if (!absl::ConsumeSuffix(&text, " ") || TakeTrailingNumber(text) == kUnknown ||
      !absl::ConsumeSuffix(&text, ":")) {
    return false;
  }
  const int pid = TakeTrailingNumber(text);
  if (pid == kUnknown || !absl::ConsumeSuffix(&text, ":")) return false;
  // A time of day has the same shape.
  const std::string_view host = TrailingHost(text);
  if (host.empty() || (host.size() <= 2 && absl::ascii_isdigit(host[0]))) return false;
  process.host = host;
  process.pid = pid;
  return true;
}

// Ray's "(Worker pid=7, ip=192.0.2.1)" and vLLM's "(VllmWorker rank=1 pid=7)" and "(Worker_TP1 ".
void ReadWorkerLabel(std::string_view text, ProcessView& process) {
  const size_t at = text.rfind(" pid=");
  if (at == kNowhere) return;
  std::string_view name = text.substr(0, at);
  text.remove_prefix(at + 5);
  process.pid = TakeLeadingNumber(text);
  if (absl::ConsumePrefix(&text, ", ip=")) process.host = LeadingHost(text);
  const int number = TakeTrailingNumber(name);
  if (name.ends_with(" rank=") || name.ends_with("Worker_TP")) process.task = number;
}

// What follows a '['. Launchers write "[rank3]", "[1,3]<stdout>" and "[pod/NAME/CONTAINER]".
void ReadBracket(std::string_view text, ProcessView& process) {
  if (absl::ConsumePrefix(&text, "rank")) {
    const int rank = TakeLeadingNumber(text);
    if (text.starts_with(']') && process.rank == kUnknown) process.rank = rank;
  } else if (absl::ConsumePrefix(&text, "Rank ")) {
    // PyTorch's rank within a group, which is most often the whole job.
    const int rank = TakeLeadingNumber(text);
    if (text.starts_with(']')) process.task = rank;
  } else if (absl::ConsumePrefix(&text, "pod/")) {
    if (process.host.empty()) process.host = LeadingHost(text);
  } else if (TakeLeadingNumber(text) != kUnknown && absl::ConsumePrefix(&text, ",")) {
    const int task = TakeLeadingNumber(text);
    if (text.starts_with("]<std")) process.task = task;
  }
}

// "MM-DD " or "MM-DDT", with or without a year, or glog's "EMMDD ", at the end of the text.
std::optional<int> TakeDayOfYear(std::string_view& text) {
  if (!absl::ConsumeSuffix(&text, " ") && !absl::ConsumeSuffix(&text, "T")) return std::nullopt;
  int day = TakeTrailingNumber(text);
  int month = day / 100;
  if (day >= 100 && !text.empty() && std::strchr("IWEF", text.back()) != nullptr) {
    day %= 100;
  } else if (absl::ConsumeSuffix(&text, "-") || absl::ConsumeSuffix(&text, "/")) {
    month = TakeTrailingNumber(text);
    if (std::string_view year = text.substr(0, text.size() - 1);
        !text.empty() && TakeTrailingNumber(year) >= 1970) {
      text = year;
    }
  } else {
    return std::nullopt;
  }
  if (month < 1 || month > 12 || day < 1 || day > 31) return std::nullopt;
  return month * 31 + day;
}

std::optional<LogTime> FirstTime(std::string_view text) {
  for (size_t colon = 2; (colon = text.find(':', colon)) != kNowhere; ++colon) {
    if (colon + 6 > text.size() || text[colon + 3] != ':') continue;
    std::string_view date = text.substr(0, colon - 2);
    const std::optional<int> day = TakeDayOfYear(date);
    if (!day) continue;
    std::string_view rest = text.substr(colon - 2);
    int64_t time = *day;
    for (const int unit : {24, 60, 60}) {
      if (rest.starts_with(':')) rest.remove_prefix(1);
      const int part = TakeLeadingNumber(rest);
      if (part < 0 || part > unit) return std::nullopt;
      time = time * unit + part;
    }
    time *= 1000000;
    if (rest.size() > 1 && (rest[0] == '.' || rest[0] == ',') && absl::ascii_isdigit(rest[1])) {
      rest.remove_prefix(1);
      for (int64_t worth = 100000; !rest.empty() && absl::ascii_isdigit(rest[0]); worth /= 10) {
        time += worth * (rest[0] - '0');
        rest.remove_prefix(1);
      }
    }
    const size_t length = std::min<size_t>(text.size() - rest.size() - date.size(), 40);
    return LogTime{time, std::string(text.substr(date.size(), length))};
  }
  return std::nullopt;
}

}  // namespace

LogLine::LogLine(std::string_view log, size_t at) : rest_(log.substr(at, kMostAfter)) {
  const size_t reach = std::min(at, kMostBefore);
  before_ = log.substr(at - reach, reach);
  const size_t previous_end = FindLast(before_, '\n');
  has_start_ = previous_end != kNowhere || reach < kMostBefore;
  before_.remove_prefix(previous_end + 1);
}

ProcessView LogLine::Writer() const {
  ProcessView process;
  // From the right, because a line may be several that ran together.
  for (size_t at = before_.size(); (at = FindLast(before_.substr(0, at), '[')) != kNowhere;) {
    std::string_view inside = before_.substr(at + 1);
    const int device = TakeLeadingNumber(inside);
    ProcessView header;
    if (device == kUnknown || !inside.starts_with("] ") ||
        !ReadNcclHeader(before_.substr(0, at), header)) {
      ReadBracket(before_.substr(at + 1), process);
    } else if (process.pid == kUnknown) {
      process.host = header.host;
      process.pid = header.pid;
      process.device = device;
    } else {
      return process;
    }
  }
  if (process.pid == kUnknown) ReadWorkerLabel(before_, process);
  if (!has_start_) return process;
  // srun --label.
  std::string_view start = absl::StripPrefix(before_, " ");
  if (const int task = TakeLeadingNumber(start); start.starts_with(": ")) process.task = task;
  // nccl-tests.
  if (const std::string_view host = LeadingHost(start = absl::StripPrefix(before_, " "));
      process.host.empty() &&
      std::string_view(start.begin() + host.size(), rest_.end()).starts_with(": Test ")) {
    process.host = host;
  }
  return process;
}

ProcessView LogLine::Subject() const {
  const std::string_view all(before_.begin(), rest_.end());
  const std::string_view line = all.substr(0, all.find('\n', before_.size()));
  if (const std::string_view slurm = After(line, "srun: error: "); !slurm.empty()) {
    return {.host = LeadingHost(slurm), .task = NumberAfter(slurm, ": task ")};
  }
  if (const std::string_view mpi = After(line, "process rank "); !mpi.empty()) {
    return {.host = LeadingHost(After(mpi, " on node ")),
            .task = NumberAfter(line, "process rank ")};
  }
  ProcessView writer = Writer();
  for (const std::string_view label : {"(pid: ", "received by PID ", "Killed process "}) {
    if (const int pid = NumberAfter(line, label); pid != kUnknown) {
      return {.host = writer.host, .pid = pid};
    }
  }
  // Slurm's step daemon speaks for all of a host's tasks.
  if (line.find("slurmstepd") != kNowhere) return {.host = LeadingHost(After(line, "slurmstepd-"))};
  return writer;
}

std::optional<LogTime> LogLine::Time() const {
  if (auto time = FirstTime(before_)) return time;
  // Docker's JSON lines have it after the text.
  return FirstTime(After(rest_.substr(0, rest_.find('\n')), "\"time\":").substr(0, 48));
}

int NumberAfter(std::string_view text, std::string_view label) {
  text = After(text, label);
  return TakeLeadingNumber(text);
}

std::string_view LeadingHost(std::string_view text) {
  text = text.substr(0, kLongestHost);
  return text.substr(0, std::ranges::find_if_not(text, IsHostCharacter) - text.begin());
}

std::string_view PeerIn(std::string_view message) {
  if (const size_t port = message.find('<'); port != kNowhere) {
    if (port + 1 == message.size() || !absl::ascii_isdigit(message[port + 1])) return {};
    return message.substr(0, port).substr(FindLast(message.substr(0, port), ' ') + 1, kLongestHost);
  }
  for (const std::string_view label : {"by peer [", "remote GID ::ffff:"}) {
    if (const std::string_view peer = After(message, label); !peer.empty()) {
      return LeadingHost(peer);
    }
  }
  return {};
}

int RankInFileName(std::string_view path) {
  const size_t at = path.rfind("rank");
  // A node's rank and a local rank are not ranks of the job.
  const std::string_view lead = TrailingHost(path.substr(0, at));
  if (at == kNowhere || lead.ends_with("node_") || lead.ends_with("local_")) return kUnknown;
  path.remove_prefix(at + 4);
  if (!path.empty() && std::strchr("-_.=", path[0]) != nullptr) path.remove_prefix(1);
  return TakeLeadingNumber(path);
}

}  // namespace nccl_gate
