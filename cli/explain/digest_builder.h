#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "cli/explain/line_prefix.h"
#include "cli/explain/log_digest.h"
#include "cli/explain/log_message.h"

namespace nccl_gate {

// Makes sense of the places in a log at which one of its phrases stands. Its memory is bounded.
class DigestBuilder {
 public:
  // The part of the log that Handle may read.
  static constexpr size_t kMostBefore = LogLine::kMostBefore;
  static constexpr size_t kMostAfter = 2 * LogLine::kMostAfter;

  struct Place {
    std::string_view log;
    size_t at;
    uint64_t line;
  };

  DigestBuilder();

  // Each has at least eight bytes.
  std::vector<std::string_view> Phrases() const;
  // Whether a place of that phrase can still add anything.
  bool Wants(size_t phrase) const { return !anchors_[phrase].is_spent; }
  void BeginFile(std::string name) { digest_.files.push_back(std::move(name)); }
  void Handle(size_t phrase, const Place& place);
  LogDigest Finish() && { return std::move(digest_); }

 private:
  // Its second argument is the text after the phrase.
  using Reader = void (DigestBuilder::*)(const Place&, std::string_view);
  struct Anchor {
    std::string_view phrase;
    Reader reader = nullptr;
    std::optional<Sign> sign;
    std::vector<size_t> clues;
    bool is_spent = false;
  };
  struct Clue {
    Cause cause;
    const Signature* signature;
    std::vector<size_t> matches;
  };
  // Failing jobs repeat themselves.
  struct RecentMessage {
    size_t hash = 0;
    std::vector<size_t> matches;
  };

  Anchor& AnchorFor(std::string_view phrase);
  uint32_t Intern(const ProcessView& process);
  uint32_t Writer(const Place& place) { return Intern(LogLine(place.log, place.at).Writer()); }
  uint32_t Subject(const LogLine& line);
  void NoteSign(Sign sign, const Place& place);
  void NoteTrait(uint32_t process, const Trait& trait, const Place& place);
  void NoteMatch(Match& match, const Place& place, const LogMessage& message);
  void MatchClues(const Anchor& anchor, const Place& place);
  void FindMatches(const Anchor& anchor, const Place& place, const LogMessage& message,
                   std::vector<size_t>& found);

  void ReadVersion(const Place& place, std::string_view text);
  void ReadVersionMismatch(const Place& place, std::string_view text);
  void ReadWarning(const Place& place, std::string_view text);
  void ReadNcclRank(const Place& place, std::string_view text);
  void ReadFrameworkRank(const Place& place, std::string_view text);
  void ReadJoinedCount(const Place& place, std::string_view text);
  void ReadLauncherSummary(const Place& place, std::string_view text);
  void ReadSetting(const Place& place, std::string_view text);
  void ReadNetwork(const Place& place, std::string_view text);
  void ReadAddress(const Place& place, std::string_view text);
  void ReadTimeout(const Place& place, std::string_view text);
  void ReadGateLine(const Place& place, std::string_view text);
  void NoteRank(const Place& place, int rank, int size);

  std::vector<Anchor> anchors_;
  std::vector<Clue> clues_;
  absl::flat_hash_map<uint64_t, uint32_t> process_of_hash_;  // Hashes are taken not to collide.
  std::map<Trait, uint16_t> index_of_trait_;
  std::array<RecentMessage, 1024> recent_messages_;
  std::vector<std::pair<uint32_t, uint32_t>> recent_matches_;  // Of each process.
  std::optional<uint32_t> summary_process_;                    // The last that torchrun summed up.
  size_t processes_in_matches_ = 0;
  uint64_t warnings_examined_ = 0;
  LogDigest digest_;
};

}  // namespace nccl_gate
