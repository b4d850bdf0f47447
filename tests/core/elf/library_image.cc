#include "tests/core/elf/library_image.h"

#include <elf.h>

#include <cstring>

namespace nccl_gate::test {
namespace {

template <typename T>
std::string Bytes(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string Target(uint16_t kind, uint32_t architecture, uint64_t size) {
  std::string target = Bytes(kind) + Bytes<uint16_t>(0x101) + Bytes<uint32_t>(64) + Bytes(size);
  target.resize(28);
  target += Bytes(architecture);
  target.resize(64 + size);
  return target;
}

}  // namespace

std::string FatBinary(const std::vector<int>& machine_code, const std::vector<int>& ptx,
                      size_t bytes_per_target) {
  std::string body;
  for (const int architecture : machine_code) body += Target(2, architecture, bytes_per_target);
  for (const int architecture : ptx) body += Target(1, architecture, bytes_per_target);
  return Bytes<uint32_t>(0xBA55ED50) + Bytes<uint16_t>(1) + Bytes<uint16_t>(16) +
         Bytes<uint64_t>(body.size()) + body;
}

std::string LibraryImage(const std::string& constants, const std::string& linked_code,
                         const std::string& relocatable_code) {
  std::string names;
  std::string contents;
  std::string table;
  const auto add = [&](const char* name, const std::string& section) {
    const auto name_offset = static_cast<uint32_t>(names.size());
    names.append(name).push_back('\0');
    table += Bytes(Elf64_Shdr{.sh_name = name_offset,
                              .sh_offset = sizeof(Elf64_Ehdr) + contents.size(),
                              .sh_size = section.size()});
    contents += section;
  };
  add(".rodata", constants);
  add(".nv_fatbin", linked_code);
  add("__nv_relfatbin", relocatable_code);
  add(".shstrtab", names);

  Elf64_Ehdr header{.e_shoff = sizeof(Elf64_Ehdr) + contents.size(),
                    .e_shentsize = sizeof(Elf64_Shdr),
                    .e_shnum = 4,
                    .e_shstrndx = 3};
  std::memcpy(header.e_ident, ELFMAG, SELFMAG);
  header.e_ident[EI_CLASS] = ELFCLASS64;
  return Bytes(header) + contents + table;
}

}  // namespace nccl_gate::test
