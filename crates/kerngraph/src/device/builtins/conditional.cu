// The steering kernels for conditional nodes. A driver before CUDA 12.3 cannot link this module, so
// it holds nothing else, and is loaded only for a plan that has such a node.
#include "steering.cuh"

__device__ __forceinline__ void give(u64 handle, u32 value) { cudaGraphSetConditional(handle, value); }
