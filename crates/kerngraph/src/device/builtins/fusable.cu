// The kernels of ours that are pasted into fused kernels. They are those of the plan's `OwnKernels`.
typedef unsigned long long u64;

// Calls `move` for the element of this thread's number, and for those a whole grid further on.
template <class Move>
__device__ __forceinline__ void each(u64 count, Move move) {
#pragma unroll 1
  for (u64 i = (u64)blockIdx.x * blockDim.x + threadIdx.x; i < count; i += (u64)gridDim.x * blockDim.x) move(i);
}

#define COPY(width, T) \
  extern "C" __global__ void kg_copy##width(T* to, const T* from, u64 bytes) { each(bytes / width, [=](u64 i) { to[i] = from[i]; }); }
#define FILL(width, T) \
  extern "C" __global__ void kg_fill##width(T* to, T value, u64 bytes) { each(bytes / width, [=](u64 i) { to[i] = value; }); }

COPY(1, unsigned char)
COPY(2, unsigned short)
COPY(4, unsigned int)
COPY(8, u64)
COPY(16, uint4)
FILL(1, unsigned char)
FILL(2, unsigned short)
FILL(4, unsigned int)
FILL(8, u64)

extern "C" __global__ void kg_add_work(const u64* count, u64* work, u64 factor) { atomicAdd(work, *count * factor); }
