// What kernels can get out of the link to host memory, with the all-reduce's own loads and stores.

#include "collectives/kernels/gpu_warp.h"

using namespace nccl_gate::allreduce;

extern "C" __global__ void Nothing(Words*, unsigned, unsigned) {}

// Two blocks pass a slot back and forth, `count` times each way.
extern "C" __global__ void PassBackAndForth(Words* host, unsigned count, unsigned first) {
  for (unsigned turn = first; turn < first + count; ++turn) {
    const GpuWarp::Piece message = {{{turn}}};
    if (blockIdx.x == 0) GpuWarp::StoreSlot(host, message);
    while (
        __any_sync(~0U, GpuWarp::LoadSlot(host + (1 - blockIdx.x) * kLanes).own.word[0] != turn)) {
    }
    if (blockIdx.x == 1) GpuWarp::StoreSlot(host + kLanes, message);
  }
}

// Bit 0 of `directions` reads `count` slots, and bit 1 writes as many others.
extern "C" __global__ void Stream(Words* host, unsigned count, unsigned directions) {
  GpuWarp::Piece piece = {};
  unsigned seen = 0;
  for (unsigned slot = GpuWarp::Index(); slot < count; slot += GpuWarp::Count()) {
    if (directions & 2) GpuWarp::StoreSlot(host + (count + slot) * kLanes, piece);
    if (directions & 1) seen |= GpuWarp::LoadSlot(host + slot * kLanes).own.word[1];
  }
  if (seen != 0) host->word[1] = seen;
}
