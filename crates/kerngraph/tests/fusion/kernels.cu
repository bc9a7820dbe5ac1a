// The kernels that are not generated. The generated ones follow this text in one module.

// Its result is a float from 1 to 2, so that sums and products of results round.
__device__ __forceinline__ unsigned mix(unsigned state, unsigned word) {
  state = (state ^ word) * 0x9e3779b1u + 0x7f4a7c15u;
  return (state ^ state >> 15) & 0x7fffffu | 0x3f800000u;
}

__device__ __forceinline__ unsigned thread_number() { return blockIdx.x * blockDim.x + threadIdx.x; }

// The last thread of the block makes a condition of some data.
extern "C" __global__ void decide(unsigned* word, const unsigned* from, unsigned modulus) {
  if (threadIdx.x == blockDim.x - 1) *word = (mix(*from, modulus) >> 4) % modulus;
}

extern "C" __global__ void count_down(unsigned* word) {
  if (threadIdx.x == blockDim.x - 1 && *word > 0) --*word;
}

// It is right in shapes of one dimension and of two.
extern "C" __global__ void note_trip(unsigned* __restrict__ out, const unsigned long long* __restrict__ trip,
                                     unsigned n) {
  unsigned i = (blockIdx.y * blockDim.y + threadIdx.y) * gridDim.x * blockDim.x + thread_number();
  if (i < n) out[i] = mix(out[i], (unsigned)*trip);
}

extern "C" __global__ void add(unsigned* x, unsigned amount, unsigned n) {
  unsigned i = thread_number();
  if (i < n) x[i] += amount;
}

extern "C" __global__ void add_shifted(unsigned* out, const unsigned* from, unsigned shift, unsigned n) {
  unsigned i = thread_number();
  if (i < n) out[i] += from[i + shift];
}

extern "C" __global__ void halve(float* x) { *x /= 2; }
