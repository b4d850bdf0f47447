// How the stand-in NCCL reads its settings and reports its failures.
#pragma once

#include <stdexcept>
#include <string>

#include "core/nccl/abi.h"
#include "tests/fakes/nccl/static_runtime.h"

namespace nccl_gate::test {

extern const int kDefaultRelease;
int Release();

struct Failure : std::runtime_error {
  Failure(ncclResult_t code, const std::string& text) : std::runtime_error(text), result(code) {}
  ncclResult_t result;
};
void CheckCuda(CUresult result);

// Keeps the text for ncclGetLastError.
ncclResult_t Warn(ncclResult_t result, const std::string& text);

ncclResult_t Guarded(const auto& body) try {
  body();
  return ncclSuccess;
} catch (const Failure& failure) {
  return Warn(failure.result, failure.what());
}

// Empty when unset.
std::string GetEnv(const char* name);
// The same, but kept from its first use unless NCCL_NO_CACHE names it.
std::string Param(const char* name);
const std::string& Uncached();
// Decided at the first call, for the life of the process.
bool UsesCuMem(const DriverTable& cuda, int gpu);

// Reads them, and prints those that are set if TEST_SHOW_SETTINGS is.
void ShowSettings(std::initializer_list<const char*> names);

// Adds a line to the file TEST_CALLS.
void Record(const std::string& line);

}  // namespace nccl_gate::test
