#include <algorithm>
#include <optional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/base/text.h"
#include "core/nccl/releases.h"
#include "core/policy/policy.h"

namespace nccl_gate {
namespace {

int CudaMajor(int version) { return version / 1000; }

// Machine code runs on later GPUs of its own generation only.
bool HasMachineCode(const Library& library, int gpu) {
  return std::ranges::any_of(library.architectures,
                             [&](int built) { return built / 10 == gpu / 10 && built <= gpu; });
}

bool HasPtx(const Library& library, int gpu) {
  return std::ranges::any_of(library.ptx_architectures, [&](int built) { return built <= gpu; });
}

// The CUDA generation of the wheel to install: the library's own, if driver and GPUs allow it.
int WheelGeneration(const Machine& machine, const Library& library) {
  int generation = std::max(CudaMajor(library.cuda_version), 12);
  for (const Gpu& gpu : machine.gpus) {
    if (gpu.architecture > 0 && gpu.architecture < 75)
      generation = 12;  // CUDA 13 starts at Turing.
    if (gpu.architecture / 10 == 11) generation = std::max(generation, 13);
  }
  const int driver = CudaMajor(machine.driver_cuda_version);
  return driver == 0 ? generation : std::min(generation, driver);
}

std::string InstallCommand(const Machine& machine, const Library& library) {
  const int generation = WheelGeneration(machine, library);
  const bool has_maxwell =
      std::ranges::any_of(machine.gpus, [](const Gpu& gpu) { return gpu.architecture / 10 == 5; });
  // Never older than what is there: the program may need that release's functions.
  const std::string release =
      generation < 12 ? ""
      : has_maxwell
          ? "==" + FormatNcclVersion(nccl::since::kWheelsForEveryGpu)
          : ">=" + FormatNcclVersion(std::max(library.version, nccl::since::kWheelsForEveryGpu));
  // The wheels of all generations install the same file, so pip must not skip one it already has.
  return absl::StrCat("pip install --force-reinstall 'nvidia-nccl-cu", std::max(generation, 11),
                      release, "'");
}

std::string Describe(const Library& library) {
  return absl::StrCat(
      "NCCL", library.version == 0 ? "" : " " + FormatNcclVersion(library.version),
      library.cuda_version == 0 ? "" : "+cuda" + FormatCudaVersion(library.cuda_version));
}

struct Unfitness {
  Handling handling;
  std::string evidence;
};

std::optional<Unfitness> JudgeGpu(const Gpu& gpu, const Library& library) {
  const int architecture = gpu.architecture;
  if (architecture <= 0) return std::nullopt;
  const std::string target =
      absl::StrCat(gpu.name, gpu.name.empty() ? "" : " ", "(sm_", architecture, ")");

  if (!library.architectures.empty() && !HasMachineCode(library, architecture) &&
      !HasPtx(library, architecture)) {
    return Unfitness{Handling::kRefuse,
                     absl::StrCat(Describe(library), " has no code for ", target, ", only for sm_",
                                  absl::StrJoin(library.architectures, ", sm_"))};
  }
  if (architecture / 10 != 12) return std::nullopt;
  const int first_release =
      architecture == 120 ? nccl::since::kLaunchesOnSm120 : nccl::since::kLaunchesOnSm121;
  if (library.version != 0 && library.version < first_release) {
    return Unfitness{Handling::kRefuse,
                     absl::StrCat(Describe(library), " cannot launch its kernels on ", target,
                                  ", which needs ", FormatNcclVersion(first_release), " or later")};
  }
  if (library.cuda_version != 0 && library.cuda_version < cuda::since::kBlackwellCompiler) {
    return Unfitness{Handling::kWarn,
                     absl::StrCat(Describe(library), " was built before CUDA 12.8, and on ", target,
                                  " such builds are reported to fail or hang from 512 KiB")};
  }
  return std::nullopt;
}

std::optional<std::string> JudgeDriver(const Machine& machine, const Library& library) {
  const int driver = machine.driver_cuda_version;
  if (driver == 0 || library.cuda_version <= driver) return std::nullopt;
  const std::string mismatch = absl::StrCat("the driver supports CUDA ", FormatCudaVersion(driver),
                                            ", and ", Describe(library));
  if (CudaMajor(driver) < CudaMajor(library.cuda_version)) {
    return absl::StrCat(mismatch, " needs CUDA ", CudaMajor(library.cuda_version));
  }
  // An older driver of the same generation runs machine code, but cannot compile newer PTX.
  for (const Gpu& gpu : machine.gpus) {
    if (!HasMachineCode(library, gpu.architecture) && HasPtx(library, gpu.architecture)) {
      return absl::StrCat(mismatch, " has only PTX for sm_", gpu.architecture,
                          ", which that driver cannot compile");
    }
  }
  return std::nullopt;
}

}  // namespace

void JudgeLibrary(const Machine& machine, const Library& library, Plan& plan) {
  if (const auto evidence = JudgeDriver(machine, library)) {
    plan.Add(Handling::kRefuse, {Cause("driver-too-old"), *evidence,
                                 "upgrade the driver, or " + InstallCommand(machine, library)});
  }
  std::optional<Unfitness> worst;
  for (const Gpu& gpu : machine.gpus) {
    auto unfitness = JudgeGpu(gpu, library);
    if (unfitness && (!worst || unfitness->handling < worst->handling))
      worst = std::move(unfitness);
  }
  if (worst) {
    plan.Add(worst->handling,
             {Cause("library-unfit"), worst->evidence, InstallCommand(machine, library)});
  }
}

}  // namespace nccl_gate
