#pragma once

#include <link.h>

#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace nccl_gate {

// One loaded ELF object: NCCL, or the program that it is linked into. Changes touch this object's
// own memory and nothing else in the process.
class Module {
 public:
  static std::optional<Module> Containing(const void* address);

  static std::vector<Module> All();

  bool Contains(const void* address) const;
  std::string path() const;
  // A function that it exports, or null.
  void* Export(const char* name) const;
  // The function that its own calls of this name reach, or null.
  void* Resolve(const char* name) const;

  bool Imports(std::string_view symbol) const { return !ImportSlots(symbol).empty(); }
  std::set<std::string_view> ImportsWithPrefix(std::string_view prefix) const;
  // Points every import slot for `symbol` at `replacement`. NotFound if there is none.
  absl::Status RedirectImport(std::string_view symbol, void* replacement) const;

  // Whether the text is among the constants within a few MiB of the one at `near`.
  bool ConstantsHold(std::string_view text, const char* near) const;

  // The writable words that hold one of the pointers, each with the one that it holds.
  std::multimap<void*, void**> FindInData(std::span<void* const> pointers) const;
  static void WriteWord(void** word, void* value);

 private:
  explicit Module(const dl_phdr_info& info);

  const ElfW(Phdr) * FindSegment(ElfW(Word) type) const;
  uintptr_t DynamicValue(ElfW(Sxword) tag) const;
  uintptr_t DynamicAddress(ElfW(Sxword) tag) const;
  void ForEachImport(auto visit) const;
  std::vector<uintptr_t> ImportSlots(std::string_view symbol) const;
  bool IsProtected(uintptr_t address) const;
  absl::Status WriteSlot(uintptr_t slot, void* value) const;

  uintptr_t base_;
  std::string name_;
  std::span<const ElfW(Phdr)> segments_;
};

}  // namespace nccl_gate
