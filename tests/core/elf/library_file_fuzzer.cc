#include <sys/mman.h>

#include <cstdlib>

#include "core/base/file.h"
#include "core/base/unique_fd.h"
#include "core/elf/library_file.h"
#include "core/policy/policy.h"
#include "tests/core/elf/library_image.h"

namespace nccl_gate {
namespace {

void Examine(const std::string& image) {
  const UniqueFd file(memfd_create("library", MFD_CLOEXEC));
  if (!file || !WriteAll(file.get(), image)) std::abort();
  const auto library = ReadLibraryFile("/proc/self/fd/" + std::to_string(file.get()));
  Plan plan;
  const Machine machine{.driver_cuda_version = 12080, .gpus = {{.architecture = 120}}};
  if (library.ok()) JudgeLibrary(machine, *library, plan);
}

}  // namespace
}  // namespace nccl_gate

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace nccl_gate;
  const std::string input(reinterpret_cast<const char*>(data), size);
  Examine(input);
  Examine(test::LibraryImage("NCCL version " + input, input, input));

  // As damage to a valid file, which reaches every header: triples of offset and new byte.
  std::string image = test::LibraryImage("NCCL version 2.27.5+cuda12.9",
                                         test::FatBinary({100}) + test::FatBinary({80, 90}),
                                         test::FatBinary({}, {90}));
  for (size_t i = 0; i + 2 < size; i += 3) {
    image[(data[i] * 256U + data[i + 1]) % image.size()] = input[i + 2];
  }
  Examine(image);
  return 0;
}
