// The kernels that steer regions. They are compiled twice: in builtin.cu they write a word that the
// host reads, and in conditional.cu they set a conditional handle. The including file defines
// `give`. The structs are those of encode.rs, and the meanings those of the plan's `Helper`.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

__device__ __forceinline__ void give(u64 sink, u32 value);

// Laid out as the prologue's argument.
struct Guard {
  const u32* parent_predicate;
  const void* value;
  u32* store;
  u64 low, span, flags, timestamp;
};
enum : u64 { WIDTH = 15, FLOAT = 16, DECREMENT = 32 };

struct Latch {
  u64* counters;  // trips so far, time of the last look at `cancel`, exits
  u32* flags;
  u64* indices;
  volatile u64* history;
  u64* work;
  u64 trip_work;
  volatile u32* cancel;
  u64 limit;
  u32 first, test_last, copies, sure, next, history_len;
};

// Reading the host's memory takes as long as a small kernel, so a loop does it only this often.
constexpr u64 CANCEL_PERIOD_NS = 100000;
// What a loop leaves in the cancel word when it ends early because of it. As in the plan's `mailbox`.
constexpr u32 CANCEL_OBEYED = 2;

__device__ __forceinline__ u64 load_bits(const void* at, u32 width) {
  return width == 8 ? *(const u64*)at : width == 4 ? *(const u32*)at : width == 2 ? *(const u16*)at : *(const u8*)at;
}

__device__ __forceinline__ bool holds(const Guard& guard) {
  u32 width = guard.flags & WIDTH;
  if (!width) return true;
  u64 key = load_bits(guard.value, width) << (64 - 8 * width);
  if ((guard.flags & FLOAT) && key >> 63) key ^= ~0ull >> 1;
  return key - guard.low <= guard.span;
}

__device__ __forceinline__ u32 predicate_of(const Guard& guard) {
  u32 predicate = guard.parent_predicate ? *guard.parent_predicate : ~0u;
  if (!holds(guard)) predicate = 0;
  if (predicate && (guard.flags & DECREMENT)) predicate--;
  return predicate;
}

__device__ __forceinline__ void decide(const Guard& guard, u64 sink) {
  u32 predicate = predicate_of(guard);
  if (guard.store) *guard.store = predicate;
  give(sink, predicate != 0);
}

struct Counters {
  u64 trips, looked, exits;
};

__device__ __forceinline__ Counters load_counters(const Latch& latch) {
  u64 trips = latch.counters[0];
  return {latch.first ? 0 : trips, latch.counters[1], latch.counters[2]};
}

// The part of a latch that one thread does, once `ran` copies are known to have run.
__device__ __forceinline__ void end_group(const Latch& latch, Counters before, u32 ran, bool wanted, u64 sink) {
  u64 count = before.trips + ran;
  bool more = ran == latch.copies && (wanted || (latch.test_last && !count)) && count < latch.limit;
  u64 now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  if (latch.first || (more && now - before.looked > CANCEL_PERIOD_NS)) {
    latch.counters[1] = now;
    if (!latch.first && *latch.cancel) more = false, *latch.cancel = CANCEL_OBEYED;
  }
  latch.counters[0] = count;
  latch.flags[0] = more ? (u32)min(latch.limit - count, 1ull << 31) : 0;
  if (latch.history && !more && (latch.first || ran)) {
    latch.history[1 + (u32)before.exits % latch.history_len] = count;
    latch.history[0] = latch.counters[2] = before.exits + 1;
    atomicAdd(latch.work, count * latch.trip_work);
  }
  give(sink, more);
}

#ifndef STEERING_FUNCTIONS_ONLY
extern "C" __global__ void kg_decide(Guard guard, u64 sink) { decide(guard, sink); }

extern "C" __global__ void kg_select(const void* at, u32 width, u64 sink) {
  give(sink, (u32)min(load_bits(at, width), 0xffffffffull));
}

// One block, with a thread for each flag and for each trip index.
extern "C" __global__ void kg_latch(Latch latch, Guard test, u64 sink) {
  u32 t = threadIdx.x;
  u32 flag = t >= latch.sure && t < latch.copies ? latch.flags[t] : 0;
  Counters before = load_counters(latch);
  bool wanted = holds(test);
  u32 ran = latch.sure + __syncthreads_count(flag != 0);
  if (latch.indices && t < latch.next) latch.indices[t] = before.trips + ran + t;
  if (!t) end_group(latch, before, ran, wanted, sink);
}
#endif
