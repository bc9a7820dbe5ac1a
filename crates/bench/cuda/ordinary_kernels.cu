// The kernels of the ordinary graphs, for both sides.
//
// Each work kernel reads `x` and writes all of `y`, and sets each element to an average of some
// inputs, plus one. So if a field starts between 0.25 and 0.75, then after k kernels every element
// lies between k and k + 1, whatever the kernels were. Weights are powers of two, or are applied with
// `fmaf`, so that the two sides get the same bits however their compilers contract expressions.

typedef unsigned long long u64;

// One element a thread.
extern "C" __global__ void elementwise(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = x[i] + 1.f;
}

// A row of 4,096 for each block of 128 threads. The bias is all ones.
extern "C" __global__ void bias_add(const float* __restrict__ x, float* __restrict__ y,
                                    const float* __restrict__ bias) {
#pragma unroll
  for (int k = 0; k < 4096; k += 128) {
    int column = k + threadIdx.x, i = blockIdx.x * 4096 + column;
    y[i] = x[i] + bias[column];
  }
}

// A row of 4,096 for each block of 256 threads, mixed with its root mean square.
extern "C" __global__ void rms_mix(const float* __restrict__ x, float* __restrict__ y) {
  __shared__ float warps[8];
  x += blockIdx.x * 4096, y += blockIdx.x * 4096;
  float squares = 0;
#pragma unroll
  for (int k = 0; k < 4096; k += 256) squares = fmaf(x[k + threadIdx.x], x[k + threadIdx.x], squares);
  for (int by = 16; by; by /= 2) squares += __shfl_xor_sync(~0u, squares, by);
  if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = squares;
  __syncthreads();
  float total = 0;
  for (int warp = 0; warp < 8; warp++) total += warps[warp];
  float rms = sqrtf(total / 4096);
#pragma unroll
  for (int k = 0; k < 4096; k += 256) y[k + threadIdx.x] = 0.5f * (x[k + threadIdx.x] + rms) + 1.f;
}

extern "C" __global__ void grid_stride(const float* __restrict__ x, float* __restrict__ y, int n) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
    y[i] = 0.5f * (x[i] + x[n - 1 - i]) + 1.f;
}

// A Jacobi sweep with five points.
extern "C" __global__ void stencil_2d(const float* x, float* y, int nx, int ny) {
  int i = blockIdx.x * blockDim.x + threadIdx.x, j = blockIdx.y * blockDim.y + threadIdx.y;
  if (i >= nx || j >= ny) return;
  int at = j * nx + i;
  float across = x[at - (i > 0)] + x[at + (i < nx - 1)];
  float down = x[j > 0 ? at - nx : at] + x[j < ny - 1 ? at + nx : at];
  y[at] = 0.5f * x[at] + 0.125f * (across + down) + 1.f;
}

extern "C" __global__ void stencil_3d(const float* __restrict__ x, float* __restrict__ y, int nx, int ny, int nz) {
  int i = blockIdx.x * blockDim.x + threadIdx.x, j = blockIdx.y * blockDim.y + threadIdx.y;
  int k = blockIdx.z * blockDim.z + threadIdx.z;
  if (i >= nx || j >= ny || k >= nz) return;
  int plane = nx * ny, at = k * plane + j * nx + i;
  float across = x[at - (i > 0)] + x[at + (i < nx - 1)];
  float down = x[j > 0 ? at - nx : at] + x[j < ny - 1 ? at + nx : at];
  float deep = x[k > 0 ? at - plane : at] + x[k < nz - 1 ? at + plane : at];
  y[at] = 0.25f * x[at] + 0.125f * (across + down + deep) + 1.f;
}

// A tree reduction in shared memory, for each block of 256 threads.
extern "C" __global__ void block_mean(const float* x, float* y) {
  __shared__ float sums[256];
  int t = threadIdx.x, i = blockIdx.x * 256 + t;
  float own = sums[t] = x[i];
  for (int half = 128; half; half /= 2) {
    __syncthreads();
    if (t < half) sums[t] += sums[t + half];
  }
  __syncthreads();
  y[i] = 0.5f * (own + sums[0] / 256) + 1.f;
}

// y = x w + 1, in tiles of 16 by 16. `w` is n by n, and each of its columns sums to one.
extern "C" __global__ void tiled_product(const float* __restrict__ x, float* __restrict__ y,
                                         const float* __restrict__ w, int n) {
  __shared__ float left[16][16], right[16][16];
  int tx = threadIdx.x, ty = threadIdx.y, row = blockIdx.x * 16 + ty, column = blockIdx.y * 16 + tx;
  float sum = 0;
  for (int tile = 0; tile < n; tile += 16) {
    left[ty][tx] = x[row * n + tile + tx];
    right[ty][tx] = w[(tile + ty) * n + column];
    __syncthreads();
#pragma unroll
    for (int k = 0; k < 16; k++) sum = fmaf(left[ty][k], right[k][tx], sum);
    __syncthreads();
  }
  y[row * n + column] = sum + 1.f;
}

// A matrix in compressed rows, with a thread for each row. Each row sums to one.
extern "C" __global__ void sparse_sweep(const float* __restrict__ x, float* __restrict__ y,
                                        const int* __restrict__ starts, const int* __restrict__ columns,
                                        const float* __restrict__ values, int n) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= n) return;
  float sum = 0;
  for (int at = starts[row]; at < starts[row + 1]; at++) sum = fmaf(values[at], x[columns[at]], sum);
  y[row] = sum + 1.f;
}

// Each of a block's 128 threads keeps 96 elements in registers.
extern "C" __global__ void many_registers(const float* x, float* y) {
  int first = blockIdx.x * 96 * 128 + threadIdx.x;
  float v[96];
#pragma unroll
  for (int k = 0; k < 96; k++) v[k] = x[first + 128 * k];
#pragma unroll
  for (int round = 0; round < 3; round++) {
#pragma unroll
    for (int k = 0; k < 96; k++) v[k] = 0.5f * (v[k] + v[(k + 17 + 30 * round) % 96]);
  }
#pragma unroll
  for (int k = 0; k < 96; k++) y[first + 128 * k] = v[k] + 1.f;
}

// Whether a loop goes on. Its runs take the numbers of trips in `schedule`, in turn. The state is the
// number of runs, and the trips of this one. It reads the field, as a test for convergence would.
__device__ inline bool takes_another_trip(const float* x, unsigned* state, const unsigned* schedule, unsigned runs) {
  unsigned run = state[0], trips = state[1] + 1;
  bool more = trips < schedule[run % runs] && x[0] >= 0;
  state[0] = run + !more;
  state[1] = more ? trips : 0;
  return more;
}

extern "C" __global__ void store_another_trip(const float* x, unsigned* state, const unsigned* schedule,
                                              unsigned runs, unsigned* more) {
  *more = takes_another_trip(x, state, schedule, runs);
}

// Whether a branch over two kernels is taken. Each decision needs the result of the branch before it,
// and every other one is false.
__device__ inline bool takes_branch(const float* x, unsigned decision) {
  return (unsigned)x[0] / 2 % 2 == decision / 2 % 2;
}

extern "C" __global__ void store_takes_branch(const float* x, unsigned decision, unsigned* taken) {
  *taken = takes_branch(x, decision);
}

// The two kernels below are not timed. Any grid will do for them.

// Gives the field its first values, and clears the summary.
extern "C" __global__ void reset_field(float* x, int n, u64* summary) {
  int first = blockIdx.x * blockDim.x + threadIdx.x;
  if (first < 3) summary[first] = 0;
  for (int i = first; i < n; i += gridDim.x * blockDim.x) x[i] = 0.25f + (i * 2654435761u >> 20) / 8192.f;
}

// The summary is the complement of the smallest element's bits, the largest element's bits, and a
// checksum that depends on where each element is. A negative number or a NaN counts as the largest.
extern "C" __global__ void summarize_field(const float* x, int n, u64* summary) {
  __shared__ u64 of_block[3];
  if (threadIdx.x < 3) of_block[threadIdx.x] = 0;
  __syncthreads();
  unsigned smallest = ~0u, largest = 0;
  u64 checksum = 0;
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
    unsigned bits = __float_as_uint(x[i]);
    smallest = min(smallest, bits), largest = max(largest, bits);
    checksum += bits * (2ull * i + 1);
  }
  atomicMax(of_block, (u64)~smallest);
  atomicMax(of_block + 1, (u64)largest);
  atomicAdd(of_block + 2, checksum);
  __syncthreads();
  if (threadIdx.x) return;
  atomicMax(summary, of_block[0]);
  atomicMax(summary + 1, of_block[1]);
  atomicAdd(summary + 2, of_block[2]);
}
