// Serves sums over all GPUs: for each number on standard input, every GPU contributes that number,
// and the all-reduced total is printed. Only StartGate knows of the gate, and it is optional.

#include <cuda_runtime.h>
#include <nccl.h>

#include <iostream>
#include <nccl_gate/nccl_gate.hpp>
#include <stdexcept>
#include <vector>

namespace {

void Check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

void Check(ncclResult_t result) {
  if (result != ncclSuccess) throw std::runtime_error(ncclGetErrorString(result));
}

void StartGate() {
  ncclGateSetLog([](const char* line, void*) { std::cerr << "[server] " << line << '\n'; },
                 nullptr);
  if (ncclGatePrepare() == ncclGateUnworkable) {
    throw std::runtime_error("this machine cannot run NCCL:\n" + nccl_gate::GetReport());
  }
}

float Sum(float share, const std::vector<ncclComm_t>& comms, const std::vector<void*>& buffers) {
  Check(ncclGroupStart());
  for (size_t gpu = 0; gpu < comms.size(); ++gpu) {
    Check(cudaSetDevice(static_cast<int>(gpu)));
    Check(cudaMemcpy(buffers[gpu], &share, sizeof share, cudaMemcpyHostToDevice));
    Check(ncclAllReduce(buffers[gpu], buffers[gpu], 1, ncclFloat, ncclSum, comms[gpu], nullptr));
  }
  Check(ncclGroupEnd());
  float total = 0;
  Check(cudaMemcpy(&total, buffers.back(), sizeof total, cudaMemcpyDeviceToHost));
  return total;
}

void Serve() {
  int gpus = 0;
  Check(cudaGetDeviceCount(&gpus));
  std::vector<ncclComm_t> comms(gpus);
  std::vector<void*> buffers(gpus);
  Check(ncclCommInitAll(comms.data(), gpus, nullptr));
  for (int gpu = 0; gpu < gpus; ++gpu) {
    Check(cudaSetDevice(gpu));
    Check(cudaMalloc(&buffers[gpu], sizeof(float)));
  }
  for (float share = 0; std::cin >> share;) std::cout << Sum(share, comms, buffers) << std::endl;
  for (ncclComm_t comm : comms) Check(ncclCommDestroy(comm));
}

}  // namespace

int main() try {
  StartGate();
  Serve();
} catch (const std::exception& error) {
  std::cerr << "[server] " << error.what() << '\n';
  return 1;
}
