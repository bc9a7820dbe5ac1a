// What a user's kernel of one thread does after its own work, in place of a kernel of ours that would
// follow it and set a conditional handle. It is never launched: its body is appended to the variant's.
#define STEERING_FUNCTIONS_ONLY
#include "steering.cuh"

__device__ __forceinline__ void give(u64 handle, u32 value) { cudaGraphSetConditional(handle, value); }

// With `latch.counters` it does what `kg_latch` does for a loop without trip indices, and otherwise
// what `kg_decide` does.
extern "C" __global__ void kg_epilogue(Latch latch, Guard guard, u64 handle) {
  if (!latch.counters) return decide(guard, handle);
  Counters before = load_counters(latch);
  bool wanted = holds(guard);
  u32 ran = latch.sure;
#pragma unroll 1
  for (u32 copy = latch.sure; copy < latch.copies; copy++) ran += latch.flags[copy] != 0;
  end_group(latch, before, ran, wanted, handle);
}
