#include "core/elf/library_file.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <optional>
#include <set>
#include <vector>

#include "core/base/file.h"
#include "core/base/text.h"
#include "core/base/unique_fd.h"

namespace nccl_gate {
namespace {

// Released libraries have about 50 sections, 1 MiB of constants, 76 fat binaries and 9 targets.
constexpr size_t kMostSections = 1024;
constexpr uint64_t kLargestNameTable = 64 * kKiB;
constexpr uint64_t kMostConstants = 64 * kMiB;
constexpr uint64_t kLargestSymbolTable = 64 * kMiB;
constexpr size_t kLongestName = 128;
constexpr int kMostFatBinaries = 4096;
constexpr int kMostTargets = 256;

struct FatBinaryHeader {
  uint32_t magic;
  uint16_t version;
  uint16_t header_size;
  uint64_t size;
};
constexpr uint32_t kFatBinaryMagic = 0xBA55ED50;

struct TargetHeader {
  uint16_t kind;
  uint16_t version;
  uint32_t header_size;
  uint64_t size;
  uint32_t unused[3];
  uint32_t architecture;
};
constexpr uint16_t kPtx = 1;
constexpr uint16_t kMachineCode = 2;

// A part of an open file. No read or subrange leaves it, whatever the file claims.
struct Range {
  int fd = -1;
  uint64_t start = 0;
  uint64_t size = 0;

  Range Sub(uint64_t offset, uint64_t length = UINT64_MAX) const {
    offset = std::min(offset, size);
    return {fd, start + offset, std::min(length, size - offset)};
  }
  bool Read(void* out, size_t length) const {
    return length <= size &&
           TEMP_FAILURE_RETRY(pread(fd, out, length, static_cast<off_t>(start))) ==
               static_cast<ssize_t>(length);
  }
  template <typename T>
  std::optional<T> As() const {
    T value;
    return Read(&value, sizeof value) ? std::optional(value) : std::nullopt;
  }
  template <typename T>
  std::vector<T> Table() const {
    std::vector<T> table(size / sizeof(T));
    return Read(table.data(), table.size() * sizeof(T)) ? table : std::vector<T>();
  }
  std::string Text() const {
    std::string text(size, '\0');
    return Read(text.data(), text.size()) ? text : "";
  }
};

struct Sections {
  Range constants;
  Range linked_code;
  Range relocatable_code;
  Range symbols;
  Range symbol_names;
  Range dynamic;
};

std::optional<Sections> FindSections(const Range& file) {
  const auto header = file.As<Elf64_Ehdr>();
  if (!header || std::memcmp(header->e_ident, ELFMAG, SELFMAG) != 0 ||
      header->e_ident[EI_CLASS] != ELFCLASS64 || header->e_shentsize != sizeof(Elf64_Shdr) ||
      header->e_shnum > kMostSections || header->e_shstrndx >= header->e_shnum) {
    return std::nullopt;
  }
  const auto table =
      file.Sub(header->e_shoff, header->e_shnum * sizeof(Elf64_Shdr)).Table<Elf64_Shdr>();
  if (table.size() != header->e_shnum) return std::nullopt;
  const Elf64_Shdr& name_table = table[header->e_shstrndx];
  const std::string names =
      file.Sub(name_table.sh_offset, std::min(name_table.sh_size, kLargestNameTable)).Text();
  Sections sections;
  for (const Elf64_Shdr& section : table) {
    if (section.sh_name >= names.size()) continue;
    const std::string_view name = &names[section.sh_name];
    const Range contents = file.Sub(section.sh_offset, section.sh_size);
    if (name == ".rodata") sections.constants = contents.Sub(0, kMostConstants);
    if (name == ".nv_fatbin") sections.linked_code = contents;
    if (name == "__nv_relfatbin") sections.relocatable_code = contents;
    if (name == ".dynsym") sections.symbols = contents.Sub(0, kLargestSymbolTable);
    if (name == ".dynstr") sections.symbol_names = contents.Sub(0, kLargestSymbolTable);
    if (name == ".dynamic") sections.dynamic = contents.Sub(0, kLargestNameTable);
  }
  return sections;
}

// "NCCL version 2.27.5+cuda12.9". A vendor's build may have a suffix before the plus.
bool ParseBanner(const char* banner, Library& library) {
  unsigned major = 0;
  unsigned minor = 0;
  unsigned patch = 0;
  const char* toolkit = std::strstr(banner, "+cuda");
  if (toolkit == nullptr ||
      std::sscanf(banner, "NCCL version %1u.%2u.%2u", &major, &minor, &patch) != 3 || major > 9 ||
      minor > 99 || patch > 99) {
    return false;
  }
  library.version = static_cast<int>(major * 10000 + minor * 100 + patch);
  if (std::sscanf(toolkit, "+cuda%2u.%2u", &major, &minor) == 2 && major <= 99 && minor <= 99) {
    library.cuda_version = static_cast<int>(major * 1000 + minor * 10);
  }
  return true;
}

bool FindBanner(const Range& constants, Library& library) {
  constexpr uint64_t kStep = 32 * kKiB;
  constexpr size_t kLongestBanner = 128;
  for (uint64_t offset = 0; offset < constants.size; offset += kStep) {
    const std::string text = constants.Sub(offset, kStep + kLongestBanner).Text();
    for (size_t at = 0; (at = text.find("NCCL version ", at)) < kStep; ++at) {
      if (ParseBanner(text.substr(at, kLongestBanner).c_str(), library)) return true;
    }
  }
  return false;
}

// The contents of the largest of the first `count` fat binaries.
Range LargestFatBinary(Range section, int count) {
  Range largest;
  for (int i = 0; i < count; ++i) {
    const auto header = section.As<FatBinaryHeader>();
    if (!header || header->magic != kFatBinaryMagic || header->header_size < sizeof *header) break;
    const Range body = section.Sub(header->header_size, header->size);
    if (body.size > largest.size) largest = body;
    section = section.Sub((header->header_size + body.size + 7) / 8 * 8);
  }
  return largest;
}

void AddTargets(Range fat_binary, uint16_t kind, std::set<int>& architectures) {
  for (int i = 0; i < kMostTargets; ++i) {
    const auto target = fat_binary.As<TargetHeader>();
    if (!target || target->header_size < sizeof *target) return;
    if (target->kind == kind && target->architecture > 0 && target->architecture < 1000) {
      architectures.insert(static_cast<int>(target->architecture));
    }
    fat_binary = fat_binary.Sub(target->header_size).Sub(target->size);
  }
}

void ReadTargets(const Sections& sections, Library& library) {
  // The collectives are in the largest one. Small ones hold extras for single architectures.
  const Range kernels = LargestFatBinary(sections.linked_code, kMostFatBinaries);
  std::set<int> machine_code;
  std::set<int> ptx;
  AddTargets(kernels, kMachineCode, machine_code);
  AddTargets(kernels, kPtx, ptx);
  // The device linker leaves PTX with the objects it linked, where the driver finds it.
  AddTargets(LargestFatBinary(sections.relocatable_code, 1), kPtx, ptx);
  library.architectures.assign(machine_code.begin(), machine_code.end());
  library.ptx_architectures.assign(ptx.begin(), ptx.end());
}

}  // namespace

absl::StatusOr<Library> ReadLibraryFile(const std::string& path) {
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status {};
  if (!fd || fstat(fd.get(), &status) != 0) return ErrnoError(path);
  // Read-ahead would fetch megabytes of device code for each header.
  posix_fadvise(fd.get(), 0, 0, POSIX_FADV_RANDOM);

  const auto sections = FindSections({fd.get(), 0, static_cast<uint64_t>(status.st_size)});
  if (!sections) return absl::InvalidArgumentError(path + " is not a complete 64-bit ELF file");
  Library library{.path = path};
  if (!FindBanner(sections->constants, library)) {
    return absl::InvalidArgumentError(path + " is not NCCL: it has no version string");
  }
  ReadTargets(*sections, library);
  return library;
}

NcclSymbols ReadNcclSymbols(const std::string& path) {
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status {};
  if (!fd || fstat(fd.get(), &status) != 0) return {};
  const auto sections = FindSections({fd.get(), 0, static_cast<uint64_t>(status.st_size)});
  if (!sections) return {};

  NcclSymbols symbols;
  const std::string names = sections->symbol_names.Text();
  for (const Elf64_Sym& symbol : sections->symbols.Table<Elf64_Sym>()) {
    if (symbol.st_name >= names.size() || names.compare(symbol.st_name, 4, "nccl") != 0) continue;
    const char* name = &names[symbol.st_name];
    if (symbol.st_shndx != SHN_UNDEF) {
      symbols.exports.emplace(name, strnlen(name, kLongestName));
    } else if (ELF64_ST_BIND(symbol.st_info) != STB_WEAK) {
      symbols.imports.emplace(name, strnlen(name, kLongestName));
    }
  }
  std::set<Elf64_Sxword> tags;
  for (const Elf64_Dyn& entry : sections->dynamic.Table<Elf64_Dyn>()) tags.insert(entry.d_tag);
  symbols.has_rpath = tags.contains(DT_RPATH) && !tags.contains(DT_RUNPATH);
  return symbols;
}

}  // namespace nccl_gate
