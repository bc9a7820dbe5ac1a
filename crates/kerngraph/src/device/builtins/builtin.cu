// The kernels of ours that every driver can load. They get their prologue as a user's kernels do.
#include "steering.cuh"
#include "timing.cuh"

__device__ __forceinline__ void give(u64 word, u32 value) {
  if (word) *(volatile u32*)word = value;
}

// Calls `move(offset, piece)` over `bytes`, with the widest types of piece that addresses with these
// low bits allow. Any grid will do.
template <class Piece, class Move>
__device__ __forceinline__ void pieces(u64 bits, u64 bytes, u64& done, Move move) {
  if (bits % sizeof(Piece) || bytes - done < sizeof(Piece)) return;
  u64 end = bytes - (bytes - done) % sizeof(Piece), stride = (u64)gridDim.x * blockDim.x * sizeof(Piece);
#pragma unroll 1
  for (u64 at = done + ((u64)blockIdx.x * blockDim.x + threadIdx.x) * sizeof(Piece); at < end; at += stride) move(at, Piece());
  done = end;
}

template <class Move>
__device__ __forceinline__ void over(u64 bits, u64 bytes, Move move) {
  u64 done = 0;
  pieces<ulonglong2>(bits, bytes, done, move);
  pieces<u64>(bits, bytes, done, move);
  pieces<u32>(bits, bytes, done, move);
  pieces<u8>(bits, bytes, done, move);
}

extern "C" __global__ void kg_nothing() {}

extern "C" __global__ void kg_copy(char* to, const char* from, u64 bytes) {
  over((u64)to | (u64)from, bytes, [=](u64 at, auto piece) {
    typedef decltype(piece) Piece;
    *(Piece*)(to + at) = *(const Piece*)(from + at);
  });
}

__device__ __forceinline__ void put(ulonglong2* to, u64 pattern) { *to = {pattern, pattern}; }
template <class Piece>
__device__ __forceinline__ void put(Piece* to, u64 pattern) { *to = (Piece)(pattern >> 8 * ((u64)to % 8)); }

// `pattern` is the element repeated to 8 bytes.
extern "C" __global__ void kg_fill(char* to, u64 pattern, u64 bytes) {
  over((u64)to, bytes, [=](u64 at, auto piece) { put((decltype(piece)*)(to + at), pattern); });
}

constexpr u32 RING = 8;
struct Ring {
  char* member[RING];
};

extern "C" __global__ void kg_rotate(Ring ring, u32 len, u64 bytes, const u64* counted, u64 known) {
  u32 shift = (counted ? *counted : known) % len;
  if (!shift) return;
  u64 bits = 0;
#pragma unroll
  for (u32 i = 0; i < RING; i++) bits |= (u64)ring.member[i];
  // The members, as the host gave them and from `shift` on.
  __shared__ char* turned[RING];
  if (!threadIdx.x) {
#pragma unroll
    for (u32 i = 0; i < RING; i++)
      if (i < len) turned[(i + len - shift) % len] = ring.member[i];
  }
  __syncthreads();
  over(bits, bytes, [&](u64 at, auto piece) {
    typedef decltype(piece) Piece;
    Piece held[RING];
#pragma unroll
    for (u32 i = 0; i < RING; i++)
      if (i < len) held[i] = *(Piece*)(turned[i] + at);
#pragma unroll
    for (u32 i = 0; i < RING; i++)
      if (i < len) *(Piece*)(ring.member[i] + at) = held[i];
  });
}

extern "C" __global__ void kg_finish(Guard test, u32 test_last, u64 limit, const u64* counted, u64 known, u64* count_into, u32* hit_limit_into) {
  u64 count = counted ? *counted : known;
  bool wanted = holds(test) || (test_last && !count);
  if (count_into) *count_into = count;
  if (hit_limit_into) *hit_limit_into = wanted && count >= limit;
}

// The fence makes what earlier kernels wrote to host memory arrive before the ticket does. It takes
// as long as a small kernel.
extern "C" __global__ void kg_signal(u64* count, volatile u64* ticket, u32 flush) {
  u64 next = ++*count;
  if (flush) __threadfence_system();
  *ticket = next;
}

// Appends a record to the ring that emit.rs reads. One block. `state` is the device's copy of the
// bytes put and taken; the host's count is read only when the ring looks full.
extern "C" __global__ void kg_emit(u64* ring, u64 ring_bytes, u64* state, volatile u64* put, const volatile u64* taken, const u8* from, u32 bytes, u32 step) {
  u32 words = (bytes + 7) / 8;
  u64 start = state[0], end = start + 8 + 8ull * words, mask = ring_bytes / 8 - 1;
  if (!threadIdx.x) {
    while (end - state[1] > ring_bytes) state[1] = *taken;
    ring[start / 8 & mask] = (u64)bytes << 32 | step;
  }
  __syncthreads();
  for (u32 w = threadIdx.x; w < words; w += blockDim.x) {
    u64 word = 0;
    if ((u64)from % 8 == 0 && 8 * w + 8 <= bytes) {
      word = ((const u64*)from)[w];
    } else {
      for (u32 b = 0; b < 8 && 8 * w + b < bytes; b++) word |= (u64)from[8 * w + b] << 8 * b;
    }
    ring[(start / 8 + 1 + w) & mask] = word;
  }
  __threadfence_system();
  __syncthreads();
  if (!threadIdx.x) *put = state[0] = end;
}
