#include "cli/explain/read/digest_builder.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"

namespace nccl_gate {
namespace {

constexpr size_t kMostMatchesOfASignature = 64;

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
     "collective operation timeout|watchdog got stuck|ms for recv operation to complete|"
     "timed out in blocking wait|ms for send operation to complete|"
     "Application timeout caused pair closure|Timeout at NCCL work|"
     "Heartbeat monitor timed out|raised from checkTimeout at"},
    // vLLM's, SGLang's, JAX's and Ray's.
    {kServerTimeout,
     "TimeoutError: RPC call to |Engine iteration timed out|atchdog timeout (self.|"
     "Termination timeout for `|Barrier timed out|RayChannelTimeoutError: "},
    {kDeepEpTimeout,
     "DeepEP error: timeout|DeepEP error: CPU recv timeout|DeepEP timeout check failed"},
    {kCrash, kCrashPhrases},
    // Slurm's words for a task that failed say as little.
    {kTraceback, "Traceback (most recent call last)|: Exited with exit code"},
    // The words of vLLM, SGLang, Ray, torchrun, torch.multiprocessing, DeepSpeed, mpirun and srun.
    {kProcessDied,
     " died unexpectedly|A worker died or was killed|scheduler is dead|"
     "Child process unexpectedly failed|crashed with exit code|failed (exitcode: -11)|"
     "failed (exitcode: -7)|failed (exitcode: -4)|failed (exitcode: -8)|"
     "terminated with signal SIG|return code = -11|return code = -7|return code = -4|"
     "exited on signal |: Segmentation fault (core dumped)|: Bus error|"
     "died with <Signals.SIGSEGV|died with <Signals.SIGILL|died, exit code: -11|"
     "terminated with code -11|signaled to shutdown with signal 11|) exited unexpectedly|"
     "Illegal instruction (core dumped)|Floating point exception (core dumped)|"
     "is killed by signal: Aborted|exit code 137|Exit Code: 137|"
     "Fatal Python error: Illegal instruction|"
     // The watchdog ends a rank with SIGABRT too, so an abort counts only by its own words.
     "pure virtual method called|terminate called without an active exception"},
    {kInInitCall, "in ncclCommInitRank|c10d/NCCLUtils."},
    {kInCollectiveCall, "in ncclAllReduce|in ncclAllGather|in ncclReduceScatter"},
    {kInitBegan, "Init START"},
    {kInitEnded, "Init COMPLETE"},
    {kSentTooMuch, "message truncated : receiving"},
    {kUsesP2p, "via P2P/"},
    {kUsesNetwork, "via NET/"},
    {kRdmaWarning, "NCCL WARN NET/IB|NCCL WARN Call to ibv_"},
    {kKernelTooLarge, "NCCL INFO ncclMaxSharedMem "},
    {kBlackwellServer, "NVIDIA GB200|NVIDIA B200|NVIDIA GB300"},
    {kDumpSignal, "Received a dump signal|Received a global dump signal"},
    {kServerWaits, "No available shared memory broadcast block| and may be stuck"},
    {kServerWentOn, "Thread is unstuck"},
    {kStrangeConnection, "socketFinalizeAccept: wrong magic|socket magic mismatch"},
    {kNoRdmaDevice, "NET/IB : No device found|Failed to open libibverbs"},
    {kRdmaExpected,
     "aws-ofi-nccl initialization failed|NET/OFI No eligible providers|NCCL_IB_HCA set to |"
     "NET/IB : Unable to open device|NET/IB : Unable to query|NCCL_IB_DISABLE set by environment "
     "to 0"},
    {kSocketsChosen,
     "NCCL_IB_DISABLE set by environment to 1|NCCL_NET set by environment to Socket"},
};

}  // namespace

DigestBuilder::DigestBuilder() {
  for (const auto readers : {SetupReaders, GateReaders, WatchdogReaders, RasReaders, XidReaders,
                             MachineReaders, StackReaders, ExceptionReaders}) {
    std::ranges::move(readers(writer_), std::back_inserter(readers_));
  }
  for (const LineReader& reader : readers_) {
    for (const std::string_view phrase : absl::StrSplit(reader.phrases, '|'))
      AnchorFor(phrase).reader = &reader;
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
[[gnu::flatten, gnu::noinline]] void DigestBuilder::Handle(size_t phrase, const LogPlace& place) {
  Anchor& anchor = anchors_[phrase];
  if (anchor.reader != nullptr && (anchor.reader->is_quick || anchor.allowance.Take(place))) {
    anchor.reader->read(place,
                        place.log.substr(place.at + anchor.phrase.size(), LogLine::kMostAfter));
  }
  if (anchor.sign) {
    writer_.NoteSign(*anchor.sign, place);
    // From kUsesP2p on, it does not matter which process shows a sign, so once is enough.
    anchor.is_spent = *anchor.sign >= kUsesP2p && anchor.clues.empty();
  }
  if (!anchor.clues.empty()) MatchClues(anchor, place);
}

void DigestBuilder::MatchClues(Anchor& anchor, const LogPlace& place) {
  const LogMessage message = LogMessage::Around(place.log, place.at);
  if (message.is_informational) return;
  for (const size_t index : anchor.clues) {
    const auto& [cause, signature, matches] = clues_[index];
    if (signature->is_from_kernel && signature->MatchesRest(message.text) &&
        anchor.allowance.Take(place))
      writer_.NoteKernelLine({cause, signature, signature->certainty}, place);
  }
  const size_t hash = std::hash<std::string_view>()(message.with_origin) +
                      static_cast<size_t>(&anchor - anchors_.data());
  RecentMessage& recent = recent_messages_[hash % recent_messages_.size()];
  if (std::exchange(recent.hash, hash) != hash) FindMatches(anchor, place, message, recent.matches);
  for (const size_t index : recent.matches) {
    if (!HasRecovered(index, place)) writer_.NoteMessage(index, place, message);
  }
}

bool DigestBuilder::HasRecovered(size_t index, const LogPlace& place) {
  const Match& match = writer_.digest.matches[index];
  // A job that is told to end may finish a few more steps, and so may the peers of a killed rank.
  if (IsCertain(match.certainty) || match.cause == Cause("job-ended") ||
      (match.cause == Cause("rank-lost") && match.certainty == Certainty::kLikely))
    return false;
  has_recovered_.resize(std::max(has_recovered_.size(), index + 1));
  if (recovery_allowance_.Take(place)) {
    has_recovered_[index] = (match.certainty == Certainty::kLikely && AnnouncesRetry(place)) ||
                            IsFollowedByProgress(place);
    if (has_recovered_[index]) writer_.NoteSetAside(match.cause, kWentOn, place);
  }
  return has_recovered_[index];
}

void DigestBuilder::FindMatches(const Anchor& anchor, const LogPlace& place,
                                const LogMessage& message, std::vector<size_t>& found) {
  found.clear();
  LogDigest& digest = writer_.digest;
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
    if (signature->is_from_kernel || !signature->MatchesRest(text)) continue;
    if (!MayBeAtSite(location, signature->site)) {
      if (location.file.empty() && !digest.unplaced_error) {
        digest.unplaced_error = DigestWriter::ExcerptAt(place, writer_.Writer(place), text);
      }
      continue;
    }
    const auto known = std::ranges::find_if(
        matches, [&](size_t match) { return digest.matches[match].location == location; });
    if (known != matches.end()) {
      found.push_back(*known);
    } else if (matches.size() < kMostMatchesOfASignature) {
      found.push_back(matches.emplace_back(
          writer_.AddMatch({cause, signature, signature->certainty, location})));
    }
  }
}

}  // namespace nccl_gate
