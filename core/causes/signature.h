#pragma once

#include <initializer_list>
#include <string_view>

namespace nccl_gate {

// What NCCL was doing when it warned. "Cuda failure 'operation not supported'" has one cause at
// the line that creates a pool, and another at the line that pins a segment.
enum class CallSite {
  kAnywhere,
  kPools,
  kDeviceCuMem,
  kHostCuMem,
  kPinning,
  kLegacyIpc,
  kPeerAccess,
  kMulticastCall,
  kNvls,  // The rest of the NVLS transport.
  kKernelSetup,
};

// Strongest first. An effect is also what another failure leaves behind, so it yields to any cause.
enum class Certainty {
  kCertain,
  kLikely,  // Other things can leave the same words.
  kCertainEffect,
  kLikelyEffect,
};

constexpr bool IsCertain(Certainty certainty) {
  return certainty == Certainty::kCertain || certainty == Certainty::kCertainEffect;
}

// A message that shows a cause.
struct Signature {
  Certainty certainty;
  CallSite site;
  // Each is a list of phrases, separated by '|'. The text has one of `key`, has one of `detail`
  // if that is given, and has none of `unless`. The phrases of `key` have at least eight bytes.
  // A phrase's last space also stands for the end of the text.
  std::string_view key;
  std::string_view detail = {};
  std::string_view unless = {};
  int before_version = 0;        // The NCCL release that ended the problem.
  std::string_view remedy = {};  // Where this message calls for another than the cause's.
  bool needs_version = false;    // The words mean something else in other releases.
  bool is_from_kernel = false;   // The host's own record, which may concern another job.

  bool MatchesText(std::string_view text) const;
  // For a text that is known to have a key.
  bool MatchesRest(std::string_view text) const;
  // 0: the release is not known.
  bool FitsVersion(int version) const {
    return version == 0 ? !needs_version : before_version == 0 || version < before_version;
  }
};

constexpr Signature FromKernel(Certainty certainty, std::string_view key,
                               std::string_view detail = {}, std::string_view unless = {}) {
  return {certainty, CallSite::kAnywhere, key, detail, unless, 0, {}, false, true};
}

// A list that a constant table can hold.
class Signatures {
 public:
  constexpr Signatures(std::initializer_list<Signature> list) {
    for (const Signature& signature : list) list_[size_++] = signature;
  }

  const Signature* begin() const { return list_; }
  const Signature* end() const { return list_ + size_; }

 private:
  Signature list_[12] = {};
  size_t size_ = 0;
};

}  // namespace nccl_gate
