#include "collectives/kernels/entries.h"
#include "collectives/kernels/samples.h"
#include "tests/collectives/engine/soak_step.h"

namespace nccl_gate::allreduce {

struct HastyWarp : GpuWarp {};

template <>
bool Slot<HastyWarp>::IsWhole(const Piece&, unsigned) {
  return true;
}

// It follows each output, and no sample has these bits.
constexpr unsigned kGuard = 0x1234;

unsigned Read(const unsigned char* buffer, unsigned type, unsigned index) {
  return type == 0 ? reinterpret_cast<const unsigned*>(buffer)[index]
                   : reinterpret_cast<const unsigned short*>(buffer)[index];
}

void Write(unsigned char* buffer, unsigned type, unsigned index, unsigned bits) {
  if (type == 0) reinterpret_cast<unsigned*>(buffer)[index] = bits;
  if (type != 0) reinterpret_cast<unsigned short*>(buffer)[index] = bits;
}

}  // namespace nccl_gate::allreduce

using namespace nccl_gate::allreduce;

NCCL_GATE_SUM_KERNELS(HastyWarp)

extern "C" __global__ void Step(const SoakStep step) {
  const unsigned first = blockIdx.x * blockDim.x + threadIdx.x;
  const unsigned stride = gridDim.x * blockDim.x;
  const unsigned series = step.counters->series << 10;
  const SoakBuffer& checked = step.checked;
  for (unsigned i = first; checked.elements != 0 && i <= checked.elements; i += stride) {
    const unsigned sum =
        SampleSum(SampleFormatOf(checked.type), series + checked.number, step.ranks, i);
    if (Read(checked.output, checked.type, i) != (i == checked.elements ? kGuard : sum))
      atomicAdd(&step.counters->wrong, 1);
  }
  const SoakBuffer& filled = step.filled;
  for (unsigned i = first; i < filled.elements; i += stride) {
    Write(filled.input, filled.type, i,
          SampleInput(SampleFormatOf(filled.type), series + filled.number, step.rank, i));
  }
  if (first != 0) return;
  if (filled.elements != 0) Write(filled.output, filled.type, filled.elements, kGuard);
  step.counters->sums += checked.elements != 0;
  step.counters->elements += checked.elements;
  // One call in 16 comes up to 16 microseconds late, and one in 8,192 half a millisecond.
  const unsigned random = Scramble((series + filled.number) * 8 + step.rank);
  if (random % 16 == 0) __nanosleep(random % 8192 == 0 ? 500000 : random >> 18);
}
