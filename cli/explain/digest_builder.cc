#include "cli/explain/digest_builder.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/base/text.h"
#include "core/settings/table.h"

namespace nccl_gate {
namespace {

constexpr size_t kMostVersions = 16;
constexpr size_t kMostWarnings = 5;
constexpr uint64_t kMostWarningsExamined = 20000;
constexpr size_t kMostMatchesOfASignature = 64;
constexpr size_t kMostProcesses = 100000;
constexpr size_t kMostProcessesInMatches = 200000;
constexpr size_t kMostPeers = 32;
constexpr size_t kMostTraits = 1024;
constexpr size_t kMostTraitsOfAProcess = 32;
constexpr size_t kMostAddresses = 16384;
constexpr int kLargestJob = 1 << 20;

constexpr std::pair<Sign, std::string_view> kSignPhrases[] = {
    {kCudaError, "unhandled cuda error|ncclUnhandledCudaError|NCCL_ERROR_UNHANDLED_CUDA_ERROR"},
    {kSystemError, "unhandled system error|ncclSystemError"},
    {kInternalError,
     "internal error - please report|ncclInternalError|NCCL error: internal error|"
     "internal error, NCCL version"},
    {kInvalidUsage,
     "ncclInvalidUsage|invalid usage (run with|invalid usage, NCCL|NCCL error: invalid usage|"
     "NCCL Error 5"},
    {kProxyError,
     "Socket recv failed while polling|Proxy Call to rank|Failed to execute operation|"
     "Error encountered progressing operation"},
    {kRefusedConnection,
     "> failed : Connection refused|returned Connection refused|Connect: exceeded retries"},
    {kCollectiveTimeout,
     "collective operation timeout|watchdog got stuck|ms for recv operation to complete"},
    {kCrash, "Segmentation fault|(SIGSEGV)|exitcode: -11)|corrupted unsorted chunks"},
    {kTraceback, "Traceback (most recent call last)"},
    {kInInitCall, "in ncclCommInitRank|c10d/NCCLUtils."},
    {kInCollectiveCall, "in ncclAllReduce|in ncclAllGather|in ncclReduceScatter"},
    {kInitBegan, "Init START"},
    {kInitEnded, "Init COMPLETE"},
    {kUsesP2p, "via P2P/"},
    {kUsesNetwork, "via NET/"},
    {kRdmaWarning, "NCCL WARN NET/IB|NCCL WARN Call to ibv_"},
    {kKernelTooLarge, "NCCL INFO ncclMaxSharedMem "},
    {kBlackwellServer, "NVIDIA GB200|NVIDIA B200|NVIDIA GB300"},
};

std::string OnOneLine(std::string_view text) {
  std::string line;
  line.reserve(text.size());
  for (const char c : text) {
    if (c > ' ') {
      line += c;
    } else if (!line.empty() && line.back() != ' ') {
      line += ' ';
    }
  }
  if (line.ends_with(' ')) line.pop_back();
  return line;
}

std::string_view UpToLineEnd(std::string_view text) {
  return text.substr(0, text.find_first_of("\n\v"));
}

bool SameButForNumbers(std::string_view a, std::string_view b) {
  const auto without_numbers = [](std::string_view text) {
    std::string rest(text);
    std::erase_if(rest, absl::ascii_isxdigit);
    return rest;
  };
  return without_numbers(a) == without_numbers(b);
}

Excerpt ExcerptAt(const DigestBuilder::Place& place, uint32_t process, std::string_view text) {
  return {place.line, OnOneLine(text), process, LogLine(place.log, place.at).Time()};
}

// The first one read stays, unless the times show that another came before it.
bool ComesBefore(const DigestBuilder::Place& place, const Excerpt& excerpt) {
  if (!excerpt.time) return false;
  const std::optional<LogTime> time = LogLine(place.log, place.at).Time();
  return time && time->microseconds < excerpt.time->microseconds;
}

std::string_view TextBefore(const DigestBuilder::Place& place, size_t most) {
  const size_t reach = std::min(place.at, most);
  return place.log.substr(place.at - reach, reach);
}

std::string_view FromLast(std::string_view text, std::string_view label) {
  return text.substr(std::min(text.rfind(label), text.size()));
}

}  // namespace

DigestBuilder::DigestBuilder() {
  const std::pair<Reader, std::string_view> readers[] = {
      {&DigestBuilder::ReadVersion, "NCCL version |using nccl=="},
      {&DigestBuilder::ReadVersionMismatch, "version detected : "},
      {&DigestBuilder::ReadWarning, "NCCL WARN "},
      {&DigestBuilder::ReadNcclRank, " nranks | nRanks "},
      {&DigestBuilder::ReadFrameworkRank, "world_size="},
      {&DigestBuilder::ReadJoinedCount, "waiting for clients. "},
      {&DigestBuilder::ReadLauncherSummary, " (local_rank: "},
      {&DigestBuilder::ReadSetting, " set by environment to "},
      {&DigestBuilder::ReadNetwork, "INFO Using network "},
      {&DigestBuilder::ReadAddress, "Bootstrap : Using |Bootstrap: Using "},
      {&DigestBuilder::ReadTimeout, "WorkNCCL(SeqNum=1,"},
      {&DigestBuilder::ReadGateLine, "nccl-gate: "},
  };
  for (const auto& [reader, phrases] : readers) {
    for (const std::string_view phrase : absl::StrSplit(phrases, '|')) {
      AnchorFor(phrase).reader = reader;
    }
  }
  for (const auto& [sign, phrases] : kSignPhrases) {
    for (const std::string_view phrase : absl::StrSplit(phrases, '|'))
      AnchorFor(phrase).sign = sign;
  }
  for (const CatalogueEntry& entry : kCatalogue) {
    for (const Signature& signature : entry.messages) {
      for (const std::string_view phrase : absl::StrSplit(signature.key, '|')) {
        AnchorFor(phrase).clues.push_back(clues_.size());
      }
      clues_.push_back({Cause(entry), &signature});
    }
  }
}

DigestBuilder::Anchor& DigestBuilder::AnchorFor(std::string_view phrase) {
  const auto known = std::ranges::find(anchors_, phrase, &Anchor::phrase);
  return known != anchors_.end() ? *known : anchors_.emplace_back(Anchor{.phrase = phrase});
}

std::vector<std::string_view> DigestBuilder::Phrases() const {
  std::vector<std::string_view> phrases;
  phrases.reserve(anchors_.size());
  for (const Anchor& anchor : anchors_) phrases.push_back(anchor.phrase);
  return phrases;
}

// Flattened, as the linker may take library functions from the command's unoptimised files.
[[gnu::flatten, gnu::noinline]] void DigestBuilder::Handle(size_t phrase, const Place& place) {
  Anchor& anchor = anchors_[phrase];
  if (anchor.reader != nullptr) {
    (this->*anchor.reader)(place,
                           place.log.substr(place.at + anchor.phrase.size(), LogLine::kMostAfter));
    anchor.is_spent =
        anchor.reader == &DigestBuilder::ReadWarning && warnings_examined_ >= kMostWarningsExamined;
  }
  if (anchor.sign) {
    NoteSign(*anchor.sign, place);
    // From kUsesP2p on, it does not matter which process shows a sign, so once is enough.
    anchor.is_spent = *anchor.sign >= kUsesP2p;
  }
  if (!anchor.clues.empty()) MatchClues(anchor, place);
}

uint32_t DigestBuilder::Intern(const ProcessView& process) {
  const auto file = static_cast<uint32_t>(digest_.files.size() - 1);
  size_t hash = std::hash<std::string_view>()(process.host);
  for (const int part : {static_cast<int>(file), process.pid, process.device, process.rank,
                         process.communicator_size, process.task}) {
    hash = (hash ^ (hash >> 32) ^ static_cast<uint32_t>(part)) * 0x9E3779B97F4A7C15;
  }
  if (const auto known = process_of_hash_.find(hash); known != process_of_hash_.end())
    return known->second;
  const bool is_full = digest_.processes.size() >= kMostProcesses;
  // Past the limit, one anonymous process in each file stands for all further ones.
  if (is_full && (!process.host.empty() || process.pid != kUnknown || process.rank != kUnknown ||
                  process.task != kUnknown)) {
    digest_.too_many_processes = true;
    return Intern({});
  }
  digest_.processes.push_back({{file, std::string(process.host), process.pid, process.device,
                                process.rank, process.communicator_size, process.task}});
  recent_matches_.emplace_back(UINT32_MAX, UINT32_MAX);
  const auto index = static_cast<uint32_t>(digest_.processes.size() - 1);
  process_of_hash_.emplace(hash, index);
  return index;
}

uint32_t DigestBuilder::Subject(const LogLine& line) {
  const ProcessView subject = line.Subject();
  // Containers on different hosts have the same pids.
  if (summary_process_ && subject.pid != kUnknown && subject.host.empty()) {
    const LogProcess& summed_up = digest_.processes[*summary_process_].who;
    if (summed_up.pid == subject.pid && summed_up.file + 1 == digest_.files.size()) {
      return *summary_process_;
    }
  }
  return Intern(subject);
}

void DigestBuilder::NoteSign(Sign sign, const Place& place) {
  const LogLine line(place.log, place.at);
  const uint32_t process = sign == kCrash ? Subject(line) : Intern(line.Writer());
  if (digest_.processes[process].signs[sign]) return;
  digest_.processes[process].signs.set(sign);
  std::optional<Excerpt>& first = digest_.signs[sign];
  if (!first || ComesBefore(place, *first)) {
    first = ExcerptAt(place, process, LogMessage::Around(place.log, place.at).with_origin);
  }
}

void DigestBuilder::NoteTrait(uint32_t process, const Trait& trait, const Place& place) {
  std::vector<uint16_t>& traits = digest_.processes[process].traits;
  auto known = index_of_trait_.find(trait);
  if (known == index_of_trait_.end()) {
    if (digest_.traits.size() >= kMostTraits) return;
    known = index_of_trait_.emplace(trait, digest_.traits.size()).first;
    digest_.traits.emplace_back(
        trait, ExcerptAt(place, process, LogMessage::Around(place.log, place.at).text));
  }
  if (traits.size() < kMostTraitsOfAProcess && !absl::c_linear_search(traits, known->second))
    traits.push_back(known->second);
}

void DigestBuilder::MatchClues(const Anchor& anchor, const Place& place) {
  const LogMessage message = LogMessage::Around(place.log, place.at);
  if (message.is_informational) return;
  const size_t hash = std::hash<std::string_view>()(message.with_origin) +
                      static_cast<size_t>(&anchor - anchors_.data());
  RecentMessage& recent = recent_messages_[hash % recent_messages_.size()];
  if (std::exchange(recent.hash, hash) != hash) FindMatches(anchor, place, message, recent.matches);
  for (const size_t index : recent.matches) {
    NoteMatch(digest_.matches[index], place, message);
  }
}

void DigestBuilder::FindMatches(const Anchor& anchor, const Place& place, const LogMessage& message,
                                std::vector<size_t>& found) {
  found.clear();
  // The gate's advice quotes messages.
  if (absl::StrContains(message.text, "nccl-gate: ") &&
      !absl::StrContains(message.text, "last warning")) {
    return;
  }
  // Only a CUDA failure is followed across the end of a line.
  const bool is_cuda = anchor.phrase == catalogue::kCuda;
  const std::string joined = is_cuda ? OnOneLine(message.text) : std::string();
  const std::string_view text = is_cuda ? joined : message.text;
  const Location location = message.location();
  for (const size_t index : anchor.clues) {
    auto& [cause, signature, matches] = clues_[index];
    if (!signature->MatchesRest(text)) continue;
    if (!MayBeAtSite(location, signature->site)) {
      if (location.file.empty() && !digest_.unplaced_error) {
        digest_.unplaced_error = ExcerptAt(place, Writer(place), text);
      }
      continue;
    }
    const auto known = std::ranges::find_if(
        matches, [&](size_t match) { return digest_.matches[match].location == location; });
    if (known != matches.end()) {
      found.push_back(*known);
    } else if (matches.size() < kMostMatchesOfASignature) {
      found.push_back(matches.emplace_back(digest_.matches.size()));
      digest_.matches.push_back({cause, signature, signature->certainty, location});
    }
  }
}

void DigestBuilder::NoteMatch(Match& match, const Place& place, const LogMessage& message) {
  const LogLine line(place.log, place.at);
  const uint32_t process = message.origin.empty() ? Subject(line) : Intern(line.Writer());
  const bool is_first = match.count++ == 0;
  // Most lines of a flood repeat what their writer has just said.
  const auto index = static_cast<uint32_t>(&match - digest_.matches.data());
  auto& [latest, before] = recent_matches_[process];
  if (latest == index || before == index) return;
  before = std::exchange(latest, index);
  if (!is_first &&
      (match.processes.contains(process) || processes_in_matches_ >= kMostProcessesInMatches)) {
    return;
  }
  match.processes.insert(process);
  ++processes_in_matches_;
  if (is_first || ComesBefore(place, match.excerpt)) {
    match.excerpt = ExcerptAt(place, process, message.with_origin);
  }
  const std::string peer(PeerIn(message.text));
  if (!peer.empty() && (match.peers.size() < kMostPeers || match.peers.contains(peer))) {
    ++match.peers[peer];
  }
}

void DigestBuilder::ReadVersion(const Place& place, std::string_view text) {
  const std::optional<int> version = ParseNcclVersion(text);
  // Some releases of PyTorch print 2.10.3 as 21.0.3.
  if (!version || !text.starts_with("2.")) return;
  if (digest_.versions.size() < kMostVersions) digest_.versions.insert(*version);
  const std::string_view name = text.substr(0, text.substr(0, 9).find_first_not_of("0123456789."));
  NoteTrait(Writer(place), {kRelease, std::string(absl::StripSuffix(name.substr(0, 8), "."))},
            place);
}

// "rank 8 version 22105 rank 0 version 22602".
void DigestBuilder::ReadVersionMismatch(const Place& place, std::string_view text) {
  const std::string_view theirs = UpToLineEnd(text);
  const auto note = [&](ProcessView process, std::string_view side) {
    const int version = NumberAfter(side, " version ");
    if (process.rank == kUnknown) process.rank = NumberAfter(side, "rank ");
    if (process.rank == kUnknown || version == kUnknown) return;
    NoteTrait(Intern(process), {kRelease, FormatNcclVersion(version)}, place);
  };
  note({.communicator_size = LogProcess::kNamedByPeer}, theirs);
  note(LogLine(place.log, place.at).Writer(), FromLast(theirs.substr(0, 64), " rank "));
}

void DigestBuilder::ReadWarning(const Place& place, std::string_view text) {
  ++warnings_examined_;
  const std::string_view warning =
      LogMessage::Around(place.log, text.data() - place.log.data()).with_origin;
  for (FoldedWarning& known : digest_.warnings) {
    if (SameButForNumbers(known.first.text, OnOneLine(warning))) {
      ++known.count;
      return;
    }
  }
  if (digest_.warnings.size() < kMostWarnings) {
    digest_.warnings.push_back({ExcerptAt(place, Writer(place), warning), 1});
  }
}

void DigestBuilder::NoteRank(const Place& place, int rank, int size) {
  if (size > kLargestJob || size < std::max(digest_.largest_communicator, 1)) return;
  digest_.largest_communicator = size;
  if (rank == kUnknown || rank >= size) return;
  ProcessView process = LogLine(place.log, place.at).Writer();
  if (process.rank == kUnknown) {
    process.rank = rank;
    process.communicator_size = size;
  }
  Intern(process);
}

// "comm 0x1 rank 3 nranks 64".
void DigestBuilder::ReadNcclRank(const Place& place, std::string_view text) {
  const int rank = NumberAfter(FromLast(TextBefore(place, 16), " rank "), " rank ");
  if (rank != kUnknown) NoteRank(place, rank, NumberAfter(text, ""));
}

// vLLM's "world_size=2 rank=0", and PyTorch's "(world_size=8, worker_count=4".
void DigestBuilder::ReadFrameworkRank(const Place& place, std::string_view text) {
  const std::string_view next = text.substr(std::min(text.find(' '), text.size()), 16);
  if (next.starts_with(" rank=") || next.starts_with(" worker_count=")) {
    NoteRank(place, NumberAfter(next, " rank="), NumberAfter(text, ""));
  }
}

// "63/64 clients joined".
void DigestBuilder::ReadJoinedCount(const Place& place, std::string_view text) {
  NoteRank(place, kUnknown, NumberAfter(text.substr(0, 16), "/"));
}

// torchrun's lines "host : NAME", "rank : 37 (local_rank: 5)" and "exitcode : -9 (pid: 4133)".
void DigestBuilder::ReadLauncherSummary(const Place& place, std::string_view text) {
  const std::string_view before = TextBefore(place, kMostBefore);
  const std::string_view host = absl::StripPrefix(FromLast(before, "host : "), "host : ");
  const int rank = NumberAfter(FromLast(before, "rank : "), "rank : ");
  if (rank != kUnknown) {
    summary_process_ =
        Intern({.host = LeadingHost(host), .pid = NumberAfter(text, "(pid: "), .rank = rank});
  }
}

void DigestBuilder::ReadSetting(const Place& place, std::string_view text) {
  const std::string_view name = FromLast(TextBefore(place, 64), "NCCL_");
  const SettingEntry* setting = FindSetting(name);
  if (setting == nullptr || setting->agreement == Agreement::kNone) return;
  // Some end with a full stop and some do not.
  const std::string_view value = text.substr(0, std::min<size_t>(text.find_first_of(" \n\v"), 64));
  NoteTrait(Writer(place), {std::string(name), std::string(absl::StripSuffix(value, "."))}, place);
}

void DigestBuilder::ReadNetwork(const Place& place, std::string_view text) {
  NoteTrait(Writer(place), {kNetwork, std::string(LeadingHost(text))}, place);
}

// "eth0:192.0.2.11<0>".
void DigestBuilder::ReadAddress(const Place& place, std::string_view text) {
  const std::string_view host = LogLine(place.log, place.at).Writer().host;
  const std::string_view interface = PeerIn(UpToLineEnd(text));
  if (host.empty() || digest_.host_of_address.size() >= kMostAddresses) return;
  Writer(place);
  const auto [known, is_new] =
      digest_.host_of_address.emplace(interface.substr(interface.find(':') + 1), host);
  // Every host has the same address on Docker's bridge.
  if (known->second != host) known->second.clear();
}

void DigestBuilder::ReadTimeout(const Place& place, std::string_view text) {
  if (absl::StrContains(UpToLineEnd(text), "before timing out")) {
    NoteSign(kFirstCollectiveTimeout, place);
  }
}

// "ID: ..." for a repair, "warning: ID: ...", "withdrawn: ID: ...", or "... the probable cause is
// ID: ...".
void DigestBuilder::ReadGateLine(const Place& place, std::string_view text) {
  const std::string_view line = UpToLineEnd(text);
  constexpr std::string_view kBlame = "the probable cause is ";
  std::string_view finding = line;
  const size_t blame = line.find(kBlame);
  if (blame != std::string_view::npos) finding.remove_prefix(blame + kBlame.size());
  const bool is_withdrawn = absl::ConsumePrefix(&finding, "withdrawn: ");
  const bool stands = is_withdrawn || blame != std::string_view::npos ||
                      absl::ConsumePrefix(&finding, "warning: ") ||
                      absl::StrContains(line, "(not done");
  const std::optional<Cause> cause = FindCause(finding.substr(0, finding.find(": ")));
  if (!cause) return;
  if (!stands) {
    if (!digest_.repaired.contains(*cause)) {
      digest_.repaired.emplace(*cause, ExcerptAt(place, Writer(place), finding));
    }
    return;
  }
  const bool is_effect = cause == Cause("rank-lost") || cause == Cause("rank-missing");
  auto known = std::ranges::find_if(digest_.matches, [&](const Match& other) {
    return other.signature == nullptr && other.cause == cause;
  });
  if (is_withdrawn) {
    if (known != digest_.matches.end() && known->count > 0) --known->count;
    return;
  }
  if (known == digest_.matches.end()) {
    known = digest_.matches.insert(
        known, {*cause, nullptr, is_effect ? Certainty::kLikelyEffect : Certainty::kLikely});
  }
  NoteMatch(*known, place, {.text = finding, .with_origin = finding});
}

}  // namespace nccl_gate
