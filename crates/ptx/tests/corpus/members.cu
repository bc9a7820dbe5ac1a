// Kernels to fuse. The file is compiled twice, so that two modules use the same names for different things.
// All but `reverse` touch only the calling thread's own element of global memory, or only read it.
#include <assert.h>

#ifndef FACTOR
#define FACTOR 0.75f
#endif

__device__ float bias = FACTOR;
__constant__ float weights[4] = {FACTOR, 0.5f, -0.25f, 0.125f};

__device__ __forceinline__ unsigned threads() { return blockDim.x * blockDim.y * blockDim.z; }
__device__ __forceinline__ unsigned rank() { return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z); }
__device__ __forceinline__ unsigned element() { return blockIdx.x * threads() + rank(); }

extern "C" __global__ void axpy(float *y, const float *__restrict__ x, float a, int n) {
    int i = element();
    if (i >= n) return;
    y[i] = a * y[i] - x[i];
}

extern "C" __global__ void product(float *y, const float *__restrict__ x) { y[element()] *= x[element()]; }

extern "C" __global__ void plus(float *y, const float *__restrict__ x) { y[element()] += x[element()]; }

extern "C" __global__ void quotient(float *y, const float *x) { y[element()] = __fdividef(y[element()], 1 + x[element()]); }

extern "C" __global__ void shaped(float *y) {
    y[element()] += threadIdx.x + 3 * threadIdx.y + 7 * threadIdx.z + FACTOR * (blockDim.x + 5 * blockDim.y);
}

struct Table {
    float *y;
    float entries[6];
};

// The table is copied to local memory.
extern "C" __global__ void indexed(Table table) {
    table.entries[rank() % 5] = FACTOR;
    table.y[element()] += table.entries[rank() % 6];
}

__device__ __noinline__ float pick(const float *from, unsigned i) { return from[i] * FACTOR + bias; }

extern "C" __global__ void by_address(const __grid_constant__ Table table) {
    table.y[element()] -= pick(table.entries, rank() % 6);
}

extern "C" __global__ void variables(float *y) { y[element()] = y[element()] * weights[rank() % 4] + bias; }

// Large arguments take the maths library's slow paths, which have tables, local memory and a call.
extern "C" __global__ void waves(float *y) {
    float value = y[element()];
    assert(value == value);
    y[element()] = value / 2 + sinf(1e6f * value) + cos(1e12 * value);
}

extern "C" __global__ void block_mean(float *y) {
    __shared__ float sums[128];
    unsigned t = threadIdx.x;
    sums[t] = y[element()];
    __syncthreads();
    for (unsigned s = blockDim.x / 2; s >= 32; s /= 2) {
        if (t < s) sums[t] += sums[t + s];
        __syncthreads();
    }
    if (t < 32) {
        float sum = sums[t];
        for (int s = 16; s; s /= 2) sum += __shfl_down_sync(~0u, sum, s);
        if (t == 0) sums[0] = sum;
    }
    __syncthreads();
    y[element()] -= FACTOR * sums[0] / blockDim.x;
}

extern "C" __global__ void rotate(float *y) {
    extern __shared__ float dynamic[];
    __shared__ char odd[3];
    __shared__ double first;
    dynamic[rank()] = y[element()];
    if (rank() < 3) odd[rank()] = rank();
    if (rank() == 0) first = FACTOR;
    __syncthreads();
    y[element()] = dynamic[(rank() + 1) % threads()] + odd[rank() % 3] * first;
}

// Shared memory with no barrier, so it can run on a part of a block.
extern "C" __global__ void scratch(float *y) {
    __shared__ volatile float own[128];
    own[127 - rank()] = y[element()];
    y[element()] = own[127 - rank()] * FACTOR;
}

extern "C" __global__ void tick(unsigned long long *state, unsigned owner) {
    if (rank() == owner) *state = *state * 6364136223846793005ull + 1442695040888963407ull;
}

extern "C" __global__ void add_word(float *y, const unsigned long long *__restrict__ word) {
    y[element()] = y[element()] * FACTOR + *word;
}

extern "C" __global__ void reverse(float *to, const float *__restrict__ from) {
    to[element()] = from[blockIdx.x * threads() + threads() - 1 - rank()];
}

extern "C" __global__ void halve(float *y) { *y = *y / 2; }

extern "C" __global__ void fill(float *y) { y[element()] = 0.3f; }

extern "C" __global__ void power(float *y) { y[element()] = __expf(y[element()]); }

extern "C" __global__ void used_twice(float *y, const float *__restrict__ x, float *z) {
    float product = y[element()] * x[element()];
    y[element()] = product - 0.1f;
    z[element()] = product;
}
