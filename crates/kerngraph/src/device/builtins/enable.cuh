// The work of the plan's `Helper::Enable`. A driver before CUDA 12.4 cannot link a module that has it.
#pragma once
#define STEERING_FUNCTIONS_ONLY
#include "steering.cuh"

// Nothing here steers a region.
__device__ __forceinline__ void give(u64, u32) {}

// An entry of the table in `enablers.rs`.
struct Nodes {
  const cudaGraphDeviceNode_t* handles;
  u32 count;
  // It is 0 only if the nodes are enabled. The host builds them enabled, so that holds even when the
  // driver puts the host's state back. Nodes that seem disabled are therefore disabled again.
  u32 may_be_disabled;
};

// For thread `first` of the `threads` of one block. The flag that it stores is never one that it reads.
template <u32 threads>
__device__ __forceinline__ void enable(const Guard& guard, Nodes* nodes, u32 first) {
  Nodes own = *nodes;
  u32 predicate = predicate_of(guard);
  if (threads > 1) __syncthreads();
  if (guard.store && !first) *guard.store = predicate;
  if (predicate && !own.may_be_disabled) return;
  if (!first) nodes->may_be_disabled = !predicate;
#pragma unroll 1
  for (u32 at = first; at < own.count; at += threads) cudaGraphKernelNodeSetEnabled(own.handles[at], predicate != 0);
}
