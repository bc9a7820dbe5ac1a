// Kernels whose names say what fusion makes of them.
#include <assert.h>
#include <cooperative_groups.h>
#include <stdio.h>

#define KERNEL(name) extern "C" __global__ void name(float *y, int n)
#define I (blockIdx.x * blockDim.x + threadIdx.x)

__device__ __forceinline__ float warp_sum(float value) {
    for (int s = 16; s; s /= 2) value += __shfl_xor_sync(~0u, value, s);
    return value;
}
__device__ __noinline__ void wait_for_block() { __syncthreads(); }
__device__ __noinline__ unsigned own_thread() { return threadIdx.x; }
__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) * 3 + fibonacci(n - 2); }
__managed__ float managed;

KERNEL(free_strided) { for (int i = I; i < n; i += gridDim.x * blockDim.x) y[i] *= 2; }
KERNEL(free_histogram) { for (int i = I; i < n; i += gridDim.x * blockDim.x) atomicAdd(y + i % 7, 1); }

KERNEL(block_uniform_return) { if (blockIdx.x >= n) return; __syncthreads(); y[I] = 1; }
KERNEL(block_guarded_work) { if (I < n) y[I] = 1; __syncthreads(); if (I < n) y[I] += y[0]; }
KERNEL(block_assert) { assert(y[I] > 0); __syncthreads(); y[I] = 1; }
KERNEL(block_trap) { if (y[I] < 0) __trap(); __syncthreads(); y[I] = 1; }
KERNEL(block_vote) { while (__syncthreads_or(y[I] > 1)) y[I] /= 2; }
KERNEL(block_shuffle) { y[I] = warp_sum(I < n ? y[I] : 0); }
KERNEL(block_warp_vote) { while (__any_sync(~0u, y[I] > 1)) y[I] = warp_sum(y[I]) / 64; }
KERNEL(block_function) { y[I] = 1; wait_for_block(); }
KERNEL(block_function_index) { y[own_thread()] = 1; }

KERNEL(warps_first) { if (threadIdx.x < 32) y[I] = warp_sum(y[I]); }
KERNEL(warps_rows) { if (I / 32 >= n) return; y[I] = warp_sum(y[I]); }
KERNEL(warps_size) { if (threadIdx.x / warpSize == 0) y[I] = warp_sum(y[I]); }
KERNEL(warps_second_axis) { if (threadIdx.y < n) y[I] = warp_sum(y[I]); }

KERNEL(waits_fence) { y[I] = 1; __threadfence(); }
KERNEL(waits_volatile) { while (*(volatile float *)y == 0) {} }
KERNEL(waits_lock) { while (atomicCAS((int *)y, 0, 1)) {} }
KERNEL(memory_flag) { if (*y > 0) return; __syncthreads(); y[I] = 1; }

KERNEL(barrier_return) { if (I >= n) return; __syncthreads(); y[I] = 1; }
KERNEL(barrier_warp_return) { if (threadIdx.x >= 32) return; __syncthreads(); y[I] = 1; }
KERNEL(barrier_loop) { for (int i = threadIdx.x; i < n; i += blockDim.x) { y[i] = 1; __syncthreads(); } }
KERNEL(barrier_data) { if (y[I] > 0) return; __syncthreads(); y[I] = 1; }
KERNEL(barrier_atomic) { if (atomicAdd(y, 1) > 3) return; __syncthreads(); y[I] = 1; }
KERNEL(barrier_function) { if (I < n) wait_for_block(); }
KERNEL(barrier_trips) {
    int trips = 0;
    while (y[I + trips] > 0) trips++;
    if (trips < n) __syncthreads();
}
KERNEL(barrier_local) {
    int own[9] = {};
    own[threadIdx.x % 9] = 1;
    if (own[n]) __syncthreads();
}

KERNEL(collective_return) { if (I >= n) return; y[I] = warp_sum(y[I]); }
KERNEL(collective_half) { if (threadIdx.x < 16) y[I] = warp_sum(y[I]); }
KERNEL(collective_one_more) { if (threadIdx.x <= 32) y[I] = warp_sum(y[I]); }
KERNEL(collective_shifted) { if ((threadIdx.x + n) / 32 == 1) y[I] = warp_sum(y[I]); }
KERNEL(collective_sixteenths) { if (threadIdx.x / 16 == n) y[I] = warp_sum(y[I]); }

extern "C" __global__ void __cluster_dims__(2, 1, 1) clusters_demanded() {}
KERNEL(clusters_rank) { y[I] = cooperative_groups::this_cluster().block_rank(); }
KERNEL(grid_sync) { cooperative_groups::this_grid().sync(); }
KERNEL(textures_fetch) { y[I] = tex1Dfetch<float>(n, I); }
KERNEL(driver_printf) { printf("%d", n); }
KERNEL(driver_malloc) { *(void **)y = malloc(n); }
KERNEL(driver_conditional) { cudaGraphSetConditional(n, 1); }
KERNEL(recursive_function) { y[I] = fibonacci(n); }
KERNEL(inseparable_managed) { y[I] = managed; }
KERNEL(copy_dependent) { cudaGridDependencySynchronize(); }
