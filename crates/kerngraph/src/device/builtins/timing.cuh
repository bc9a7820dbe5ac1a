// The kernels that turn readings of the clock into samples. exec/timer_storage.rs lays out their memory.
#pragma once
#include "steering.cuh"

struct Block {
  u64 count, total, least_complement, most;
  ulonglong2 samples[1];  // `mask + 1` of them
};

// One timer's intervals in a collector's table.
struct Job {
  Block* block;
  u64 mask;
  u32 first, intervals;
};

// With a start's slot: the region began `mark_cost` after that reading.
constexpr u32 EARLY = 1u << 31;

__device__ __forceinline__ u64 clock_ns() {
  u64 now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

// A warp for each job. The slot `own` is being written by this kernel's prologue, so it is not read.
extern "C" __global__ void kg_collect(const Job* jobs, u32 len, const u64* slots, u32 own, u32 mark_cost) {
  u64 now = clock_ns() | 1;
  u32 lane = threadIdx.x % 32, at = (blockIdx.x * blockDim.x + threadIdx.x) / 32;
  if (at >= len) return;
  Job job = jobs[at];
  const uint2* intervals = (const uint2*)(jobs + len) + job.first;
  Block& block = *job.block;
  u64 count = block.count, before = block.total, least = block.least_complement, most = block.most, total = 0;
  for (u32 base = 0; base < job.intervals; base += 32) {
    u64 start = 0, end = 0;
    if (base + lane < job.intervals) {
      uint2 marks = intervals[base + lane];
      u32 first = marks.x & ~EARLY;
      start = first == own ? now : slots[first];
      end = (marks.y == own ? now : slots[marks.y]) | 1;
      if (marks.x & EARLY && start & 1 && start < end) start = min(start + mark_cost, end);
    }
    u32 ran = __ballot_sync(~0u, start & 1);
    if (start & 1) {
      u64 time = max(end, start) - start;
      block.samples[(count + __popc(ran & ((1u << lane) - 1))) & job.mask] = {start - 1, time};
      total += time, least = max(least, ~time), most = max(most, time);
    }
    count += __popc(ran);
  }
  for (u32 by = 16; by; by /= 2) {
    total += __shfl_xor_sync(~0u, total, by);
    least = max(least, __shfl_xor_sync(~0u, least, by));
    most = max(most, __shfl_xor_sync(~0u, most, by));
  }
  if (!lane) block.count = count, block.total = before + total, block.least_complement = least, block.most = most;
}

extern "C" __global__ void kg_tally(Block* block, u64 mask, const u64* counted, u64 known) {
  u64 trips = counted ? *counted : known;
  block->samples[block->count++ & mask] = {clock_ns(), trips};
  block->total += trips;
  block->least_complement = max(block->least_complement, ~trips);
  block->most = max(block->most, trips);
}
