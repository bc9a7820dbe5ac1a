// The plan's `Helper::Enable`. A driver before CUDA 12.4 cannot link this module, so it holds nothing else.
#define STEERING_FUNCTIONS_ONLY
#include "steering.cuh"

// Nothing here steers a region.
__device__ __forceinline__ void give(u64, u32) {}

// An entry of the table in `enablers.rs`.
struct Nodes {
  const cudaGraphDeviceNode_t* handles;
  u64 count;
};

// One block. The flag that it stores is never one that it reads.
extern "C" __global__ void kg_enable(Guard guard, const Nodes* nodes) {
  Nodes own = *nodes;
  u32 predicate = predicate_of(guard);
  if (guard.store && !threadIdx.x) *guard.store = predicate;
  for (u64 at = threadIdx.x; at < own.count; at += blockDim.x) {
    cudaGraphKernelNodeSetEnabled(own.handles[at], predicate != 0);
  }
}
