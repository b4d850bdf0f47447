#include "core/elf/module.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <mutex>

#include "absl/strings/str_cat.h"
#include "core/base/file.h"

namespace nccl_gate {
namespace {

#if defined(__x86_64__)
constexpr uint32_t kImportTypes[] = {R_X86_64_JUMP_SLOT, R_X86_64_GLOB_DAT};
#elif defined(__aarch64__)
constexpr uint32_t kImportTypes[] = {R_AARCH64_JUMP_SLOT, R_AARCH64_GLOB_DAT};
#else
#error "NCCL exists for x86-64 and aarch64 only"
#endif

uintptr_t PageSize() { return static_cast<uintptr_t>(sysconf(_SC_PAGESIZE)); }
uintptr_t PageOf(uintptr_t address) { return address & ~(PageSize() - 1); }

// Reads across NCCL's variables, and the padding between them, while its threads may run.
__attribute__((no_sanitize("address", "thread"))) void** FindWord(void** from, void** end,
                                                                  uintptr_t least, uintptr_t most,
                                                                  void*& value) {
  for (; from < end; ++from) {
    void* word = __atomic_load_n(from, __ATOMIC_RELAXED);
    if (reinterpret_cast<uintptr_t>(word) - least > most - least) continue;
    value = word;
    break;
  }
  return from;
}

}  // namespace

Module::Module(const dl_phdr_info& info)
    : base_(info.dlpi_addr), segments_(info.dlpi_phdr, info.dlpi_phnum) {}

std::optional<Module> Module::Containing(const void* address) {
  struct Search {
    const void* address;
    std::optional<Module> module;
    const char* name;
  } search{address};
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* data) {
        auto& state = *static_cast<Search*>(data);
        if (!Module(*info).Contains(state.address)) return 0;
        state.module = Module(*info);
        state.name = info->dlpi_name;
        return 1;
      },
      &search);
  // Allocated only now: an exception must not leave the loader's lock held.
  if (search.module) search.module->name_ = search.name;
  return search.module;
}

std::vector<Module> Module::All() {
  struct Found {
    std::vector<Module> modules;
    std::vector<const char*> names;
  } found;
  // Nothing may be allocated under the loader's lock.
  found.modules.reserve(4096);
  found.names.reserve(4096);
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* data) {
        auto& [modules, names] = *static_cast<Found*>(data);
        modules.push_back(Module(*info));
        names.push_back(info->dlpi_name);
        return names.size() == names.capacity() ? 1 : 0;
      },
      &found);
  for (size_t i = 0; i < found.names.size(); ++i) found.modules[i].name_ = found.names[i];
  return std::move(found.modules);
}

bool Module::ConstantsHold(std::string_view text, const char* near) const {
  constexpr uintptr_t kReach = uintptr_t{2} << 20;
  const auto middle = reinterpret_cast<uintptr_t>(near);
  return std::ranges::any_of(segments_, [&](const ElfW(Phdr) & segment) {
    const uintptr_t start = base_ + segment.p_vaddr;
    if (segment.p_type != PT_LOAD || middle - start >= segment.p_memsz) return false;
    const uintptr_t from = middle - std::min(kReach, middle - start);
    const uintptr_t to = std::min(middle + kReach, start + segment.p_memsz);
    return memmem(reinterpret_cast<const void*>(from), to - from, text.data(), text.size()) !=
           nullptr;
  });
}

bool Module::Contains(const void* address) const {
  return std::ranges::any_of(segments_, [&](const ElfW(Phdr) & segment) {
    return segment.p_type == PT_LOAD &&
           reinterpret_cast<uintptr_t>(address) - base_ - segment.p_vaddr < segment.p_memsz;
  });
}

std::string Module::path() const { return name_.empty() ? "/proc/self/exe" : name_; }

void* Module::Export(const char* name) const {
  // The handle is kept, so that an NCCL with redirected imports is never unloaded and replaced.
  void* handle = dlopen(name_.empty() ? nullptr : name_.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  void* function = handle == nullptr ? nullptr : dlsym(handle, name);
  return Contains(function) ? function : nullptr;
}

void* Module::Resolve(const char* name) const {
  for (const char* scope : {static_cast<const char*>(nullptr), name_.c_str()}) {
    void* handle = dlopen(scope, RTLD_LAZY | RTLD_NOLOAD);
    if (void* function = handle == nullptr ? nullptr : dlsym(handle, name)) return function;
  }
  return nullptr;
}

const ElfW(Phdr) * Module::FindSegment(ElfW(Word) type) const {
  const auto found = std::ranges::find(segments_, type, &ElfW(Phdr)::p_type);
  return found == segments_.end() ? nullptr : &*found;
}

bool Module::IsProtected(uintptr_t address) const {
  const ElfW(Phdr)* relro = FindSegment(PT_GNU_RELRO);
  // The loader rounds both ends down.
  return relro != nullptr && address >= PageOf(base_ + relro->p_vaddr) &&
         address < PageOf(base_ + relro->p_vaddr + relro->p_memsz);
}

absl::Status Module::WriteSlot(uintptr_t slot, void* value) const {
  // Without the lock, one thread could make the page read-only while another writes to it.
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  void* page = reinterpret_cast<void*>(PageOf(slot));
  const bool is_protected = IsProtected(slot);
  if (is_protected && mprotect(page, PageSize(), PROT_READ | PROT_WRITE) != 0) {
    return ErrnoError("mprotect");
  }
  __atomic_store_n(reinterpret_cast<void**>(slot), value, __ATOMIC_RELEASE);
  if (is_protected) mprotect(page, PageSize(), PROT_READ);
  return absl::OkStatus();
}

uintptr_t Module::DynamicValue(ElfW(Sxword) tag) const {
  const ElfW(Phdr)* dynamic = FindSegment(PT_DYNAMIC);
  if (dynamic == nullptr) return 0;
  const auto* entry = reinterpret_cast<const ElfW(Dyn)*>(base_ + dynamic->p_vaddr);
  while (entry->d_tag != DT_NULL && entry->d_tag != tag) ++entry;
  return entry->d_tag == tag ? entry->d_un.d_val : 0;
}

// glibc relocates these entries in place, unless the section is read-only.
uintptr_t Module::DynamicAddress(ElfW(Sxword) tag) const {
  const uintptr_t value = DynamicValue(tag);
  return value < base_ ? base_ + value : value;
}

// PyTorch's libraries have very many relocations and long names, so this reads as few as it can.
void Module::ForEachImport(auto visit) const {
  const auto* symbols = reinterpret_cast<const ElfW(Sym)*>(DynamicAddress(DT_SYMTAB));
  const auto* names = reinterpret_cast<const char*>(DynamicAddress(DT_STRTAB));
  const auto table = [&](ElfW(Sxword) start, ElfW(Sxword) size) {
    return std::span(reinterpret_cast<const ElfW(Rela)*>(DynamicAddress(start)),
                     DynamicValue(size) / sizeof(ElfW(Rela)));
  };
  // Those that need no symbol come first.
  for (const auto relocations : {table(DT_JMPREL, DT_PLTRELSZ),
                                 table(DT_RELA, DT_RELASZ).subspan(DynamicValue(DT_RELACOUNT))}) {
    for (const ElfW(Rela) & relocation : relocations) {
      const uint32_t type = ELF64_R_TYPE(relocation.r_info);
      if (type != kImportTypes[0] && type != kImportTypes[1]) continue;
      const ElfW(Sym)& symbol = symbols[ELF64_R_SYM(relocation.r_info)];
      if (symbol.st_shndx == SHN_UNDEF) visit(names + symbol.st_name, base_ + relocation.r_offset);
    }
  }
}

std::set<std::string_view> Module::ImportsWithPrefix(std::string_view prefix) const {
  std::set<std::string_view> imports;
  ForEachImport([&](const char* name, uintptr_t) {
    if (std::strncmp(name, prefix.data(), prefix.size()) == 0) imports.insert(name);
  });
  return imports;
}

std::vector<uintptr_t> Module::ImportSlots(std::string_view symbol) const {
  std::vector<uintptr_t> slots;
  ForEachImport([&](const char* name, uintptr_t slot) {
    if (symbol == name) slots.push_back(slot);
  });
  return slots;
}

absl::Status Module::RedirectImport(std::string_view symbol, void* replacement) const {
  const std::vector<uintptr_t> slots = ImportSlots(symbol);
  if (slots.empty()) return absl::NotFoundError(absl::StrCat(path(), " does not import ", symbol));
  for (const uintptr_t slot : slots) {
    if (absl::Status written = WriteSlot(slot, replacement); !written.ok()) return written;
  }
  return absl::OkStatus();
}

// One pass for all of them, since a pass over NCCL's data is a large part of a warm init.
std::multimap<void*, void**> Module::FindInData(std::span<void* const> pointers) const {
  std::set<void*> wanted(pointers.begin(), pointers.end());
  wanted.erase(nullptr);
  std::multimap<void*, void**> found;
  for (const ElfW(Phdr) & segment : segments_) {
    if (wanted.empty() || segment.p_type != PT_LOAD || (segment.p_flags & PF_W) == 0) continue;
    constexpr uintptr_t kMask = sizeof(void*) - 1;
    auto** word = reinterpret_cast<void**>((base_ + segment.p_vaddr + kMask) & ~kMask);
    auto** end = reinterpret_cast<void**>((base_ + segment.p_vaddr + segment.p_memsz) & ~kMask);
    const auto least = reinterpret_cast<uintptr_t>(*wanted.begin());
    const auto most = reinterpret_cast<uintptr_t>(*wanted.rbegin());
    for (void* value = nullptr; (word = FindWord(word, end, least, most, value)) < end; ++word) {
      if (wanted.contains(value) && !IsProtected(reinterpret_cast<uintptr_t>(word)))
        found.emplace(value, word);
    }
  }
  return found;
}

// NCCL's runtime may have filled the word on another thread, with no lock that the gate can take.
__attribute__((no_sanitize("thread"))) void Module::WriteWord(void** word, void* value) {
  __atomic_store_n(word, value, __ATOMIC_RELEASE);
}

}  // namespace nccl_gate
