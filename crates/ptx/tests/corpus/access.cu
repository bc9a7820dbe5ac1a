// Kernels as people write them, for the access analysis. Most take the same four arguments.

#include <cooperative_groups.h>
#include <cstdio>

#define KERNEL(name) extern "C" __global__ void name(float* out, const float* in, int n, int m)
#define INDEX (blockIdx.x * blockDim.x + threadIdx.x)
#define STRIDE (gridDim.x * blockDim.x)

// Each thread has its own elements.

KERNEL(plain) { int i = INDEX; if (i < n) out[i] = 2 * in[i]; }
KERNEL(unchecked) { out[INDEX] = in[INDEX]; }
KERNEL(wide) { size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x; if (i >= n) return; out[i] += in[i]; }
KERNEL(sine) { int i = INDEX; if (i < n) out[i] = sinf(in[i]) + sin((double)in[i]) + pow((double)in[i], m); }
KERNEL(branches) { int i = INDEX; if (i < n) { if (in[i] > 0) out[i] = in[i]; else if (m) out[i] -= 1; } }
KERNEL(either) { int i = INDEX; float* to = in[i] > 0 ? out : out + n; if (i < n) to[i] = 1; }
KERNEL(stride) { for (int i = INDEX; i < n; i += STRIDE) out[i] += in[i]; }
KERNEL(stride_unsigned) { for (unsigned i = INDEX; i < n; i += STRIDE) out[i] += in[i]; }
KERNEL(stride_wide) { for (size_t i = INDEX; i < n; i += STRIDE) out[i] += in[i]; }
KERNEL(stride_long) { for (long i = INDEX; i < n; i += (long)gridDim.x * blockDim.x) out[i] += in[i]; }
KERNEL(stride_signed) { int step = STRIDE; for (int i = INDEX; i < n; i += step) out[i] += in[i]; }
KERNEL(stride_unrolled) {
    int step = STRIDE;
#pragma unroll 4
    for (int i = INDEX; i < n; i += step) out[i] += in[i];
}
KERNEL(stride_groups) {
    auto grid = cooperative_groups::this_grid();
    for (auto i = grid.thread_rank(); i < n; i += grid.size()) out[i] += in[i];
}
KERNEL(loaded_limit) { int end = *(const int*)in % 4096; for (int i = INDEX; i < end + n; i += STRIDE) out[i] += 1; }
KERNEL(four) { for (int k = 0; k < 4; k++) { int i = 4 * INDEX + k; if (i < n) out[i] = in[i]; } }
KERNEL(vector) { int i = INDEX; if (4 * i + 3 < n) ((float4*)out)[i] = ((const float4*)in)[i]; }
KERNEL(rows) { int i = INDEX; if (i < n / m) for (int k = 0; k < m; k++) out[i * m + k] += in[i * m + k]; }
KERNEL(columns) { int i = INDEX, w = n / m; if (i < w) for (int k = 0; k < m; k++) out[k * w + i] += in[k * w + i]; }
KERNEL(chunks) { int i = INDEX * m, end = min(i + m, n); for (; i < end; i++) out[i] += in[i]; }
KERNEL(tiles) {
    for (int k = 0; k < m; k++) { int i = (blockIdx.x * m + k) * blockDim.x + threadIdx.x; if (i < n) out[i] += in[i]; }
}
KERNEL(block_rows) { for (int k = threadIdx.x; k < m; k += blockDim.x) out[blockIdx.x * m + k] += in[k]; }
KERNEL(warp_rows) {
    unsigned row = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32;
    if (row < n / m) for (int k = threadIdx.x % 32; k < m; k += 32) out[row * m + k] += in[k];
}
KERNEL(countdown) { int i = INDEX; if (i < n / m) for (int k = m - 1; k >= 0; k--) out[i * m + k] += in[k]; }
KERNEL(divided) { int i = INDEX, y = i / m, x = i % m; if (i < n) out[y * m + x] = in[y] + in[x]; }
KERNEL(divided_by_7) { int i = INDEX, y = i / 7, x = i % 7; if (i < n) out[y * 8 + x] = in[i]; }
KERNEL(divided_twice) {
    for (size_t i = INDEX; i < n; i += STRIDE) {
        size_t x = i % m, y = i / m % m, z = i / m / m;
        out[(z * (m + 1) + y) * (m + 3) + x] += 1;
    }
}
KERNEL(transposed) { int i = INDEX, y = i / m, x = i % m; if (y < m) out[x * m + y] = in[i]; }
KERNEL(plane) {
    int x = INDEX, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < m && y < n / m) out[y * m + x] += in[y * m + x];
}
KERNEL(plane_stride) {
    for (int y = blockIdx.y * blockDim.y + threadIdx.y; y < n / m; y += gridDim.y * blockDim.y)
        for (int x = INDEX; x < m; x += STRIDE) out[y * m + x] += in[y * m + x];
}
KERNEL(volume) {
    int x = INDEX, y = blockIdx.y * blockDim.y + threadIdx.y, z = blockIdx.z * blockDim.z + threadIdx.z;
    if (x >= m || y >= m || z >= n / m / m) return;
    out[((size_t)z * m + y) * m + x] += in[((size_t)z * m + y) * m + x];
}
KERNEL(first_thread) { if (INDEX == 0) out[0] += in[0]; }
KERNEL(block_sum) {
    __shared__ float sums[1024];
    sums[threadIdx.x] = in[INDEX];
    for (int half = blockDim.x / 2; half; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
    }
    if (threadIdx.x == 0) out[blockIdx.x] = sums[0];
}
KERNEL(warp_sum) {
    float sum = in[INDEX];
    for (int step = 16; step; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
    if (threadIdx.x % 32 == 0) out[INDEX / 32] = sum;
}

// These are private alone, but not beside `plain`.

KERNEL(shifted) { int i = INDEX; if (i + 1 < n) out[i] = in[i + 1]; }
KERNEL(reversed) { int i = INDEX; if (i < n) out[i] = in[n - 1 - i]; }
KERNEL(block_reversed) { out[INDEX] = in[blockIdx.x * blockDim.x + blockDim.x - 1 - threadIdx.x]; }
KERNEL(neighbour) { out[INDEX] = in[INDEX ^ 1]; }
KERNEL(gathered) { int i = INDEX; if (i < n) out[i] = in[(int)in[i] % n]; }
KERNEL(rotated) { int i = INDEX; if (i < n) out[i] = in[(i + m) % n]; }
KERNEL(clamped) { int i = INDEX; if (i < n) out[i] = in[min(i + m, n - 1)]; }
KERNEL(narrow) { int i = INDEX; if (i < n) out[i] = ((const short*)in)[i]; }
KERNEL(broadcast) { int i = INDEX; if (i < n) out[i] = in[0]; }

// These are not private.

KERNEL(wrapped) { out[INDEX % m] = 1; }
KERNEL(truncated) { out[(unsigned char)INDEX] = 1; }
KERNEL(overflowing) { out[(INDEX * (unsigned)m) >> 24] = 1; }
KERNEL(unchecked_plane) { out[(blockIdx.y * blockDim.y + threadIdx.y) * m + INDEX] = 1; }
KERNEL(overlapping) { for (int k = 0; k <= m; k++) out[INDEX * m + k] += 1; }
KERNEL(block_step) { for (int i = INDEX; i < n; i += blockDim.x) out[i] += 1; }
KERNEL(scattered) { int i = INDEX; if (i < n) out[(int)in[i]] = 1; }
KERNEL(atomic) { atomicAdd(out, in[INDEX]); }
KERNEL(halved) { out[INDEX / 2] = 1; }

// Pointers that take other routes.

struct Arrays { int n; float scale; const float* in; float* out; };
extern "C" __global__ void in_struct(Arrays a) { int i = INDEX; if (i < a.n) a.out[i] = a.scale * a.in[i]; }

template <class F> __global__ void for_each(int n, F f) { for (int i = INDEX; i < n; i += STRIDE) f(i); }
struct Saxpy { float a; const float* x; float* y; __device__ void operator()(int i) const { y[i] += a * x[i]; } };
template __global__ void for_each(int, Saxpy);

struct Table { float* rows[4]; };
extern "C" __global__ void in_table(Table t, int k) { t.rows[k][INDEX] = 1; }

__device__ __noinline__ void store(float* to, float value) { *to = value; }
__device__ __noinline__ float load(const float* from) { return *from; }
KERNEL(called) { store(out + INDEX, load(in + INDEX)); }
KERNEL(spilled) { float* both[3] = {out, (float*)in, out + n}; both[m % 3][INDEX] = 1; }
KERNEL(chased) { (*(float* const*)in)[INDEX] = 1; }
KERNEL(printing) { int i = INDEX; if (i < n) out[i] = in[i]; else printf("%d\n", i); }
KERNEL(dynamic) { extern __shared__ float tile[]; tile[threadIdx.x] = in[INDEX]; __syncthreads(); out[INDEX] = tile[0]; }
extern "C" __global__ void cached(float* __restrict__ out, const float* __restrict__ in, int n, int m) {
    int i = INDEX;
    if (i < n) out[i] = in[i];
}

__device__ float totals[4096];
__constant__ float weights[4];
KERNEL(variables) { totals[INDEX] += weights[m]; }
KERNEL(global_only) { totals[INDEX] += 1; }
