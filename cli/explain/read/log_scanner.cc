#include "cli/explain/read/log_scanner.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace nccl_gate {
namespace {

constexpr size_t kPiece = size_t{64} * 1024;

uint64_t EightBytes(const char* bytes) {
  uint64_t word = 0;
  std::memcpy(&word, bytes, sizeof word);
  return word;
}

size_t HashWord(uint64_t word, int bits) { return (word * 0x9E3779B97F4A7C15) >> (64 - bits); }

}  // namespace

LogScanner::LogScanner() : phrases_(builder_.Phrases()), buckets_(1) {
  for (size_t phrase = 0; phrase < phrases_.size(); ++phrase) {
    uint16_t& bucket = bucket_of_hash_[HashWord(EightBytes(phrases_[phrase].data()), kHashBits)];
    if (bucket == 0) {
      bucket = static_cast<uint16_t>(buckets_.size());
      buckets_.emplace_back();
    }
    buckets_[bucket].push_back(phrase);
  }
}

void LogScanner::BeginFile(std::string name) {
  EndFile();
  writer().BeginFile(std::move(name));
}

void LogScanner::Feed(std::string_view bytes) {
  for (size_t start = 0; start < bytes.size(); start += kPiece) {
    cleaner_.Append(bytes.substr(start, kPiece), window_);
    if (window_.size() < scanned_ + LogPlace::kMostBefore + LogPlace::kMostAfter) continue;
    ScanUpTo(window_.size() - LogPlace::kMostAfter);
    CountLinesUpTo(scanned_);
    const size_t done = scanned_ - LogPlace::kMostBefore;
    window_.erase(0, done);
    passed_ += done;
    scanned_ -= done;
    counted_ -= done;
  }
}

void LogScanner::EndFile() {
  const size_t end = window_.size();
  window_.append(sizeof(uint64_t), '\n');
  ScanUpTo(end);
  CountLinesUpTo(std::max(end, counted_));
  if (auto& endings = writer().digest.endings; !endings.empty()) endings.back().lines = line_;
  passed_ += end;
  window_.clear();
  cleaner_ = {};
  scanned_ = counted_ = 0;
  line_ = 1;
}

LogDigest LogScanner::Finish() && {
  EndFile();
  return std::move(writer().digest);
}

[[gnu::flatten]] void LogScanner::ScanUpTo(size_t end) {
  const std::string_view window = window_;
  for (size_t at = scanned_; at < end; ++at) {
    const uint64_t word = EightBytes(window.data() + at);
    const uint16_t bucket = bucket_of_hash_[HashWord(word, kHashBits)];
    if (bucket == 0) [[likely]] {
      continue;
    }
    for (const size_t phrase : buckets_[bucket]) {
      if (EightBytes(phrases_[phrase].data()) == word && builder_.Wants(phrase) &&
          window.substr(at).starts_with(phrases_[phrase])) {
        CountLinesUpTo(at);
        builder_.Handle(phrase, {window, at, line_, passed_ + at});
      }
    }
  }
  scanned_ = end;
}

void LogScanner::CountLinesUpTo(size_t at) {
  const std::string_view passed = std::string_view(window_).substr(0, at);
  while ((counted_ = passed.find('\n', counted_)) != std::string_view::npos) {
    ++line_;
    ++counted_;
  }
  counted_ = at;
}

}  // namespace nccl_gate
