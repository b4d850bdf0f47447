#pragma once

#include <compare>
#include <optional>
#include <string>
#include <string_view>

#include "core/causes/catalogue.h"

namespace nccl_gate {

// An entry of the catalogue. An id that the catalogue lacks does not compile.
class Cause {
 public:
  constexpr explicit Cause(const CatalogueEntry& entry) : index_(&entry - kCatalogue) {}
  consteval explicit Cause(std::string_view id) {
    while (kCatalogue[index_].id != id) ++index_;
  }

  const CatalogueEntry& operator*() const { return kCatalogue[index_]; }
  const CatalogueEntry* operator->() const { return &kCatalogue[index_]; }
  auto operator<=>(const Cause&) const = default;

 private:
  ptrdiff_t index_ = 0;
};

// The cause that one NCCL warning shows by itself, if any. `warning` is the text that
// ncclGetLastError returns, which has no file and line.
std::optional<Cause> CauseOfWarning(std::string_view warning);

// The cause that such a warning suggests, short of proof. `version` is NCCL's, or 0.
std::optional<Cause> LikelyCauseOfWarning(std::string_view warning, int version);

// Nothing if the catalogue lacks the id.
std::optional<Cause> FindCause(std::string_view id);

struct Finding {
  Cause cause;
  std::string evidence;
  std::string action;  // What the gate does about it and what that costs, or what the user can do.

  // "ID: EVIDENCE; ACTION".
  std::string Line() const;
  bool operator==(const Finding&) const = default;
};

// A finding whose action is the catalogue's remedy.
inline Finding WithRemedy(Cause cause, std::string evidence) {
  return {cause, std::move(evidence), std::string(cause->remedy)};
}

}  // namespace nccl_gate
